/*
 * The guest's interfaces, and its connections through them.  Runs as the
 * guest's root and trusts its kernel.
 */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <arpa/inet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <netinet/tcp.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/net.h"
#include "boot.h"
#include "network.h"

#define INTERFACE "eth0"

struct sockaddr_in
network_address(const char *address, uint16_t port)
{
	return ((struct sockaddr_in){ .sin_family = AF_INET,
	    .sin_port = htons(port),
	    .sin_addr.s_addr = inet_addr(address) });
}

static void
set_address(struct sockaddr *sa, in_addr_t address)
{
	struct sockaddr_in sin = { AF_INET, 0, { address } };

	memcpy(sa, &sin, sizeof(sin));
}

static void
configure(int sock)
{
	struct ifreq lo = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	struct ifreq eth = { .ifr_name = INTERFACE };
	struct arpreq arp = { .arp_dev = INTERFACE,
		.arp_ha.sa_family = ARPHRD_ETHER,
		.arp_flags = ATF_PERM | ATF_COM };
	struct rtentry route = { .rt_flags = RTF_UP | RTF_GATEWAY };

	boot_check(ioctl(sock, SIOCSIFFLAGS, &lo), "bring up lo");
	set_address(&eth.ifr_addr, inet_addr(NET_GUEST_ADDR));
	boot_check(ioctl(sock, SIOCSIFADDR, &eth), "configure " INTERFACE);
	set_address(&eth.ifr_netmask, htonl(~0U << (32 - NET_PREFIX_LEN)));
	boot_check(ioctl(sock, SIOCSIFNETMASK, &eth), "set the netmask");
	eth.ifr_flags = IFF_UP;
	boot_check(ioctl(sock, SIOCSIFFLAGS, &eth), "bring up " INTERFACE);

	set_address(&arp.arp_pa, inet_addr(NET_HOST_ADDR));
	memcpy(arp.arp_ha.sa_data, ether_aton(NET_HOST_MAC), ETH_ALEN);
	boot_check(ioctl(sock, SIOCSARP, &arp), "add the host's ARP entry");

	set_address(&route.rt_dst, INADDR_ANY);
	set_address(&route.rt_genmask, INADDR_ANY);
	set_address(&route.rt_gateway, inet_addr(NET_HOST_ADDR));
	boot_check(ioctl(sock, SIOCADDRT, &route), "add the default route");
}

int
network_start(void)
{
	struct sockaddr_in sin = network_address(
	    NET_GUEST_ADDR, NET_AGENT_PORT);
	int on = 1, sock;

	/* Nobody would answer its solicitations. */
	file_write(AT_FDCWD,
	    "/proc/sys/net/ipv6/conf/" INTERFACE "/disable_ipv6", "1");
	/* A new cell's host may pick a port that is still in TIME_WAIT here. */
	file_write(AT_FDCWD, "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");

	sock = boot_check(
	    socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
	    "make a socket");
	configure(sock);
	/* Accepted sockets inherit this. */
	setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	boot_check(bind(sock, (struct sockaddr *)&sin, sizeof(sin)), "bind");
	boot_check(listen(sock, SOMAXCONN), "listen");
	return (sock);
}

static int
diag_request(int sock, int type, int flags, int family,
    const struct inet_diag_sockid *id)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = {
		{ sizeof(request), type, NLM_F_REQUEST | flags },
		{ .sdiag_family = family,
		    .sdiag_protocol = IPPROTO_TCP,
		    .idiag_states = ~(1U << TCP_LISTEN | 1U << TCP_CLOSE),
		    .id = *id },
	};

	return (write_all(sock, &request, sizeof(request)));
}

/* Only IPv4 leaves the guest, but an IPv6 socket can carry it. */
static int
leads_outside(const struct inet_diag_msg *d)
{
	in_addr_t guest = inet_addr(NET_GUEST_ADDR);
	int word = d->idiag_family == AF_INET ? 0 : 3;

	return (d->id.idiag_src[word] == guest &&
	    d->id.idiag_dst[word] != guest &&
	    ntohl(d->id.idiag_dst[word]) >> IN_CLASSA_NSHIFT !=
		IN_LOOPBACKNET &&
	    ntohs(d->id.idiag_sport) != NET_AGENT_PORT);
}

/* List on one socket, and reset through the other unless it is -1. */
static int
scan_family(int lister, int resetter, int family)
{
	static const struct inet_diag_sockid any;
	static struct nlmsghdr reply[1024];
	const struct inet_diag_msg *d;
	int count = 0;
	ssize_t n;

	if (diag_request(
		lister, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, &any) == -1)
		return (-1);
	while ((n = read(lister, reply, sizeof(reply))) > 0) {
		for (struct nlmsghdr *h = reply; NLMSG_OK(h, n);
		     h = NLMSG_NEXT(h, n)) {
			if (h->nlmsg_type != SOCK_DIAG_BY_FAMILY)
				return (
				    h->nlmsg_type == NLMSG_DONE ? count : -1);
			if (!leads_outside(d = NLMSG_DATA(h)))
				continue;
			count++;
			if (resetter != -1)
				diag_request(
				    resetter, SOCK_DESTROY, 0, family, &d->id);
		}
	}
	return (-1);
}

static int
diag_socket(void)
{
	return (socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
}

int
network_outside_connections(int reset)
{
	int lister = diag_socket(), resetter = reset ? diag_socket() : -1;
	int v4 = scan_family(lister, resetter, AF_INET);
	int v6 = scan_family(lister, resetter, AF_INET6);

	fd_close(&lister);
	fd_close(&resetter);
	return (v4 == -1 || v6 == -1 ? -1 : v4 + v6);
}
