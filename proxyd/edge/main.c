/*
 * edge speaks to one guest, and so is assumed to fall to it.  It holds the
 * cell's listeners and its channel to uplink: no secret, no file, and no way to
 * make a socket.  It decides nothing.
 */

#include <sys/socket.h>

#include <linux/sock_diag.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/role.h"
#include "../rate.h"
#include "dns.h"
#include "guest.h"
#include "leaf.h"
#include "nflog.h"

#define PACKETS_PER_TURN 32

static int sockets[EDGE_NFLOG + 1];

/* Refused packets are all counted, and a sample of them is described. */
static struct rate sample = { 20, 10 };
static uint32_t unsampled;

static void
on_packet(const struct link_place *place, int protocol, const char *why)
{
	if (rate_take(&sample))
		stream_report(place, protocol, why);
	else
		unsampled++;
}

/* Since the last call.  Each message that found no room was of one packet. */
static uint32_t
overruns(int sock)
{
	static uint32_t total;
	uint32_t info[SK_MEMINFO_VARS], before = total;
	socklen_t len = sizeof(info);

	if (getsockopt(sock, SOL_SOCKET, SO_MEMINFO, info, &len) == 0)
		total = info[SK_MEMINFO_DROPS];
	return (total - before);
}

static void
on_nflog(int sock, short what UNUSED, void *arg UNUSED)
{
	static unsigned char data[16 * KIB];
	ssize_t n = 1;

	for (int i = 0; i < PACKETS_PER_TURN && n > 0; i++)
		if ((n = recv(sock, data, sizeof(data), MSG_DONTWAIT)) > 0)
			nflog_parse(data, n, on_packet);
	stream_tally(unsampled + overruns(sock));
	unsampled = 0;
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

static int
on_forget(void *arg UNUSED, struct msg *msg UNUSED)
{
	leaves_forget();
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
		{ EDGE_FORGET_LEAVES, BODY_NONE, NO_FD, on_forget },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers, link_lost };
	uid_t uid = role_init(argc, argv);

	wire_init();
	wire_on_tidy(tidy);
	peer_new(ROLE_FD, &ops, "engine");
	confine_descriptors(GATEWAY_FDS_MAX);
	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *const[]){
	    syscalls_base, syscalls_loop, edge_syscalls, NULL });
	loop_run();
}
