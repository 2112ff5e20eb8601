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

#include "gateway.h"
#include "loop.h"
#include "peer.h"
#include "uplinks.h"
#include "util.h"
#include "writer.h"

#define TURN_BYTES (256 * KIB)
#define REST_MS	   2
#define HOLD_MS	   100 /* while the writer has no room */

struct uplink {
	LIST_ENTRY(uplink) entry;
	struct peer *peer;
	int sock; /* the peer's */
	struct event *turn_over, *rested;
	struct buf members; /* what the engine said, then the latest event */
	size_t subject_len; /* of the former */
	size_t added;	    /* in this turn */
};

static LIST_HEAD(, uplink) uplinks = LIST_HEAD_INITIALIZER(uplinks);
static void (*finished)(void);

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

static int
on_event(void *arg, struct msg *msg)
{
	struct uplink *u = arg;

	u->members.len = u->subject_len;
	if (egress_event_json(&u->members, msg->data, msg->len) == -1)
		return (-1);
	if (u->added == 0)
		event_active(u->turn_over, EV_TIMEOUT, 0);
	u->added += writer_add_members(&u->members);
	if (u->added >= TURN_BYTES || writer_is_crowded())
		rest(u);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	struct uplink *u = arg;
	char *text;

	if (why != NULL) {
		log_warnx("an uplink was dropped: %s", why);
		text = xasprintf("\"verdict\":\"deny\",\"reason\":"
				 "\"the uplink was dropped: %s\"",
		    why);
		u->members.len = u->subject_len;
		buf_add(&u->members, text, strlen(text));
		writer_add_members(&u->members);
		free(text);
	}
	LIST_REMOVE(u, entry);
	loop_free(&u->turn_over);
	loop_free(&u->rested);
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
