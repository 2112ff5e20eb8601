/* edge's sockets.  Holds CAP_NET_ADMIN, and never reads a guest's bytes. */

#include <sys/socket.h>

#include <netinet/in.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/netlink.h>

#include "base/util.h"
#include "proto/gateway.h"
#include "cellnet.h"

static int
enable(int sock, int level, int option)
{
	return (setsockopt(sock, level, option, &(int){ 1 }, sizeof(int)));
}

/*
 * An earlier edge's connections may linger.  UDP has none, and there the same
 * option would let two sockets share the port.
 */
static int
open_listener(int type, uint16_t port)
{
	struct sockaddr_in any = { AF_INET, htons(port) };
	int sock;

	if ((sock = socket(AF_INET, type | SOCK_CLOEXEC, 0)) == -1 ||
	    enable(sock, IPPROTO_IP, IP_TRANSPARENT) == -1 ||
	    (type == SOCK_STREAM ?
		    enable(sock, SOL_SOCKET, SO_REUSEADDR) :
		    enable(sock, IPPROTO_IP, IP_RECVORIGDSTADDR)) == -1 ||
	    bind(sock, (struct sockaddr *)&any, sizeof(any)) == -1 ||
	    (type == SOCK_STREAM && listen(sock, SOMAXCONN) == -1))
		fd_close(&sock);
	return (sock);
}

static int
open_tcp(void)
{
	return (open_listener(SOCK_STREAM, GATEWAY_TCP_PORT));
}

static int
open_dns(void)
{
	return (open_listener(SOCK_DGRAM, GATEWAY_DNS_PORT));
}

/* A sampled packet may come before it, and is dropped. */
static int
read_answer(int sock)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} answer = { 0 };

	do
		if (read(sock, &answer, sizeof(answer)) == -1)
			return (-1);
	while (answer.header.nlmsg_type != NLMSG_ERROR);

	/* This is how it says that the group has a listener. */
	errno = answer.body.error == -EPERM ? EADDRINUSE : -answer.body.error;
	return (answer.body.error == 0 ? 0 : -1);
}

static int
open_nflog(void)
{
	struct {
		struct nlmsghdr header;
		struct nfgenmsg group;
		struct nlattr command_attr;
		struct nfulnl_msg_config_cmd command;
		_Alignas(NLA_ALIGNTO) struct nlattr mode_attr;
		struct nfulnl_msg_config_mode mode;
	} request;
	int sock;

	memset(&request, 0, sizeof(request));
	request.header = (struct nlmsghdr){ sizeof(request),
		NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG,
		NLM_F_REQUEST | NLM_F_ACK };
	request.group.res_id = htons(GATEWAY_LOG_GROUP);
	request.command_attr = (struct nlattr){
		NLA_HDRLEN + sizeof(request.command), NFULA_CFG_CMD
	};
	request.command.command = NFULNL_CFG_CMD_BIND;
	request.mode_attr = (struct nlattr){ NLA_HDRLEN + sizeof(request.mode),
		NFULA_CFG_MODE };
	request.mode.copy_range = htonl(GATEWAY_LOG_BYTES);
	request.mode.copy_mode = NFULNL_COPY_PACKET;

	if ((sock = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK,
		 NETLINK_NETFILTER)) == -1 ||
	    write_all(sock, &request, sizeof(request)) == -1 ||
	    read_answer(sock) == -1)
		fd_close(&sock);
	return (sock);
}

int
listen_create(int socks[LISTEN_SOCKETS], char error[ERROR_SIZE])
{
	static const struct {
		const char *what;
		int (*open)(void);
	} steps[LISTEN_SOCKETS] = {
		{ "TCP", open_tcp },
		{ "DNS", open_dns },
		{ "refused packets, which needs nfnetlink_log", open_nflog },
	};
	int cause;

	for (int i = 0; i < LISTEN_SOCKETS; i++) {
		if ((socks[i] = steps[i].open()) != -1)
			continue;
		snprintf(error, ERROR_SIZE, "cannot listen for %s: %s",
		    steps[i].what, strerror(cause = errno));
		while (i-- > 0)
			close(socks[i]);
		errno = cause;
		return (-1);
	}
	return (0);
}
