/* Who owns a TCP socket, from sock_diag(7).  The kernel's answer is trusted. */

#include <sys/socket.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <errno.h>

#include "base/util.h"
#include "owner.h"

#define LOOPBACK_INDEX 1 /* in every network namespace */

/* An IPv6 socket with a mapped address is found as IPv4 too. */
static int
look_up(const struct inet_diag_sockid *id, struct inet_diag_msg *found)
{
	const struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = {
		{ sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
		{ AF_INET, IPPROTO_TCP, .id = *id },
	};
	struct {
		struct nlmsghdr header;
		union {
			struct inet_diag_msg socket;
			struct nlmsgerr error;
		};
	} answer;
	ssize_t n = -1;
	int fd;

	if ((fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC,
		 NETLINK_SOCK_DIAG)) != -1 &&
	    send(fd, &request, sizeof(request), 0) != -1)
		n = recv(fd, &answer, sizeof(answer), 0);
	fd_close(&fd);
	if (n == -1)
		return (-1);
	if (answer.header.nlmsg_type == NLMSG_ERROR) {
		errno = -answer.error.error;
		return (-1);
	}
	*found = answer.socket;
	return (0);
}

int
owner_of_peer(int connection, uid_t *uid)
{
	struct sockaddr_in ours = { 0 }, theirs = { 0 };
	socklen_t len = sizeof(ours);
	struct inet_diag_msg found;

	if (getsockname(connection, (struct sockaddr *)&ours, &len) == -1 ||
	    getpeername(connection, (struct sockaddr *)&theirs, &len) == -1 ||
	    look_up(&(struct inet_diag_sockid){ theirs.sin_port, ours.sin_port,
			{ theirs.sin_addr.s_addr }, { ours.sin_addr.s_addr },
			LOOPBACK_INDEX,
			{ INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
		&found) == -1)
		return (-1);

	/*
	 * The kernel gives a closed socket uid 0, and for want of a connected
	 * socket it describes any listener on the same port.
	 */
	if ((found.idiag_inode == 0 && found.idiag_uid == 0) ||
	    found.idiag_state == TCP_LISTEN) {
		errno = ENOENT;
		return (-1);
	}
	*uid = found.idiag_uid;
	return (0);
}
