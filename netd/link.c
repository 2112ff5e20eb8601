/* A cell's tap, address and routes.  Holds CAP_NET_ADMIN; takes only a uid. */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/ip.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet.h>
#include <netlink/route/link/inet6.h>
#include <netlink/route/neighbour.h>
#include <netlink/route/route.h>

#include "base/util.h"
#include "proto/net.h"
#include "cellnet.h"

#define LOOPBACK_INDEX 1 /* in every namespace */

static void *
allocated(void *p)
{
	if (p == NULL)
		fatalx("out of memory");
	return (p);
}

static struct nl_addr *
address(const char *text, int family)
{
	struct nl_addr *addr = NULL;

	nl_addr_parse(text, family, &addr);
	return (allocated(addr));
}

/* Returns its index, or -1. */
static int
create_tap(struct nl_sock *nl, uid_t owner)
{
	struct ifreq ifr = { .ifr_name = NET_TAP };
	int fd, index = -1;

	ifr.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
	if ((fd = open(TUN_PATH, O_RDWR | O_CLOEXEC)) != -1 &&
	    ioctl(fd, TUNSETIFF, &ifr) == 0 &&
	    ioctl(fd, TUNSETOWNER, (unsigned long)owner) == 0 &&
	    ioctl(fd, TUNSETPERSIST, 1UL) == 0 &&
	    ioctl(nl_socket_get_fd(nl), SIOCGIFINDEX, &ifr) == 0)
		index = ifr.ifr_ifindex;
	fd_close(&fd);
	return (index);
}

/* Frees change.  This and the steps below return libnl's error codes. */
static int
change_link(struct nl_sock *nl, int index, struct rtnl_link *change)
{
	struct rtnl_link *link = allocated(rtnl_link_alloc());
	int rv;

	rtnl_link_set_ifindex(link, index);
	rv = rtnl_link_change(nl, link, change, 0);
	rtnl_link_put(link);
	rtnl_link_put(change);
	return (rv);
}

static int
raise_link(struct nl_sock *nl, int index)
{
	struct rtnl_link *change = allocated(rtnl_link_alloc());

	rtnl_link_set_flags(change, IFF_UP);
	return (change_link(nl, index, change));
}

static int
raise_loopback(struct nl_sock *nl, int tap UNUSED)
{
	return (raise_link(nl, LOOPBACK_INDEX));
}

static int
silence_ipv6(struct nl_sock *nl, int tap)
{
	struct rtnl_link *change = allocated(rtnl_link_alloc());
	int rv;

	rtnl_link_inet6_set_addr_gen_mode(change, IN6_ADDR_GEN_MODE_NONE);
	rv = change_link(nl, tap, change);

	/* A kernel without IPv6 is silent already. */
	return (rv == -NLE_AF_NOSUPPORT ? 0 : rv);
}

static int
configure_tap(struct nl_sock *nl, int tap)
{
	struct rtnl_link *change = allocated(rtnl_link_alloc());
	struct nl_addr *mac = address(NET_HOST_MAC, AF_LLC);

	rtnl_link_set_addr(change, mac);
	nl_addr_put(mac);

	/* A new namespace inherits the host's setting. */
	if (rtnl_link_inet_set_conf(change, IPV4_DEVCONF_FORWARDING, 0) != 0)
		fatalx("out of memory");
	return (change_link(nl, tap, change));
}

static int
add_address(struct nl_sock *nl, int tap)
{
	struct rtnl_addr *addr = allocated(rtnl_addr_alloc());
	struct nl_addr *host = address(NET_HOST_ADDR, AF_INET);
	int rv;

	nl_addr_set_prefixlen(host, NET_PREFIX_LEN);
	rtnl_addr_set_ifindex(addr, tap);
	if ((rv = rtnl_addr_set_local(addr, host)) == 0)
		rv = rtnl_addr_add(nl, addr, 0);
	nl_addr_put(host);
	rtnl_addr_put(addr);
	return (rv);
}

/* So that the first connection to the agent waits for no ARP. */
static int
add_neighbour(struct nl_sock *nl, int tap)
{
	struct rtnl_neigh *neigh = allocated(rtnl_neigh_alloc());
	struct nl_addr *guest = address(NET_GUEST_ADDR, AF_INET);
	struct nl_addr *mac = address(NET_GUEST_MAC, AF_LLC);
	int rv;

	rtnl_neigh_set_ifindex(neigh, tap);
	rtnl_neigh_set_lladdr(neigh, mac);
	rtnl_neigh_set_state(neigh, NUD_PERMANENT);
	if ((rv = rtnl_neigh_set_dst(neigh, guest)) == 0)
		rv = rtnl_neigh_add(nl, neigh, NLM_F_CREATE);
	nl_addr_put(mac);
	nl_addr_put(guest);
	rtnl_neigh_put(neigh);
	return (rv);
}

/* Every address but the guest's is this namespace's own: nothing leads out. */
static int
add_local_route(struct nl_sock *nl, int tap UNUSED)
{
	struct rtnl_route *route = allocated(rtnl_route_alloc());
	struct rtnl_nexthop *hop = allocated(rtnl_route_nh_alloc());
	struct nl_addr *any = address("0.0.0.0/0", AF_INET);
	int rv;

	rtnl_route_nh_set_ifindex(hop, LOOPBACK_INDEX);
	rtnl_route_add_nexthop(route, hop);
	rtnl_route_set_scope(route, RT_SCOPE_HOST);
	if ((rv = rtnl_route_set_type(route, RTN_LOCAL)) == 0 &&
	    (rv = rtnl_route_set_dst(route, any)) == 0)
		rv = rtnl_route_add(nl, route, 0);
	nl_addr_put(any);
	rtnl_route_put(route);
	return (rv);
}

int
link_create(uid_t owner, char error[ERROR_SIZE])
{
	static const struct {
		const char *what;
		int (*run)(struct nl_sock *, int);
	} steps[] = {
		{ "bring up the loopback", raise_loopback },
		{ "turn off IPv6 on the tap", silence_ipv6 },
		{ "configure the tap", configure_tap },
		{ "bring up the tap", raise_link },
		{ "give the tap its address", add_address },
		{ "add the guest as a neighbour", add_neighbour },
		{ "add the default route", add_local_route },
	};
	struct nl_sock *nl = allocated(nl_socket_alloc());
	int tap = -1, rv;

	if ((rv = nl_connect(nl, NETLINK_ROUTE)) != 0)
		snprintf(error, ERROR_SIZE, "cannot open netlink: %s",
		    nl_geterror(rv));
	else if ((rv = tap = create_tap(nl, owner)) == -1)
		snprintf(error, ERROR_SIZE,
		    "cannot make a tap: %s; is the tun module loaded?",
		    strerror(errno));
	for (size_t i = 0; rv >= 0 && i < nitems(steps); i++)
		if ((rv = steps[i].run(nl, tap)) < 0)
			snprintf(error, ERROR_SIZE, "cannot %s: %s",
			    steps[i].what, nl_geterror(rv));
	nl_socket_free(nl);
	return (rv < 0 ? -1 : 0);
}
