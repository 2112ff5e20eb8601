/*
 * The guest's resolver.  It forwards nothing: uplink's policy has the answers.
 */

#include <sys/socket.h>

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "dns.h"
#include "dnsmsg.h"
#include "guest.h"

#define DATAGRAM_MAX	   1232
#define DATAGRAMS_PER_TURN 32

struct lookup {
	struct stream stream;
	struct dns_query query;
	struct guest *guest;	 /* over TCP, which takes one at a time */
	struct sockaddr_in from; /* over UDP */
	struct in_addr to;
};

static int udp_sock = -1;

/* The reply must come from whichever address the guest asked. */
static void
send_datagram(struct lookup *l, void *reply, size_t len)
{
	struct in_pktinfo info = { .ipi_spec_dst = l->to };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(info))];
	} control = { { CMSG_LEN(sizeof(info)), IPPROTO_IP, IP_PKTINFO } };
	struct iovec iov = { reply, len };
	struct msghdr mh = { &l->from, sizeof(l->from), &iov, 1, &control,
		sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &info, sizeof(info));
	if (sendmsg(udp_sock, &mh, MSG_DONTWAIT) == -1)
		log_debug("a DNS reply was lost");
}

static void
lookup_reply(struct lookup *l, enum dns_code code, const struct in_addr *addr)
{
	unsigned char reply[DNS_REPLY_MAX];
	size_t len = dns_reply(reply, &l->query, code, addr);
	uint16_t prefix = htons(len);

	if (l->guest != NULL) {
		buf_add(&l->guest->wire->out, &prefix, sizeof(prefix));
		buf_add(&l->guest->wire->out, reply, len);
	} else
		send_datagram(l, reply, len);
}

static void
on_answer(void *arg, const struct link_answer *answer, const void *extra UNUSED,
    size_t len UNUSED)
{
	struct lookup *l = arg;

	link_close(&l->stream.link);
	if (answer->verdict == LINK_ALLOW)
		lookup_reply(l, DNS_NOERROR, &answer->addr);
	else
		lookup_reply(l,
		    answer->verdict == LINK_DENY ? DNS_NXDOMAIN : DNS_SERVFAIL,
		    NULL);
	if (l->guest == NULL)
		free(l);
}

/* Its stream stays open until there is a reply.  Returns -1 for no query. */
static int
lookup_start(struct lookup *l, const void *data, size_t len)
{
	static const struct stream_ops ops = { on_answer };
	struct link_place place = { l->to, GATEWAY_DNS_PORT };
	int protocol = l->guest != NULL ? IPPROTO_TCP : IPPROTO_UDP;
	int code = dns_parse(&l->query, data, len);

	if (code != DNS_NOERROR)
		stream_report(
		    &place, protocol, "this is not a plain DNS query");
	else if (stream_open(&l->stream, &ops, l,
		     l->guest != NULL ? l->guest->wire : NULL) == -1) {
		stream_report(&place, protocol, "too many streams");
		code = DNS_SERVFAIL;
	}
	if (code == -1)
		return (-1);

	place.port = l->query.type;
	if (code == DNS_NOERROR)
		stream_ask(&l->stream, LINK_RESOLVE, &place, sizeof(place),
		    l->query.name, strlen(l->query.name));
	else
		lookup_reply(l, code, NULL);
	return (0);
}

static int
receive_datagram(void)
{
	unsigned char data[DATAGRAM_MAX];
	struct sockaddr_in from, to;
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(to))];
	} control = { 0 };
	struct iovec iov = { data, sizeof(data) };
	struct msghdr mh = { &from, sizeof(from), &iov, 1, &control,
		sizeof(control) };
	struct lookup *l;
	ssize_t n;

	if ((n = recvmsg(udp_sock, &mh, MSG_DONTWAIT)) == -1)
		return (-1);
	if (control.header.cmsg_level != IPPROTO_IP ||
	    control.header.cmsg_type != IP_ORIGDSTADDR)
		return (0);
	memcpy(&to, CMSG_DATA(&control.header), sizeof(to));
	l = xcalloc(1, sizeof(*l));
	l->from = from;
	l->to = to.sin_addr;
	if (lookup_start(l, data, n) == -1 || !l->stream.link.open)
		free(l);
	return (0);
}

static void
on_datagram(int sock UNUSED, short what UNUSED, void *arg UNUSED)
{
	for (int i = 0; i < DATAGRAMS_PER_TURN; i++)
		if (receive_datagram() == -1)
			break;
}

void
dns_listen(int sock)
{
	if (setsockopt(sock, IPPROTO_IP, IP_RECVORIGDSTADDR, &(int){ 1 },
		sizeof(int)) == -1)
		fatal("the DNS socket");
	udp_sock = sock;
	loop_add(loop_event(sock, EV_READ | EV_PERSIST, on_datagram, NULL), -1);
}

static void
run_tcp(struct guest *g)
{
	struct lookup *l = g->state;
	struct buf *in = &g->wire->in;
	size_t len;

	while (!l->stream.link.open && wire_pending(g->wire) < WIRE_OUT_MAX) {
		len = in->len < 2 ? 0 : in->data[0] << 8 | in->data[1];
		if (in->len < 2 + len) {
			if (g->wire->eof)
				guest_finish(g);
			return;
		}
		if (lookup_start(l, in->data + 2, len) == -1) {
			guest_abort(g);
			return;
		}
		buf_drop(in, 2 + len);
		guest_idle(g, 1);
	}
}

static void
free_tcp(void *state)
{
	struct lookup *l = state;

	link_close(&l->stream.link);
	free(l);
}

void
dns_serve(struct guest *g)
{
	struct lookup *l = xcalloc(1, sizeof(*l));

	l->guest = g;
	l->to = g->place.addr;
	guest_enter(g, run_tcp, l, free_tcp);
	guest_idle(g, 1);
}
