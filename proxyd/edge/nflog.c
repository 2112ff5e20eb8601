/* NFLOG's messages are the kernel's, but the packets in them are a guest's. */

#include <netinet/in.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/netlink.h>

#include <string.h>

#include "cursor.h"
#include "nflog.h"

#define FRAGMENT_OFFSET 0x1fff

typedef void report_fn(const struct link_place *, int, const char *);

static void
parse_packet(struct cursor c, report_fn *fn)
{
	struct link_place place = { 0 };
	uint32_t first = cursor_number(&c, 1), later_part, protocol;

	if (first >> 4 == 6) {
		fn(&place, IPPROTO_IPV6, "IPv6 is not carried");
		return;
	}
	cursor_take(&c, 5);
	later_part = cursor_number(&c, 2) & FRAGMENT_OFFSET;
	protocol = cursor_number(&c, 2) & 0xff;
	cursor_take(&c, 6);
	place.addr.s_addr = htonl(cursor_number(&c, 4));
	if (c.overrun || first >> 4 != 4 || (first & 0xf) < 5)
		return;
	cursor_take(&c, 4 * ((first & 0xf) - 5));
	if (!later_part && (protocol == IPPROTO_UDP || protocol == IPPROTO_TCP))
		place.port = cursor_number(&c, 4) & 0xffff;
	fn(&place, protocol, "only TCP and DNS are carried");
}

/* What follows a header of that size, in a padded item of that length. */
static struct cursor
take_item(struct cursor *c, size_t header, size_t len)
{
	struct cursor item = cursor_take(c, len < header ? SIZE_MAX : len);

	cursor_take(c, NLMSG_ALIGN(len) - len);
	cursor_take(&item, header);
	return (item);
}

void
nflog_parse(const void *data, size_t len, report_fn *fn)
{
	struct cursor messages = { data, len }, attrs, value;
	struct nlmsghdr header;
	struct nlattr attr;

	while (messages.len >= sizeof(header)) {
		memcpy(&header, messages.data, sizeof(header));
		attrs = take_item(&messages,
		    sizeof(header) + sizeof(struct nfgenmsg), header.nlmsg_len);
		if (header.nlmsg_type !=
		    (NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET))
			continue;
		while (attrs.len >= sizeof(attr)) {
			memcpy(&attr, attrs.data, sizeof(attr));
			value = take_item(&attrs, sizeof(attr), attr.nla_len);
			if ((attr.nla_type & NLA_TYPE_MASK) == NFULA_PAYLOAD)
				parse_packet(value, fn);
		}
	}
}
