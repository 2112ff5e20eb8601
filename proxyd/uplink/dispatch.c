/*
 * edge's messages.  edge may be the guest's, so each is judged alone, and none
 * relies on an answer to an earlier one.
 */

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "dispatch.h"
#include "explain.h"
#include "flow.h"
#include "grant.h"
#include "record.h"
#include "standin.h"
#include "uplink.h"

#define BAD_NAME "the host's name is malformed"

struct question {
	struct link_place place;
	struct address dialled;
	char name[LINK_NAME_MAX + 1]; /* as it came, for the log */
	size_t name_len;
	struct host host;
	struct verdict verdict;
};

static size_t leaves_awaited;

static void
answer(uint32_t id, enum link_verdict verdict, const struct address *address,
    const void *extra, size_t len)
{
	struct link_answer a = { verdict };
	struct iovec parts[] = { { &a, sizeof(a) }, { (void *)extra, len } };

	if (address != NULL)
		memcpy(&a.addr, address->bytes + 12, sizeof(a.addr));
	peer_sendv(link_peer, LINK_ANSWER, id, -1, parts, nitems(parts));
}

/* Returns 0 if the question is denied before the policy is asked. */
static int
question_parse(struct question *q, const struct msg *msg, int needs_name)
{
	const char *name = (const char *)msg->data + sizeof(q->place);

	memset(q, 0, sizeof(*q));
	memcpy(&q->place, msg->data, sizeof(q->place));
	address_from_v4(&q->dialled, &q->place.addr);
	q->name_len = msg->len - sizeof(q->place);
	for (size_t i = 0; i < q->name_len; i++)
		q->name[i] = name[i] != '\0' ? name[i] : '?';

	if (q->name_len == 0 && !needs_name)
		host_from_address(&q->host, &q->dialled);
	else if (host_parse(&q->host, name, q->name_len) == -1) {
		q->host.name[0] = '\0';
		return (verdict_deny(&q->verdict, BAD_NAME));
	}
	return (record_is_possible() || verdict_deny(&q->verdict, RECORD_DOWN));
}

static const char *
question_host(const struct question *q)
{
	return (q->host.name[0] != '\0' ? q->host.name : q->name);
}

static void
deny(uint32_t id, const struct question *q, const char *protocol)
{
	struct record r = { { protocol, question_host(q) }, q->place.port };

	record(&r, &q->verdict);
	answer(id, LINK_DENY, NULL, NULL, 0);
}

static const char *
query_type(uint16_t type)
{
	static const char *const names[] = { [1] = "A",
		[2] = "NS",
		[5] = "CNAME",
		[6] = "SOA",
		[12] = "PTR",
		[15] = "MX",
		[16] = "TXT",
		[28] = "AAAA",
		[33] = "SRV",
		[64] = "SVCB",
		[65] = "HTTPS" };
	static char other[16];

	if (type < nitems(names) && names[type] != NULL)
		return (names[type]);
	snprintf(other, sizeof(other), "TYPE%u", type);
	return (other);
}

static void
judge_lookup(struct question *q, struct address *address)
{
	if (explain_is_name(&q->host, address))
		q->verdict = (struct verdict){ 1, ANSWERS_ITSELF };
	else if (policy_dns(grant->policy, &q->host, address, &q->verdict) &&
	    !address_is_v4(address))
		verdict_deny(&q->verdict, BAD_NAME);
}

static int
on_resolve(void *arg UNUSED, struct msg *msg)
{
	struct record r = { { "dns" }, GATEWAY_DNS_PORT, .sends_nothing = 1 };
	struct address address = { 0 };
	struct question q;

	if (question_parse(&q, msg, 1))
		judge_lookup(&q, &address);
	r.texts[EGRESS_HOST] = question_host(&q);
	r.texts[EGRESS_METHOD] = query_type(q.place.port);
	record(&r, &q.verdict);
	if (q.verdict.allow) {
		standin_note(&q.host, &address);
		answer(msg->id, LINK_ALLOW, &address, NULL, 0);
	} else
		answer(msg->id,
		    grant->claimed && !record_is_possible() ? LINK_FAIL :
							      LINK_DENY,
		    NULL, NULL, 0);
	return (0);
}

