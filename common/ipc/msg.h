#ifndef MSG_H
#define MSG_H

/*
 * Messages on a stream socket: a header, a body and at most one descriptor,
 * which travels with the first byte.  This is the format and its blocking
 * use; peer.h is the same for an event loop.
 */

#include <sys/types.h>
#include <sys/uio.h>

#include <stdint.h>

#include "base/buf.h"

#define MSG_MAX	   ((size_t)16 << 20) /* of a body */
#define MSG_HAS_FD 0x1

/* Little-endian, like every host and guest that spaced runs on. */
struct msg_header {
	uint32_t len; /* of the body */
	uint16_t type;
	uint16_t flags;
	uint32_t id; /* what the message is about; each protocol says */
};

struct msg {
	uint32_t type;
	uint32_t id;
	const void *data; /* not aligned: copy structures out */
	size_t len;
	int fd; /* or -1 */
};

/* Send one message.  The caller keeps fd, which may be -1. */
int msg_write(
    int sock, uint32_t type, uint32_t id, int fd, const void *data, size_t len);

/*
 * Receive one message of at most max bytes, and read no further.  The body
 * lives in store until that is used again; the caller owns msg->fd.  Returns 1,
 * 0 if the stream ended between messages, or -1 (EPROTO, EMSGSIZE, ...).
 */
int msg_read(int sock, struct msg *msg, struct buf *store, size_t max);

/* One sendmsg(2) or recvmsg(2), with at most one descriptor. */
ssize_t msg_send_bytes(
    int sock, struct iovec *iov, int iovcnt, int fd, int flags);
ssize_t msg_recv_bytes(int sock, void *data, size_t len, int *fd, int flags);

#endif
