/*
 * Changing and destroying.  A sandbox can be destroyed in the middle of
 * anything else, whose calls then fail with that reason.
 */

#include <bsd/string.h>

#include "base/util.h"
#include "core/value.h"
#include "ops/idle.h"
#include "ops/set.h"

#define LABELS_MAX 64

json_t *
labels_apply(json_t *labels, struct request *r, int empty_removes)
{
	json_t *changed = labels != NULL ? json_copy(labels) : json_object();
	const char *value;
	size_t len;

	ATTR_FOREACH(a, &r->args, A_LABEL) {
		len = strcspn(a.value, "=");
		value = len + 1 < a.len ? (const char *)a.value + len + 1 : "";
		if (*value == '\0' && empty_removes)
			json_object_deln(changed, a.value, len);
		else
			json_object_setn_new(
			    changed, a.value, len, json_string(value));
	}
	if (json_object_size(changed) <= LABELS_MAX)
		return (changed);
	request_fail(r, "a sandbox has %d labels at most", LABELS_MAX);
	json_decref(changed);
	return (NULL);
}

int
name_is_taken(struct request *r, const char *client, const char *name)
{
	const struct sandbox *holder;

	if (name == NULL || (holder = sandbox_by_name(client, name)) == NULL ||
	    holder == r->sandbox)
		return (0);
	request_fail(r,
	    "the name %s is taken by sandbox %s; destroy or rename that one",
	    name, holder->id);
	return (1);
}

/* The change stands even if the guest is in no state to hear of it. */
static void
on_guest_told(void *arg, struct reply *reply UNUSED)
{
	sandbox_conclude(arg, "change", NULL);
}

void
set_request(struct request *r)
{
	struct sandbox *sb = r->sandbox, before = *sb;
	const char *name = attrs_string(&r->args, A_NAME), *why;
	uint64_t ttl = attrs_number(&r->args, A_TTL, 0);
	json_t *labels;

	if (sb->state == SANDBOX_ENDED) {
		sandbox_fail_request(sb, r);
		return;
	}
	if (name_is_taken(r, sb->client, name) ||
	    (labels = labels_apply(sb->labels, r, 1)) == NULL)
		return;
	sb->labels = labels;
	if (name != NULL)
		strlcpy(sb->name, name, sizeof(sb->name));
	if (attrs_count(&r->args, A_TTL) > 0)
		sb->expires = ttl != 0 ? wall_ms() + ttl : 0;
	sb->idle = attrs_number(&r->args, A_IDLE, sb->idle);
	if ((why = sandbox_write(sb)) != NULL) {
		*sb = before;
		json_decref(labels);
		request_fail(
		    r, "cannot change sandbox %s: %s", sandbox_title(sb), why);
		return;
	}
	json_decref(before.labels);
	sandbox_set_expiry(sb, sb->expires);
	sandbox_audit(sb, "set", r->uid, NULL,
	    json_pack("{so so sI sO}", "name", json_text(sb->name), "expires",
		json_time(sb->expires), "idle", (json_int_t)sb->idle, "labels",
		sb->labels));

	sandbox_begin(sb);
	if (sb->idle != before.idle)
		idle_note_use(sb);
	if (name != NULL && sb->state == SANDBOX_RUNNING)
		sandbox_claim_guest(sb, sb->cell, on_guest_told, r);
	else
		sandbox_conclude(r, "change", NULL);
}

void
destroy_request(struct request *r)
{
	struct sandbox *sb = r->sandbox;

	sandbox_destroy(sb, r->uid, "destroyed");
	if (sb->ncells > 0)
		TAILQ_INSERT_TAIL(&sb->destroy_waiters, r, entry);
	else
		request_reply(r, sandbox_json(sb));
}