static int
open_tunnel(uint32_t id, struct question *q, enum flow_kind kind)
{
	struct flow *f;

	if (link_find(id) != NULL)
		return (-1);
	if ((f = flow_new(id, kind, &q->place)) == NULL) {
		verdict_deny(&q->verdict, "too many streams");
		deny(id, q, "tcp");
		return (0);
	}
	f->host = q->host;
	answer(id, kind == FLOW_POSTGRES ? LINK_POSTGRES : LINK_TUNNEL, NULL,
	    q->host.name, strlen(q->host.name));
	flow_start(f);
	return (0);
}

/* The guest has named no host yet, and its user knows of no stand-in. */
static void
deny_connection(uint32_t id, struct question *q)
{
	if (q->host.is_address && standin_find(&q->dialled, &q->host))
		policy_reword(
		    grant->policy, &q->host, q->place.port, &q->verdict);
	deny(id, q, "tcp");
}

static int
on_connect(void *arg UNUSED, struct msg *msg)
{
	struct question q;

	if (!question_parse(&q, msg, 0) ||
	    (!policy_accept(grant->policy, &q.dialled, q.place.port, &q.host,
		 &q.verdict) &&
		!explain_is_place(&q.dialled, q.place.port)))
		deny_connection(msg->id, &q);
	else if (q.verdict.protocol == PROTOCOL_HTTP)
		answer(msg->id, LINK_ALLOW, NULL, NULL, 0);
	else
		return (open_tunnel(msg->id, &q,
		    q.verdict.credential != NULL ? FLOW_POSTGRES : FLOW_TCP));
	return (0);
}

static int
on_hello(void *arg UNUSED, struct msg *msg)
{
	struct question q;

	if (!question_parse(&q, msg, 0) ||
	    !policy_connect(
		grant->policy, &q.host, q.place.port, &q.dialled, &q.verdict))
		deny(msg->id, &q, "tls");
	else if (q.verdict.protocol == PROTOCOL_HTTP)
		answer(msg->id, LINK_ALLOW, NULL, NULL, 0);
	else
		return (open_tunnel(msg->id, &q, FLOW_TLS));
	return (0);
}

/* keyd judges the name for itself. */
static int
on_certify(void *arg UNUSED, struct msg *msg)
{
	struct host host;

	if (leaves_awaited == LINK_STREAMS_MAX ||
	    host_parse(&host, (const char *)msg->data + LINK_KEY_SIZE,
		msg->len - LINK_KEY_SIZE) == -1) {
		record_tally(0, 1);
		answer(msg->id, LINK_FAIL, NULL, NULL, 0);
		return (0);
	}
	leaves_awaited++;
	peer_send(keyd, KEYS_CERTIFY, msg->id, -1, msg->data, msg->len);
	return (0);
}

int
dispatch_leaf(void *arg UNUSED, struct msg *msg)
{
	if (leaves_awaited-- == 0)
		return (-1);
	answer(msg->id, msg->len > 0 ? LINK_ALLOW : LINK_DENY, NULL, msg->data,
	    msg->len);
	return (0);
}

static int
on_request(void *arg UNUSED, struct msg *msg)
{
	struct record r = { { "http", [EGRESS_REASON] = "too many streams" } };
	struct link_request request;
	struct flow *f;

	if (link_find(msg->id) != NULL ||
	    link_parse_request(msg, &request) == -1)
		return (-1);
	if ((f = flow_new(msg->id, FLOW_HTTP, &request.place)) == NULL) {
		r.port = request.place.port;
		record(&r, NULL);
		peer_send(link_peer, LINK_RESET, msg->id, -1, NULL, 0);
		return (0);
	}
	request_keep(f, msg, &request);
	if (!explain_serve(f))
		flow_start(f);
	return (0);
}

