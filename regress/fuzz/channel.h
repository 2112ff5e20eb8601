#ifndef CHANNEL_H
#define CHANNEL_H

/*
 * In place of peer.c, for fuzzing a whole process: the target hears what the
 * process sends, and calls its handlers.  No socket is the network's.
 */

#include <sys/socket.h>

#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"

#define INPUT_MAX (64 << 10) /* what a socket surely holds */

struct peer {
	const struct peer_ops *ops;
	void *arg;
};

static void heard(const struct peer *peer, const struct msg *msg);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
int __wrap_setsockopt(int, int, int, const void *, socklen_t);

/* Returns -1 where peer.c would drop the sender. */
static int
tell(const struct peer *peer, struct msg msg)
{
	for (const struct peer_handler *h = peer->ops->handlers; h->fn; h++)
		if (h->type == msg.type && msg.len >= h->min &&
		    msg.len <= h->max)
			return (h->fn(peer->arg, &msg));
	return (-1);
}

static void
turn(void)
{
	event_base_loop(loop_base(), EVLOOP_NONBLOCK);
}

int
__wrap_setsockopt(int fd UNUSED, int level UNUSED, int option UNUSED,
    const void *value UNUSED, socklen_t len UNUSED)
{
	return (0);
}

struct peer *
peer_new(int sock UNUSED, const struct peer_ops *ops, void *arg)
{
	struct peer *peer = xcalloc(1, sizeof(*peer));

	*peer = (struct peer){ ops, arg };
	return (peer);
}

void
peer_sendv(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const struct iovec *iov, int iovcnt)
{
	struct buf body = { 0 };

	buf_reserve(&body, 1);
	for (int i = 0; i < iovcnt; i++)
		buf_add(&body, iov[i].iov_base, iov[i].iov_len);
	heard(peer, &(struct msg){ type, id, body.data, body.len, fd });
	buf_free(&body);
}

void
peer_send(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const void *data, size_t len)
{
	peer_sendv(peer, type, id, fd, &(struct iovec){ (void *)data, len }, 1);
}

size_t
peer_queued(const struct peer *peer UNUSED)
{
	return (0);
}

void
peer_release(struct peer *peer UNUSED)
{
}

int
peer_flush(struct peer *peer UNUSED)
{
	return (0);
}

void
peer_trim(struct peer *peer UNUSED)
{
}

#endif
