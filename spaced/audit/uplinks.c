/*
 * Egress decisions.  Unprivileged; an uplink may have fallen to its guest, so
 * it is believed about nothing but its own sandbox, and only at a bounded rate.
 *
 * After each read a channel rests, while more gathers in its socket.  That
 * makes a busy uplink's lines cheap and keeps it from crowding out the others.
 * Nothing is dropped: an uplink that is not read stops serving.
 *
 * A sandbox that has spent its share of the disk is throttled: its uplink is
 * told to allow no more, and its refusals are only counted.
 */

#include <sys/socket.h>

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "proto/egress_event.h"
#include "proto/gateway.h"
#include "tally.h"
#include "uplinks.h"
#include "writer.h"

#define TURN_BYTES (256 * KIB)
#define REST_MS	   2
#define REVIEW_MS  1000 /* while it is throttled */
#define HOLD_MS	   100	/* while the writer has no room */

#define THROTTLED                                                      \
	"the audit log's disk is short of room, and this sandbox has " \
	"used its share; free some space there, or rotate the log"

struct uplink {
	LIST_ENTRY(uplink) entry;
	struct peer *peer;
	int sock; /* the peer's */
	struct event *turn_over, *rested, *review;
	json_t *subject; /* what the engine said */
	struct share *share;
	struct tally *tally;
	int is_throttled;
	struct buf members; /* the subject's, then the latest event's */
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

static const char *
sandbox_of(const json_t *subject)
{
	const char *id = record_text_or(subject, "sandbox", NULL);

	return (id != NULL ? id : "-");
}

static void
log_throttle(const struct uplink *u)
{
	json_t *event = json_copy(u->subject);

	json_object_update_new(event,
	    json_pack("{ss ss?}", "event",
		u->is_throttled ? "throttle" : "unthrottle", "reason",
		u->is_throttled ? THROTTLED : NULL));
	writer_add(event);
	if (u->is_throttled)
		log_warnx("sandbox %s has no egress: %s",
		    sandbox_of(u->subject), THROTTLED);
	else
		log_info("sandbox %s has egress again", sandbox_of(u->subject));
}

static void
review(struct uplink *u)
{
	if (u->is_throttled != share_is_spent(u->share)) {
		u->is_throttled = !u->is_throttled;
		verdicts.throttled += u->is_throttled ? 1 : -1;
		peer_sendf(u->peer, EGRESS_THROTTLE, 0, "%s",
		    u->is_throttled ? THROTTLED : "");
		peer_flush(u->peer);
		log_throttle(u);
	}
	if (u->is_throttled && !evtimer_pending(u->review, NULL))
		loop_add(u->review, REVIEW_MS);
}

static void
on_review(int fd UNUSED, short what UNUSED, void *arg)
{
	review(arg);
}

/* An event in our own words.  Frees text. */
static const struct buf *
own_event(struct uplink *u, char *text)
{
	u->members.len = u->subject_len;
	buf_add_text(&u->members, text);
	free(text);
	return (&u->members);
}

/* Decisions of which only the verdict is kept. */
static int
add_count(struct uplink *u, int allowed, uint32_t count)
{
	char *text = xasprintf("\"verdict\":\"%s\",\"port\":0,"
			       "\"protocol\":null,\"host\":null,"
			       "\"rule\":null,\"reason\":\"%s\"",
	    allowed ? "allow" : "deny",
	    u->is_throttled ? THROTTLED :
			      "too many lookups or denials to log one by one");

	return (tally_add(u->tally, own_event(u, text), count));
}

static int
on_event(void *arg, struct msg *msg)
{
	struct uplink *u = arg;
	struct egress_event event;
	size_t len = msg->len;
	int has_left; /* the host, so that its own line matters most */

	u->members.len = u->subject_len;
	if (egress_event_json(&u->members, msg->data, msg->len) == -1)
		return (-1);
	memcpy(&event, msg->data, sizeof(event));
	has_left = event.allowed &&
	    strcmp((const char *)msg->data + sizeof(event), "dns") != 0;

	if (has_left ? share_is_overdrawn(u->share) : u->is_throttled) {
		if (add_count(u, event.allowed, 1) == -1)
			return (-1);
	} else if (has_left || !tally_repeat(u->tally, &u->members))
		share_charge(u->share, len = writer_add_members(&u->members));
	count_verdicts(event.allowed, 1);
	review(u);
	spend_turn(u, len);
	return (0);
}

static int
on_tally(void *arg, struct msg *msg)
{
	struct uplink *u = arg;
	uint32_t count;

	memcpy(&count, msg->data, sizeof(count));
	if (msg->id > 1 || add_count(u, msg->id, count) == -1)
		return (-1);
	count_verdicts(msg->id, count);
	spend_turn(u, msg->len);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	struct uplink *u = arg;

	tally_free(u->tally);
	if (why != NULL) {
		log_warnx("an uplink was dropped: %s", why);
		writer_add_members(own_event(u,
		    xasprintf("\"verdict\":\"deny\",\"reason\":"
			      "\"the uplink was dropped: %s\"",
			why)));
	}
	verdicts.throttled -= u->is_throttled;
	LIST_REMOVE(u, entry);
	loop_free(&u->turn_over);
	loop_free(&u->rested);
	loop_free(&u->review);
	peer_free(u->peer);
	share_release(u->share);
	json_decref(u->subject);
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
		    BODY_AFTER(struct egress_event, EGRESS_BODY_MAX), NO_FD,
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
	u->subject = json_copy(subject);
	u->share = share_hold(sandbox_of(subject));
	u->tally = tally_new(u->share, "count");
	line_members(&u->members, subject);
	json_decref(subject);
	buf_add(&u->members, ",", 1);
	u->subject_len = u->members.len;

	u->peer = peer_new(u->sock = msg->fd, &ops, u);
	msg->fd = -1;
	u->turn_over = loop_timer(on_turn_over, u);
	u->rested = loop_timer(on_rested, u);
	u->review = loop_timer(on_review, u);
	LIST_INSERT_HEAD(&uplinks, u, entry);
	if (writer_trouble() != NULL)
		report_health(u);
	review(u);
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
