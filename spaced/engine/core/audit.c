/*
 * Sending events to the audit process, which numbers, dates and chains them.
 * Each event first waits in mask.c's queue to have its secrets hidden.  Reads
 * of the log and the final flush wait in that queue too, to keep their order.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/audit.h"
#include "core/mask.h"
#include "core/value.h"

struct pending_event {
	json_t *basics; /* the members that no client wrote */
	audit_fn *fn;
	void *arg;
};

struct pending_read {
	struct audit_read query;
	int sock;
};

char *audit_error;
json_t *audit_counts;

static struct peer *audit;
static void (*on_finished)(void);
static void (*on_counted)(const struct audit_verdicts *);
static int is_finishing; /* the last event has been masked */

static int
on_health(void *arg UNUSED, struct msg *msg)
{
	free(audit_error);
	audit_error = msg->len == 0 ? NULL :
				      printable(msg->data, msg->len, 256);
	return (0);
}

static int
on_verdicts(void *arg UNUSED, struct msg *msg)
{
	struct audit_verdicts verdicts;

	memcpy(&verdicts, msg->data, sizeof(verdicts));
	if (on_counted == NULL)
		return (-1);
	on_counted(&verdicts);
	return (0);
}

static void
on_drained(void *arg UNUSED)
{
	if (is_finishing)
		on_finished();
}

static const struct peer_handler handlers[] = {
	{ AUDIT_VERDICTS, BODY_IS(struct audit_verdicts), NO_FD, on_verdicts },
	{ AUDIT_HEALTH, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_health },
	{ 0 },
};
static const struct peer_ops ops = { "audit", handlers, NULL, on_drained };

void
audit_init(int channel)
{
	audit = peer_new(channel, &ops, NULL);
	/* Prometheus needs a first sample of 0 to compute a rate. */
	audit_counts = json_pack("{si si si si si si si}", "create", 0,
	    "destroy", 0, "fail", 0, "refuse", 0, "rewind", 0, "rollback", 0,
	    "snapshot", 0);
}

json_t *
audit_subject(const char *sandbox, const char *client, uid_t uid)
{
	return (json_pack("{so so so}", "sandbox", json_text(sandbox), "client",
	    json_text(client), "uid",
	    uid == NO_UID ? json_null() : json_integer(uid)));
}

void
audit_add_uplink(const json_t *subject, int sock)
{
	char text[4 * NAME_SIZE];
	size_t len = json_dumpb(subject, text, sizeof(text), JSON_COMPACT);

	if (len > sizeof(text))
		fatalx("a sandbox's names are too long");
	peer_send(audit, AUDIT_UPLINK, 0, sock, text, len);
}

/* Cut argv to AUDIT_ARGV_MAX in all, and other strings as json_text() does. */
static void
shorten(json_t *details)
{
	json_t *argv = json_object_get(details, "argv"), *item;
	size_t total = 0, i;
	const char *key;
	char *s;

	json_array_foreach(argv, i, item) {
		s = printable(json_string_value(item), json_string_length(item),
		    AUDIT_ARGV_MAX - total);
		total += json_string_length(item) + 3;
		json_string_set(item, s);
		free(s);
		if (total < AUDIT_ARGV_MAX)
			continue;
		while (json_array_remove(argv, i + 1) == 0)
			continue;
		json_object_set(details, "truncated", json_true());
	}
	json_object_foreach(details, key, item)
		if (json_string_length(item) > 0)
			json_object_set_new(
			    details, key, json_text(json_string_value(item)));
}

static void
on_masked(void *arg, json_t *details)
{
	static char text[AUDIT_EVENT_MAX];
	struct pending_event *u = arg;
	json_t *event;
	size_t len;

	shorten(details);
	json_object_set(
	    u->basics, "reason", json_object_get(details, "reason"));
	event = json_copy(u->basics);
	json_object_update_missing(event, details);
	if ((len = json_dumpb(event, text, sizeof(text), JSON_COMPACT)) >
	    sizeof(text)) {
		json_decref(event);
		event = json_incref(u->basics);
		json_object_set(event, "truncated", json_true());
		len = json_dumpb(event, text, sizeof(text), JSON_COMPACT);
	}
	peer_send(audit, AUDIT_EVENT, 0, -1, text, len);
	if (u->fn != NULL)
		u->fn(u->arg, event);
	json_decref(event);
	json_decref(details);
	json_decref(u->basics);
	free(u);
}

void
audit_write_then(const char *event, json_t *subject, json_t *details,
    audit_fn *fn, void *arg)
{
	struct pending_event *u = xcalloc(1, sizeof(*u));

	json_object_set_new(audit_counts, event,
	    json_integer(record_number(audit_counts, event) + 1));
	*u = (struct pending_event){ json_pack("{ss}", "event", event), fn,
		arg };
	json_object_update_new(u->basics, subject);
	json_object_update_missing_new(details, json_pack("{sn}", "reason"));
	mask_json(details, on_masked, u);
}

void
audit_write(const char *event, const char *sandbox, const char *client,
    uid_t uid, const char *reason, json_t *details)
{
	if (details == NULL)
		details = json_object();
	if (reason != NULL && *reason != '\0')
		json_object_set_new(details, "reason", mask_string(reason));
	audit_write_then(
	    event, audit_subject(sandbox, client, uid), details, NULL, NULL);
}

static void
on_readable(void *arg, json_t *masked UNUSED)
{
	struct pending_read *u = arg;

	peer_send(audit, AUDIT_READ, 0, u->sock, &u->query, sizeof(u->query));
	free(u);
}

void
audit_read(const struct audit_read *query, int sock)
{
	struct pending_read *u = xcalloc(1, sizeof(*u));

	*u = (struct pending_read){ *query, sock };
	mask_json(NULL, on_readable, u);
}

void
audit_abandon_masking(void)
{
	mask_abandon();
	peer_flush(audit);
}

void
audit_ask_verdicts(void (*fn)(const struct audit_verdicts *))
{
	on_counted = fn;
	peer_send(audit, AUDIT_COUNT, 0, -1, NULL, 0);
}

static void
on_queue_empty(void *arg UNUSED, json_t *masked UNUSED)
{
	is_finishing = 1;
}

void
audit_finish(void (*done)(void))
{
	on_finished = done;
	mask_json(NULL, on_queue_empty, NULL);
}
