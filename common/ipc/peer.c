/* Message channels in the event loop.  The other end is not trusted. */

#include <sys/socket.h>

#include <bsd/sys/queue.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"

#define READ_MIN   4096
#define READ_MAX   (128 * KIB)
#define KEEP_MAX   (512 * KIB) /* an idle buffer larger than this is freed */
#define FDS_QUEUED 4096

struct queued_fd {
	STAILQ_ENTRY(queued_fd) entry;
	uint64_t offset; /* of its message in the stream */
	int fd;
};

struct peer {
	const struct peer_ops *ops;
	void *arg;
	int sock;
	struct event *readable, *writable;

	struct buf in;
	size_t read_size;
	/* One of a message that is still arriving, one from the last read. */
	int in_fds[2];
	uint64_t in_fd_ends[2]; /* where the read that brought each ended */
	uint64_t delivered;

	struct buf out;
	uint64_t sent;
	STAILQ_HEAD(, queued_fd) out_fds;
	size_t nout_fds;

	int paused, dispatching, freed;
	int overflowed; /* it does not read what we send */
	int deaf;	/* it has closed; what it sent may still be unread */
};

static void
drop(struct peer *peer, const char *why)
{
	event_del(peer->readable);
	event_del(peer->writable);
	peer->paused = peer->deaf = 1;
	if (peer->ops->closed != NULL)
		peer->ops->closed(peer->arg, why);
	else if (why != NULL)
		fatalx("%s: %s", peer->ops->name, why);
	else
		fatalx("%s has gone", peer->ops->name);
}

static const struct peer_handler *
find_handler(const struct peer *peer, uint32_t type)
{
	for (const struct peer_handler *h = peer->ops->handlers; h->fn != NULL;
	     h++)
		if (h->type == type)
			return (h);
	return (NULL);
}

/* Deliver the messages that are whole.  Returns what is wrong, or NULL. */
static const char *
dispatch(struct peer *peer)
{
	const struct peer_handler *h;
	struct msg_header header;
	struct msg msg;
	int rv;

	while (!peer->paused && peer->in.len >= sizeof(header)) {
		memcpy(&header, peer->in.data, sizeof(header));
		if ((h = find_handler(peer, header.type)) == NULL)
			return ("unknown message");
		if (header.len < h->min || header.len > h->max)
			return ("message of the wrong size");
		if (header.flags != (h->fd == WITH_FD ? MSG_HAS_FD : 0))
			return ("message with the wrong flags");
		if (peer->in.len - sizeof(header) < header.len)
			break;

		msg = (struct msg){ header.type, header.id,
			peer->in.data + sizeof(header), header.len, -1 };
		if (h->fd == WITH_FD) {
			if ((msg.fd = peer->in_fds[0]) == -1)
				return ("descriptor missing");
			peer->in_fds[0] = peer->in_fds[1];
			peer->in_fd_ends[0] = peer->in_fd_ends[1];
			peer->in_fds[1] = -1;
		}
		rv = h->fn(peer->arg, &msg);
		fd_close(&msg.fd);
		if (peer->freed)
			return (NULL);
		if (rv != 0)
			return ("invalid message");
		buf_drop(&peer->in, sizeof(header) + header.len);
		peer->delivered += sizeof(header) + header.len;

		/* No message that began in its read is left to claim it. */
		if (peer->in_fds[0] != -1 &&
		    peer->in_fd_ends[0] <= peer->delivered)
			return ("surplus descriptor");
	}
	if (peer->in.len == 0 && peer->in.size > KEEP_MAX)
		buf_free(&peer->in);
	return (NULL);
}

/* Returns -1 if the peer was dropped. */
static int
receive(struct peer *peer)
{
	ssize_t n;
	int fd, slot;

	n = msg_recv_bytes(peer->sock, buf_reserve(&peer->in, peer->read_size),
	    peer->read_size, &fd, MSG_DONTWAIT);
	if (n == -1 && errno == EAGAIN)
		return (0);
	if (n <= 0) {
		drop(peer,
		    n == -1 && errno == EPROTO ? "descriptors refused" : NULL);
		return (-1);
	}
	peer->in.len += n;
	if ((size_t)n == peer->read_size && peer->read_size < READ_MAX)
		peer->read_size *= 2;
	if (fd != -1 && peer->in_fds[1] != -1) {
		close(fd);
		drop(peer, "surplus descriptor");
		return (-1);
	}
	if (fd != -1) {
		slot = peer->in_fds[0] != -1;
		peer->in_fds[slot] = fd;
		peer->in_fd_ends[slot] = peer->delivered + peer->in.len;
	}
	return (0);
}

static void
on_readable(int sock UNUSED, short what, void *arg)
{
	struct peer *peer = arg;
	const char *why;

	/* After a pause, what is buffered comes before what is new. */
	if (!(what & EV_TIMEOUT) && receive(peer) == -1)
		return;
	peer->dispatching = 1;
	why = dispatch(peer);
	peer->dispatching = 0;
	if (peer->freed)
		peer_free(peer);
	else if (why != NULL)
		drop(peer, why);
}

static void
dequeue_fd(struct peer *peer)
{
	struct queued_fd *q = STAILQ_FIRST(&peer->out_fds);

	STAILQ_REMOVE_HEAD(&peer->out_fds, entry);
	peer->nout_fds--;
	close(q->fd);
	free(q);
}

static void
discard_output(struct peer *peer)
{
	while (!STAILQ_EMPTY(&peer->out_fds))
		dequeue_fd(peer);
	buf_free(&peer->out);
}