static const char *
ip_protocol(uint32_t protocol)
{
	switch (protocol) {
	case IPPROTO_TCP:
		return ("tcp");
	case IPPROTO_UDP:
		return ("udp");
	case IPPROTO_ICMP:
		return ("icmp");
	case IPPROTO_IPV6:
		return ("ipv6");
	default:
		return ("ip");
	}
}

static int
on_refused(void *arg UNUSED, struct msg *msg)
{
	char why[LINK_TEXT_MAX + 1] = "";
	struct record r = { { [EGRESS_REASON] = why } };
	struct link_refused refused;
	struct address address;
	struct host host;

	memcpy(&refused, msg->data, sizeof(refused));
	memcpy(why, (const char *)msg->data + sizeof(refused),
	    msg->len - sizeof(refused));
	address_from_v4(&address, &refused.place.addr);
	r.texts[EGRESS_PROTOCOL] = ip_protocol(refused.protocol);
	if (!standin_find(&address, &host))
		host_from_address(&host, &address);
	if (refused.protocol != IPPROTO_IPV6)
		r.texts[EGRESS_HOST] = host.name;
	r.port = refused.place.port;
	record(&r, NULL);
	return (0);
}

static int
on_tally(void *arg UNUSED, struct msg *msg)
{
	uint32_t count;

	memcpy(&count, msg->data, sizeof(count));
	record_tally(0, count);
	return (0);
}

static int
on_flow(void *arg UNUSED, struct msg *msg)
{
	struct flow *f = (struct flow *)link_find(msg->id);
	struct fields trailers;

	if (f == NULL)
		return (0);
	switch (msg->type) {
	case LINK_DATA:
		if ((f->link.room -= msg->len) < 0)
			return (-1);
		flow_add_body(f, msg->data, msg->len);
		break;
	case LINK_END:
		if (link_parse_trailers(msg, &trailers) == -1)
			return (-1);
		flow_end_body(f, &trailers);
		break;
	case LINK_CREDIT:
		link_take_credit(&f->link, msg);
		flow_wake(f);
		break;
	case LINK_RST_STREAM:
		memcpy(&f->guest_error, msg->data, sizeof(f->guest_error));
		f->guest_reset = 1;
		flow_free(f);
		break;
	default:
		flow_free(f);
		break;
	}
	return (0);
}

/* A guest that has heard a refusal can have this process killed. */
static int
before_write(void *name UNUSED)
{
	return (record_flush());
}

void
dispatch_init(int sock)
{
	static const struct peer_handler handlers[] = {
		{ LINK_REQUEST, BODY_UPTO(LINK_HEAD_MAX), NO_FD, on_request },
		{ LINK_DATA, BODY_UPTO(LINK_DATA_MAX), NO_FD, on_flow },
		{ LINK_END, BODY_UPTO(LINK_HEAD_MAX), NO_FD, on_flow },
		{ LINK_CREDIT, BODY_IS(uint32_t), NO_FD, on_flow },
		{ LINK_RESET, BODY_NONE, NO_FD, on_flow },
		{ LINK_RST_STREAM, BODY_IS(uint32_t), NO_FD, on_flow },
		{ LINK_RESOLVE, BODY_AFTER(struct link_place, LINK_NAME_MAX),
		    NO_FD, on_resolve },
		{ LINK_CONNECT, BODY_IS(struct link_place), NO_FD, on_connect },
		{ LINK_HELLO, BODY_AFTER(struct link_place, LINK_NAME_MAX),
		    NO_FD, on_hello },
		{ LINK_CERTIFY, LINK_KEY_SIZE, LINK_KEY_SIZE + LINK_NAME_MAX,
		    NO_FD, on_certify },
		{ LINK_REFUSED, BODY_AFTER(struct link_refused, LINK_TEXT_MAX),
		    NO_FD, on_refused },
		{ LINK_TALLY, BODY_IS(uint32_t), NO_FD, on_tally },
		{ 0 },
	};
	static const struct peer_ops ops = { "edge", handlers, uplink_lost,
		.before_write = before_write };

	link_init(sock, &ops);
}
