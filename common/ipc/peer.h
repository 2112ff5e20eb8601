#ifndef PEER_H
#define PEER_H

/*
 * The far end of a message channel, in the event loop.  What is sent in one
 * turn of the loop leaves in one write.  No call here runs a callback, and any
 * callback may free any peer.
 */

#include "base/log.h"
#include "ipc/msg.h"

#define PEER_QUEUE_MAX ((size_t)64 << 20) /* unsent bytes; more drops it */

/* Body sizes for a handler's table row. */
#define BODY_NONE	 0, 0
#define BODY_IS(type)	 sizeof(type), sizeof(type)
#define BODY_UPTO(n)	 0, (n)
#define BODY_AFTER(t, n) sizeof(t), sizeof(t) + (n)

enum peer_fd { NO_FD, WITH_FD };

struct peer;

/*
 * A message reaches fn only with a size in range and the descriptor that it
 * should have.  To keep the descriptor, set msg->fd to -1.  Returning -1 drops
 * the peer.
 */
struct peer_handler {
	uint32_t type;
	size_t min, max;
	enum peer_fd fd;
	int (*fn)(void *arg, struct msg *msg);
};

struct peer_ops {
	const char *name;
	const struct peer_handler *handlers; /* ends with a row of zeros */
	/*
	 * The peer has gone, or broke the protocol if why is not NULL.  Call
	 * peer_free().  Without this callback, losing the peer is fatal.
	 */
	void (*closed)(void *arg, const char *why);
	void (*drained)(void *arg); /* optional: the queue has emptied */
	/* Optional.  Returning -1 keeps the queue back until peer_release(). */
	int (*before_write)(void *arg);
};

/* The peer owns sock.  It never blocks on it, and leaves its flags alone. */
struct peer *peer_new(int sock, const struct peer_ops *ops, void *arg);
void peer_free(struct peer *peer);

/* Queue a message.  The peer owns fd, which may be -1. */
void peer_send(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const void *data, size_t len);
void peer_sendv(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const struct iovec *iov, int iovcnt);

/* A body of text, without a NUL, cut to PEER_TEXT_MAX. */
#define PEER_TEXT_MAX 4096
void peer_sendf(struct peer *peer, uint32_t type, uint32_t id, const char *fmt,
    ...) PRINTF_LIKE(4, 5);

/* As peer_sendf(), with the code in front of the text. */
void peer_send_error(struct peer *peer, uint32_t type, uint32_t id,
    uint32_t code, const char *fmt, ...) PRINTF_LIKE(5, 6);

/* Write what the socket takes right now.  Returns 0 if that was everything. */
int peer_flush(struct peer *peer);
size_t peer_queued(const struct peer *peer);
void peer_release(struct peer *peer);

/* Free the buffers that are empty.  Not from one of its own handlers. */
void peer_trim(struct peer *peer);

/* Stop or start delivering messages, for back-pressure. */
void peer_pause(struct peer *peer);
void peer_resume(struct peer *peer);

#endif
