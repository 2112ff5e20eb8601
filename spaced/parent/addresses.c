/* Root: following the host's addresses.  It hears only from the kernel. */

#include <sys/socket.h>

#include <netinet/in.h>

#include <linux/rtnetlink.h>

#include <errno.h>
#include <ifaddrs.h>
#include <string.h>

#include "addresses.h"
#include "gateway.h"
#include "loop.h"
#include "util.h"

static struct peer *keyd;
static struct event *changed;

/* Link-local ones are refused anyway, and each container's veth has one. */
static void
add_address(struct buf *list, const struct sockaddr *sa)
{
	struct sockaddr_in6 sin6 = { 0 };
	struct sockaddr_in sin;

	if (sa->sa_family == AF_INET) {
		memcpy(&sin, sa, sizeof(sin));
		sin6.sin6_addr.s6_addr16[5] = 0xffff;
		sin6.sin6_addr.s6_addr32[3] = sin.sin_addr.s_addr;
	} else if (sa->sa_family == AF_INET6)
		memcpy(&sin6, sa, sizeof(sin6));
	else
		return;
	if (!IN6_IS_ADDR_LINKLOCAL(&sin6.sin6_addr))
		buf_add(list, &sin6.sin6_addr, sizeof(sin6.sin6_addr));
}

static void
report(void)
{
	struct buf list = { 0 };
	struct ifaddrs *all;

	if (keyd == NULL)
		return;
	if (getifaddrs(&all) == -1)
		fatal("cannot list the host's addresses");
	for (const struct ifaddrs *a = all; a != NULL; a = a->ifa_next)
		if (a->ifa_addr != NULL)
			add_address(&list, a->ifa_addr);
	freeifaddrs(all);
	if (list.len > HOST_ADDRS_MAX * sizeof(struct in6_addr))
		fatalx("this host has over %d addresses, too many to keep "
		       "guests from",
		    HOST_ADDRS_MAX);
	peer_send(keyd, KEYD_ADDRESSES, 0, -1, list.data, list.len);
	buf_free(&list);
}

/* The news itself is dropped, so it does not matter if some was lost. */
static void
on_changed(int sock, short what UNUSED, void *arg UNUSED)
{
	while (recv(sock, NULL, 0, MSG_DONTWAIT) != -1 || errno == ENOBUFS)
		continue;
	report();
}

static void
watch(void)
{
	const struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
	int sock;

	if ((sock = socket(
		 AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)) == -1 ||
	    bind(sock, (const struct sockaddr *)&groups, sizeof(groups)) == -1)
		fatal("cannot watch the host's addresses");
	changed = loop_event(sock, EV_READ | EV_PERSIST, on_changed, NULL);
	loop_add(changed, -1);
}

void
addresses_report_to(struct peer *peer)
{
	if ((keyd = peer) != NULL && changed == NULL)
		watch();
	report();
}
