/*
 * Egress decisions.  Unprivileged; an uplink may have fallen to its guest, so
 * it is believed about nothing but its own sandbox, and only at a bounded rate.
 *
 * After each read a channel rests, while more gathers in its socket.  That
 * makes a busy uplink's lines cheap and keeps it from crowding out the others.
 * Nothing is dropped: an uplink that is not read stops serving.
 */

#include <sys/socket.h>

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <string.h>

#include "event.h"
#include "gateway.h"
#include "loop.h"
#include "peer.h"
#include "uplinks.h"
#include "util.h"
#include "writer.h"

#define TURN_BYTES (256 * KIB)
#define REST_MS	   2
#define TALLY_MS   1000
#define HOLD_MS	   100 /* while the writer has no room */

#define TALLY_FORMAT                                                         \
	"\"verdict\":\"%s\",\"port\":0,\"protocol\":null,\"host\":null,"     \
	"\"rule\":null,\"reason\":\"too many lookups or denials to log one " \
	"by "                                                                \
	"one\",\"count\":%u"

struct uplink {
	LIST_ENTRY(uplink) entry;
	struct peer *peer;
	int sock; /* the peer's */
	struct event *turn_over, *rested, *tallied;
	uint32_t tally[2];  /* denied and allowed, with no line yet */
	struct buf members; /* what the engine said, then the latest event */
	size_t subject_len; /* of the former */
	size_t added;	    /* in this turn */
};

static LIST_HEAD(, uplink) uplinks = LIST_HEAD_INITIALIZER(uplinks);
static struct audit_verdicts verdicts;
static void (*finished)(void);

const struct audit_verdicts *
uplinks_verdicts(void)
{
	return (&verdicts);
}

static void
count_verdicts(int allowed, uint32_t count)
{
	*(allowed ? &verdicts.allowed : &verdicts.denied) += count;
}

static void
rest(struct uplink *u)
{
	u->added = 0;
	if (finished != NULL)
		return;
	peer_pause(u->peer);
	loop_add(u->rested, writer_is_crowded() ? HOLD_MS : REST_MS);
}

static void
on_turn_over(int fd UNUSED, short what UNUSED, void *arg)
{
	rest(arg);
}

static void
on_rested(int fd UNUSED, short what UNUSED, void *arg)
{
	struct uplink *u = arg;

	if (writer_is_crowded())
		rest(u);
	else
		peer_resume(u->peer);
}

static void
spend_turn(struct uplink *u, size_t bytes)
{
	if (u->added == 0)
		event_active(u->turn_over, EV_TIMEOUT, 0);
	if ((u->added += bytes) >= TURN_BYTES || writer_is_crowded())
		rest(u);
}

static int
on_event(void *arg, struct msg *msg)
{
	struct uplink *u = arg;
	struct egress_event event;

	u->members.len = u->subject_len;
	if (egress_event_json(&u->members, msg->data, msg->len) == -1)
		return (-1);
	memcpy(&event, msg->data, sizeof(event));
	count_verdicts(event.allowed, 1);
	spend_turn(u, writer_add_members(&u->members));
	return (0);
}

/* A line in our own words.  Frees members. */
static void
add_line(struct uplink *u, char *members)
{
	u->members.len = u->subject_len;
	buf_add(&u->members, members, strlen(members));
	writer_add_members(&u->members);
	free(members);
}

static void
on_tallied(int fd UNUSED, short what UNUSED, void *arg)
{
	struct uplink *u = arg;

	for (int allowed = 0; allowed < 2; allowed++) {
		if (u->tally[allowed] > 0)
			add_line(u,
			    xasprintf(TALLY_FORMAT, allowed ? "allow" : "deny",
				u->tally[allowed]));
		u->tally[allowed] = 0;
	}
}

static int
on_tally(void *arg, struct msg *msg)
{
	struct uplink *u = arg;
	uint32_t count;

	memcpy(&count, msg->data, sizeof(count));
	if (msg->id > 1 || count > UINT32_MAX - u->tally[msg->id])
		return (-1);
	u->tally[msg->id] += count;
	count_verdicts(msg->id, count);
	if (!evtimer_pending(u->tallied, NULL))
		loop_add(u->tallied, TALLY_MS);
	spend_turn(u, msg->len);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	struct uplink *u = arg;

	on_tallied(-1, 0, u);
	if (why != NULL) {
		log_warnx("an uplink was dropped: %s", why);
		add_line(u,
		    xasprintf("\"verdict\":\"deny\",\"reason\":"
			      "\"the uplink was dropped: %s\"",
			why));
	}
	LIST_REMOVE(u, entry);
	loop_free(&u->turn_over);
	loop_free(&u->rested);
	loop_free(&u->tallied);
	peer_free(u->peer);
	buf_free(&u->members);
	free(u);
	if (finished != NULL && LIST_EMPTY(&uplinks))
		finished();
}

static void
report_health(struct uplink *u)
{
	const char *trouble = writer_trouble();

	peer_sendf(
	    u->peer, EGRESS_HEALTH, 0, "%s", trouble != NULL ? trouble : "");
}

void
uplinks_report_health(void)
{
	struct uplink *u;

	LIST_FOREACH(u, &uplinks, entry)
		report_health(u);
}

/* Only these three are taken, so none can collide with an event's own. */
static json_t *
read_subject(const struct msg *msg)
{
	json_t *given, *subject = NULL, *sandbox, *client = NULL, *uid = NULL;

	given = json_loadb(msg->data, msg->len, JSON_REJECT_DUPLICATES, NULL);
	if (json_unpack(given, "{so s?o s?o}", "sandbox", &sandbox, "client",
		&client, "uid", &uid) == 0 &&
	    (json_is_string(sandbox) || json_is_null(sandbox)) &&
	    (client == NULL || json_is_string(client) || json_is_null(client)))
		subject = json_pack("{ss sO sO? sO?}", "event", "egress",
		    "sandbox", sandbox, "client", client, "uid", uid);
	json_decref(given);
	return (subject);
}

int
uplinks_add(struct msg *msg)
{
	static const struct peer_handler handlers[] = {
		{ EGRESS_EVENT,
		    BODY_AFTER(struct egress_event, EGRESS_TEXTS_MAX), NO_FD,
		    on_event },
		{ EGRESS_TALLY, BODY_IS(uint32_t), NO_FD, on_tally },
		{ 0 },
	};
	static const struct peer_ops ops = { "uplink", handlers, on_closed };
	struct uplink *u;
	json_t *subject;

	if ((subject = read_subject(msg)) == NULL)
		return (-1);
	u = xcalloc(1, sizeof(*u));
	line_members(&u->members, subject);
	json_decref(subject);
	buf_add(&u->members, ",", 1);
	u->subject_len = u->members.len;

	u->peer = peer_new(u->sock = msg->fd, &ops, u);
	msg->fd = -1;
	u->turn_over = loop_timer(on_turn_over, u);
	u->rested = loop_timer(on_rested, u);
	u->tallied = loop_timer(on_tallied, u);
	LIST_INSERT_HEAD(&uplinks, u, entry);
	if (writer_trouble() != NULL)
		report_health(u);
	return (0);
}

void
uplinks_finish(void (*done)(void))
{
	struct uplink *u;

	finished = done;
	LIST_FOREACH(u, &uplinks, entry) {
		shutdown(u->sock, SHUT_RDWR);
		peer_resume(u->peer);
	}
	if (LIST_EMPTY(&uplinks))
		done();
}
