/* The message format, and blocking I/O on it.  The other end is not trusted. */

#include <sys/socket.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/msg.h"

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

ssize_t
msg_send_bytes(int sock, struct iovec *iov, int iovcnt, int fd, int flags)
{
	struct msghdr mh = { .msg_iov = iov, .msg_iovlen = iovcnt };
	union control control;
	ssize_t n;

	if (fd != -1) {
		memset(&control, 0, sizeof(control));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		mh.msg_control = &control;
		mh.msg_controllen = sizeof(control);
	}
	do
		n = sendmsg(sock, &mh, flags | MSG_NOSIGNAL);
	while (n == -1 && errno == EINTR);
	return (n);
}

ssize_t
msg_recv_bytes(int sock, void *data, size_t len, int *fd, int flags)
{
	struct iovec iov = { data, len };
	union control control;
	/* Without the padding, in which a second descriptor would fit. */
	struct msghdr mh = { .msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(*fd)) };
	struct cmsghdr *cm;
	ssize_t n;

	*fd = -1;
	do
		n = recvmsg(sock, &mh, flags | MSG_CMSG_CLOEXEC);
	while (n == -1 && errno == EINTR);
	if (n == -1)
		return (-1);
	if ((cm = CMSG_FIRSTHDR(&mh)) != NULL && cm->cmsg_level == SOL_SOCKET &&
	    cm->cmsg_type == SCM_RIGHTS &&
	    cm->cmsg_len == CMSG_LEN(sizeof(*fd)))
		memcpy(fd, CMSG_DATA(cm), sizeof(*fd));
	if (mh.msg_flags & MSG_CTRUNC) {
		fd_close(fd);
		errno = EPROTO;
		return (-1);
	}
	return (n);
}

int
msg_write(
    int sock, uint32_t type, uint32_t id, int fd, const void *data, size_t len)
{
	struct msg_header header = { len, type, fd == -1 ? 0 : MSG_HAS_FD, id };
	struct iovec parts[] = { { &header, sizeof(header) },
		{ (void *)data, len } };
	struct iovec *iov = parts, *end = parts + nitems(parts);
	ssize_t n;

	if (len > MSG_MAX) {
		errno = EMSGSIZE;
		return (-1);
	}
	for (; iov < end; fd = -1) {
		if ((n = msg_send_bytes(sock, iov, end - iov, fd, 0)) == -1)
			return (-1);
		for (; iov < end && (size_t)n >= iov->iov_len; iov++)
			n -= iov->iov_len;
		if (iov < end) {
			iov->iov_base = (char *)iov->iov_base + n;
			iov->iov_len -= n;
		}
	}
	return (0);
}

/* Returns how much arrived before the stream ended, or -1. */
static ssize_t
read_fully(int sock, void *data, size_t len, int *fd)
{
	size_t have = 0;
	ssize_t n = 1;
	int received;

	while (have < len && n > 0) {
		if ((n = msg_recv_bytes(sock, (char *)data + have, len - have,
			 &received, 0)) == -1)
			return (-1);
		if (received != -1 && *fd != -1) {
			close(received);
			errno = EPROTO;
			return (-1);
		}
		if (received != -1)
			*fd = received;
		have += n;
	}
	return (have);
}

int
msg_read(int sock, struct msg *msg, struct buf *store, size_t max)
{
	struct msg_header header;
	void *body;
	ssize_t n;

	*msg = (struct msg){ .fd = -1 };
	if ((n = read_fully(sock, &header, sizeof(header), &msg->fd)) == 0)
		return (0);
	if (n != sizeof(header))
		goto fail;
	if (header.len > max) {
		fd_close(&msg->fd);
		errno = EMSGSIZE;
		return (-1);
	}
	buf_drop(store, store->len);
	body = buf_reserve(store, header.len);
	n = read_fully(sock, body, header.len, &msg->fd);
	if (n != header.len || header.flags != (msg->fd == -1 ? 0 : MSG_HAS_FD))
		goto fail;
	msg->type = header.type;
	msg->id = header.id;
	msg->data = body;
	msg->len = header.len;
	return (1);
fail:
	fd_close(&msg->fd);
	if (n != -1)
		errno = EPROTO;
	return (-1);
}
