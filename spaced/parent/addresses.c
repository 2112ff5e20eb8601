/* Root: following the host's addresses.  It hears only from the kernel. */

#include <sys/socket.h>

#include <linux/rtnetlink.h>

#include <errno.h>
#include <ifaddrs.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "policy/policy_name.h"
#include "proto/gateway.h"
#include "addresses.h"

static struct peer *keyd;
static struct event *changed;

/* Link-local ones are refused anyway, and each container's veth has one. */
static void
add_address(struct buf *list, const struct sockaddr *sa)
{
	static const struct network link_local = { { { 0xfe, 0x80 } }, 10 };
	struct address address;

	if (address_from_sockaddr(&address, sa) == 0 &&
	    !network_contains(&link_local, &address))
		buf_add(list, &address, sizeof(address));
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
	if (list.len > HOST_ADDRS_MAX * sizeof(struct address))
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
