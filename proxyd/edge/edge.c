/*
 * edge speaks to one guest, and so is assumed to fall to it.  It holds the
 * cell's listeners and its channel to uplink: no secret, no file, and no way to
 * make a socket.  It decides nothing.
 */

#include <sys/socket.h>

#include "confine.h"
#include "dns.h"
#include "guest.h"
#include "nflog.h"
#include "role.h"
#include "util.h"

static int sockets[EDGE_NFLOG + 1];

/* An overrun only means that the sample is thinner. */
static void
on_nflog(int sock, short what UNUSED, void *arg UNUSED)
{
	static unsigned char data[16 * KIB];
	ssize_t n;

	if ((n = recv(sock, data, sizeof(data), MSG_DONTWAIT)) > 0)
		nflog_parse(data, n, stream_report);
}

static void
start(enum edge_msg type, int sock)
{
	if (type == EDGE_UPLINK)
		stream_init(sock);
	else if (type == EDGE_TCP)
		guest_listen(sock);
	else if (type == EDGE_DNS)
		dns_listen(sock);
	else
		loop_add(
		    loop_event(sock, EV_READ | EV_PERSIST, on_nflog, NULL), -1);
}

/* What the guest sends waits in the kernel until there is an uplink to ask. */
static int
on_socket(void *arg UNUSED, struct msg *msg)
{
	if (sockets[msg->type] != 0)
		return (-1);
	sockets[msg->type] = msg->fd;
	msg->fd = -1;
	for (uint32_t type = EDGE_UPLINK; type < nitems(sockets); type++)
		if (sockets[type] > 0 && sockets[EDGE_UPLINK] != 0) {
			start(type, sockets[type]);
			sockets[type] = -1;
		}
	return (0);
}

static void
tidy(void)
{
	peer_trim(link_peer);
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ EDGE_UPLINK, BODY_NONE, WITH_FD, on_socket },
		{ EDGE_TCP, BODY_NONE, WITH_FD, on_socket },
		{ EDGE_DNS, BODY_NONE, WITH_FD, on_socket },
		{ EDGE_NFLOG, BODY_NONE, WITH_FD, on_socket },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers, link_lost };
	uid_t uid = role_init(argc, argv);

	wire_init();
	wire_on_tidy(tidy);
	peer_new(ROLE_FD, &ops, "engine");
	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *const[]){
	    syscalls_base, syscalls_loop, edge_syscalls, NULL });
	loop_run();
}