int
peer_flush(struct peer *peer)
{
	struct queued_fd *q;
	struct iovec iov;
	ssize_t n;
	int fd;

	while (peer->out.len > 0) {
		/* A descriptor goes with its message's first byte, once. */
		fd = -1;
		q = STAILQ_FIRST(&peer->out_fds);
		if (q != NULL && q->offset == peer->sent) {
			fd = q->fd;
			q = STAILQ_NEXT(q, entry);
		}
		iov.iov_base = peer->out.data;
		iov.iov_len = q != NULL ? q->offset - peer->sent :
					  peer->out.len;
		n = msg_send_bytes(peer->sock, &iov, 1, fd, MSG_DONTWAIT);
		if (n == -1 && errno == EAGAIN)
			return (-1);
		if (n == -1) {
			/* A closed socket is reported once it has been read. */
			if (errno != EPIPE && errno != ECONNRESET)
				shutdown(peer->sock, SHUT_RDWR);
			peer->deaf = 1;
			discard_output(peer);
			return (-1);
		}
		if (fd != -1)
			dequeue_fd(peer);
		peer->sent += n;
		buf_drop(&peer->out, n);
	}
	if (peer->out.size > KEEP_MAX)
		buf_free(&peer->out);
	return (peer->deaf || peer->overflowed ? -1 : 0);
}

static void
on_writable(int sock UNUSED, short what UNUSED, void *arg)
{
	struct peer *peer = arg;

	if (peer->overflowed) {
		drop(peer, "not reading its messages");
		return;
	}
	if (peer->ops->before_write != NULL &&
	    peer->ops->before_write(peer->arg) == -1)
		return;
	peer_flush(peer);
	if (peer->out.len > 0)
		loop_add(peer->writable, -1);
	else if (peer->ops->drained != NULL)
		peer->ops->drained(peer->arg);
}

struct peer *
peer_new(int sock, const struct peer_ops *ops, void *arg)
{
	struct peer *peer = xcalloc(1, sizeof(*peer));

	peer->ops = ops;
	peer->arg = arg;
	peer->sock = sock;
	peer->read_size = READ_MIN;
	peer->in_fds[0] = peer->in_fds[1] = -1;
	STAILQ_INIT(&peer->out_fds);
	peer->readable = loop_event(
	    sock, EV_READ | EV_PERSIST, on_readable, peer);
	peer->writable = loop_event(sock, EV_WRITE, on_writable, peer);
	loop_add(peer->readable, -1);
	return (peer);
}

void
peer_free(struct peer *peer)
{
	if (peer == NULL)
		return;
	loop_free(&peer->readable);
	loop_free(&peer->writable);
	fd_close(&peer->sock);
	fd_close(&peer->in_fds[0]);
	fd_close(&peer->in_fds[1]);
	discard_output(peer);

	/* A handler may still be reading its message. */
	peer->freed = 1;
	if (peer->dispatching)
		return;
	buf_free(&peer->in);
	free(peer);
}

void
peer_sendv(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const struct iovec *iov, int iovcnt)
{
	struct msg_header header = { 0, type, fd == -1 ? 0 : MSG_HAS_FD, id };
	struct queued_fd *q;
	size_t len = 0;

	for (int i = 0; i < iovcnt; i++)
		len += iov[i].iov_len;
	if (len > MSG_MAX || peer->out.len + len > PEER_QUEUE_MAX ||
	    peer->nout_fds >= FDS_QUEUED)
		peer->overflowed = 1;
	if (!peer->deaf && (peer->out.len == 0 || peer->overflowed))
		event_active(peer->writable, EV_WRITE, 0);
	if (peer->deaf || peer->overflowed) {
		fd_close(&fd);
		return;
	}

	if (fd != -1) {
		q = xcalloc(1, sizeof(*q));
		q->offset = peer->sent + peer->out.len;
		q->fd = fd;
		STAILQ_INSERT_TAIL(&peer->out_fds, q, entry);
		peer->nout_fds++;
	}
	header.len = len;
	buf_add(&peer->out, &header, sizeof(header));
	for (int i = 0; i < iovcnt; i++)
		buf_add(&peer->out, iov[i].iov_base, iov[i].iov_len);
}

void
peer_send(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const void *data, size_t len)
{
	struct iovec iov = { (void *)data, len };

	peer_sendv(peer, type, id, fd, &iov, 1);
}

void
peer_sendf(struct peer *peer, uint32_t type, uint32_t id, const char *fmt, ...)
{
	char text[PEER_TEXT_MAX + 1];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	peer_send(peer, type, id, -1, text, strlen(text));
}

void
peer_send_error(struct peer *peer, uint32_t type, uint32_t id, uint32_t code,
    const char *fmt, ...)
{
	char text[PEER_TEXT_MAX + 1];
	struct iovec iov[] = { { &code, sizeof(code) }, { text } };
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	iov[1].iov_len = strlen(text);
	peer_sendv(peer, type, id, -1, iov, nitems(iov));
}

size_t
peer_queued(const struct peer *peer)
{
	return (peer->out.len);
}

void
peer_release(struct peer *peer)
{
	if (peer->out.len > 0)
		event_active(peer->writable, EV_WRITE, 0);
}

void
peer_trim(struct peer *peer)
{
	if (peer == NULL)
		return;
	if (peer->in.len == 0)
		buf_free(&peer->in);
	if (peer->out.len == 0)
		buf_free(&peer->out);
}

void
peer_pause(struct peer *peer)
{
	peer->paused = 1;
	event_del(peer->readable);
}

void
peer_resume(struct peer *peer)
{
	if (!peer->paused)
		return;
	peer->paused = 0;
	loop_add(peer->readable, -1);
	if (peer->in.len > 0)
		event_active(peer->readable, EV_TIMEOUT, 0);
}
