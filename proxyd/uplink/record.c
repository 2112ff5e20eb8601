/*
 * The channel to audit.  What goes here holds no secret and no query's values.
 */

#include <string.h>

#include "ipc/loop.h"
#include "../link.h"
#include "../rate.h"
#include "explain.h"
#include "flow.h"
#include "grant.h"
#include "origin.h"
#include "record.h"
#include "uplink.h"

#define TEXT_MAX    (EGRESS_TEXTS_MAX / EGRESS_NTEXTS - 1)
#define BACKLOG_MAX (64 * KIB)

static struct peer *audit;
static int healthy, stalled;
static int owes_engine; /* a write's report may not have left yet */
static char throttle[256];

/* Denials and lookups cost a guest nothing, so a flood of them is counted. */
static struct rate rate = { 2000, 100 };

static void
mind_backlog(void)
{
	if (peer_queued(audit) > BACKLOG_MAX)
		uplink_hold(HOLD_FOR_AUDIT, 1);
}

/* A command can hand a guest a secret, which it then uses as a name. */
static char *
add_scrubbed(char *p, const char *text)
{
	size_t len = strnlen(text, TEXT_MAX);

	memcpy(p, text, len);
	if (scrub != NULL)
		scrub_scan(scrub, (const unsigned char *)text,
		    (unsigned char *)p, len, 1);
	return (p + len);
}

/* Add the refs from *at on that fit in one line, and step *at past them. */
static char *
add_refs(char *p, const struct buf *refs, size_t *at)
{
	const unsigned char *first = refs->data + *at;
	size_t len = 0, next = 0;

	for (int i = 1; *at + next < refs->len; i++) {
		next += strlen((const char *)first + next) + 1;
		if (next > EGRESS_REFS_MAX)
			break;
		if (i % EGRESS_REF_TEXTS == 0)
			len = next;
	}
	*at += len;
	if (len > 0)
		scrub_scan(scrub, first, memcpy(p, first, len), len, 1);
	return (p + len);
}

/* The event lasts until the next call. */
static struct iovec
encode(const struct record *r, size_t *refs_sent)
{
	static char body[sizeof(struct egress_event) + EGRESS_BODY_MAX];
	struct egress_event event = { r->port, r->allowed != 0 };
	char *p = mempcpy(body, &event, sizeof(event));

	for (int i = 0; i < EGRESS_NTEXTS; i++) {
		if (r->texts[i] != NULL &&
		    (i == EGRESS_HOST || i == EGRESS_METHOD))
			p = add_scrubbed(p, r->texts[i]);
		else if (r->texts[i] != NULL)
			p = mempcpy(
			    p, r->texts[i], strnlen(r->texts[i], TEXT_MAX));
		*p++ = '\0';
	}
	if (r->refs != NULL && r->refs->len > 0)
		p = add_refs(p, r->refs, refs_sent);
	return ((struct iovec){ body, p - body });
}

/* It is flushed, so that the engine knows before the guest can act on it. */
void
record_report(enum uplink_msg type, uint32_t id, const char *prefix,
    const struct record *r)
{
	struct iovec parts[2] = { { "", 0 }, encode(r, &(size_t){ 0 }) };

	if (engine == NULL)
		return;
	if (prefix != NULL)
		parts[0] = (struct iovec){ (void *)prefix, strlen(prefix) + 1 };
	peer_sendv(engine, type, id, -1, parts, 2);
	peer_flush(engine);
	owes_engine |= type == UPLINK_WRITE;
}

void
record_tally(int allowed, uint32_t count)
{
	if (audit == NULL)
		return;
	peer_send(audit, EGRESS_TALLY, allowed != 0, -1, &count, sizeof(count));
	mind_backlog();
}

void
record(struct record *r, const struct verdict *verdict)
{
	size_t refs_sent = 0;
	struct iovec event;

	if (audit == NULL)
		return;
	if (verdict != NULL) {
		r->allowed = verdict->allow;
		if (r->texts[EGRESS_REASON] == NULL)
			r->texts[EGRESS_REASON] = verdict->reason;
		if (verdict->rule != NULL)
			r->texts[EGRESS_RULE] = verdict->rule->name;
		if (verdict->allow && verdict->credential != NULL)
			r->texts[EGRESS_CREDENTIAL] = verdict->credential->name;
	}
	if (!r->allowed)
		explain_denial(r, verdict);
	/* A push of many refs takes several lines. */
	do {
		if ((!r->allowed || r->sends_nothing) && !rate_take(&rate)) {
			record_tally(r->allowed, 1);
			break;
		}
		if (r->allowed && refs_sent > 0)
			uplink_charge(1);
		event = encode(r, &refs_sent);
		peer_sendv(audit, EGRESS_EVENT, 0, -1, &event, 1);
		mind_backlog();
	} while (r->refs != NULL && refs_sent < r->refs->len);
}

int
record_flush(void)
{
	owes_engine = owes_engine && peer_flush(engine) == -1;
	if ((audit == NULL || peer_flush(audit) == 0) && !owes_engine)
		return (0);
	stalled = 1;
	return (-1);
}

void
record_trim(void)
{
	peer_trim(audit);
}

int
record_is_possible(void)
{
	return (healthy);
}

const char *
record_throttle(void)
{
	return (throttle[0] != '\0' ? throttle : NULL);
}

static int
on_throttle(void *arg UNUSED, struct msg *msg)
{
	memcpy(throttle, msg->data, msg->len);
	throttle[msg->len] = '\0';
	return (0);
}

static int
on_health(void *arg UNUSED, struct msg *msg)
{
	if (!(healthy = msg->len == 0))
		flows_review();
	return (0);
}

void
record_resume(void *arg UNUSED)
{
	if (!stalled)
		return;
	stalled = 0;
	origins_resume();
	if (link_peer != NULL)
		peer_release(link_peer);
}

static void
on_drained(void *arg)
{
	uplink_hold(HOLD_FOR_AUDIT, 0);
	record_resume(arg);
}

void
record_init(int sock)
{
	static const struct peer_handler handlers[] = {
		{ EGRESS_HEALTH, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_health },
		{ EGRESS_THROTTLE, BODY_UPTO(sizeof(throttle) - 1), NO_FD,
		    on_throttle },
		{ 0 },
	};
	static const struct peer_ops ops = { "audit", handlers, link_lost,
		on_drained };

	audit = peer_new(sock, &ops, "audit");
	healthy = 1;
}
