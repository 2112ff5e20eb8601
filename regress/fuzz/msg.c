/* Both readers of messages, on one stream: they must deliver the same. */

#include <sys/socket.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"

#define STREAM_MAX 65536 /* fits in a socket's buffer */
#define BODY_MAX   8192

static int blocking, closed;
static struct buf store;

static int
socket_holding(const void *data, size_t len)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == -1 ||
	    write_all(pair[0], data, len) == -1)
		abort();
	close(pair[0]);
	return (pair[1]);
}

static int
on_message(void *arg UNUSED, struct msg *msg)
{
	struct msg same;

	if (msg_read(blocking, &same, &store, BODY_MAX) != 1 ||
	    same.type != msg->type || same.id != msg->id ||
	    same.len != msg->len || memcmp(same.data, msg->data, same.len) != 0)
		abort();
	return (0);
}

static void
on_closed(void *arg UNUSED, const char *why UNUSED)
{
	closed = 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static const struct peer_handler handlers[] = {
		{ 1, BODY_UPTO(BODY_MAX), NO_FD, on_message },
		{ 2, BODY_NONE, WITH_FD, on_message },
		{ 0 },
	};
	static const struct peer_ops ops = { "fuzz", handlers, on_closed };
	struct peer *peer;
	struct msg msg;

	if (len > STREAM_MAX)
		return (0);
	blocking = socket_holding(data, len);
	peer = peer_new(socket_holding(data, len), &ops, NULL);
	for (closed = 0; !closed;)
		event_base_loop(loop_base(), EVLOOP_ONCE);
	if (msg_read(blocking, &msg, &store, BODY_MAX) == 1 && msg.type == 1)
		abort();
	peer_free(peer);
	close(blocking);
	return (0);
}
