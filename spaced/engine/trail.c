/* Events for the audit process, which numbers, dates and chains them. */

#include <stdlib.h>
#include <string.h>

#include "metrics.h"
#include "peer.h"
#include "trail.h"
#include "util.h"
#include "value.h"

static struct peer *audit;
static char *trouble;
static void (*on_finished)(void);

static int
on_health(void *arg UNUSED, struct msg *msg)
{
	free(trouble);
	trouble = msg->len == 0 ? NULL : printable(msg->data, msg->len, 256);
	return (0);
}

static int
on_verdicts(void *arg UNUSED, struct msg *msg)
{
	struct audit_verdicts verdicts;

	memcpy(&verdicts, msg->data, sizeof(verdicts));
	metrics_answer(&verdicts);
	return (0);
}

static void
on_drained(void *arg UNUSED)
{
	if (on_finished != NULL)
		on_finished();
}

static const struct peer_handler handlers[] = {
	{ AUDIT_VERDICTS, BODY_IS(struct audit_verdicts), NO_FD, on_verdicts },
	{ AUDIT_HEALTH, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_health },
	{ 0 },
};
static const struct peer_ops ops = { "audit", handlers, NULL, on_drained };

void
trail_init(int channel)
{
	audit = peer_new(channel, &ops, NULL);
}

json_t *
trail_subject(const char *sandbox, const char *client, uid_t uid)
{
	return (json_pack("{so so so}", "sandbox", json_text(sandbox), "client",
	    json_text(client), "uid",
	    uid == NO_UID ? json_null() : json_integer(uid)));
}

void
trail_add_uplink(const json_t *subject, int sock)
{
	char text[4 * NAME_SIZE];
	size_t len = json_dumpb(subject, text, sizeof(text), JSON_COMPACT);

	if (len > sizeof(text))
		fatalx("a sandbox's names are too long");
	peer_send(audit, AUDIT_UPLINK, 0, sock, text, len);
}

void
trail_write(const char *event, const char *sandbox, const char *client,
    uid_t uid, const char *reason, json_t *details)
{
	static char line[AUDIT_EVENT_MAX];
	json_t *basics, *whole;
	size_t len;

	metrics_count_event(event);
	basics = json_pack("{ss}", "event", event);
	json_object_update_new(basics, trail_subject(sandbox, client, uid));
	json_object_set_new(basics, "reason", json_text(reason));
	whole = json_copy(basics);
	json_object_update_missing(whole, details);
	if ((len = json_dumpb(whole, line, sizeof(line), JSON_COMPACT)) >
	    sizeof(line)) {
		json_object_set(basics, "truncated", json_true());
		len = json_dumpb(basics, line, sizeof(line), JSON_COMPACT);
	}
	peer_send(audit, AUDIT_EVENT, 0, -1, line, len);
	json_decref(details);
	json_decref(whole);
	json_decref(basics);
}

void
trail_read(const struct audit_read *query, int sock)
{
	peer_send(audit, AUDIT_READ, 0, sock, query, sizeof(*query));
}

void
trail_ask_verdicts(void)
{
	peer_send(audit, AUDIT_COUNT, 0, -1, NULL, 0);
}

const char *
trail_trouble(void)
{
	return (trouble);
}

void
trail_finish(void (*done)(void))
{
	on_finished = done;
}
