/*
 * Creating, changing, pausing and destroying.  A sandbox can be destroyed in
 * the middle of anything else, whose calls then fail with that reason.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "groups.h"
#include "lifecycle.h"
#include "monitor.h"
#include "pool.h"
#include "quota.h"
#include "settings.h"
#include "template.h"
#include "trail.h"
#include "util.h"
#include "value.h"

#define DRIVE_WAIT (2 * CALL_WAIT + 5000) /* longer than the monitor's own */
#define DISK_GRACE (16 * MIB) /* to clean up with, when over limits.disk */

static struct requests awaiting_template = TAILQ_HEAD_INITIALIZER(
    awaiting_template);

/* An operation on request->sandbox is over. */
static void
conclude(struct request *r, const char *verb, const char *error)
{
	struct sandbox *sb = r->sandbox;

	if (error != NULL)
		request_fail(r, "cannot %s sandbox %s: %s", verb,
		    sandbox_title(sb), error);
	else
		request_reply(r, sandbox_json(sb));
	sandbox_set_idle(sb);
}

/* A copy of labels with the request's applied, or NULL with it answered. */
static json_t *
relabel(json_t *labels, struct request *r, int empty_removes)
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

/* Returns 1 with the request answered. */
static int
name_is_taken(struct request *r, const char *client, const char *name)
{
	const struct sandbox *holder;

	if (name == NULL || (holder = sandbox_holding(client, name)) == NULL ||
	    holder == r->sandbox)
		return (0);
	request_fail(r,
	    "the name %s is taken by sandbox %s; destroy or rename that one",
	    name, holder->id);
	return (1);
}

static void
abandon(struct request *r, const char *why)
{
	struct sandbox *sb = r->sandbox;

	trail_write("refuse", NULL, sb->client, r->uid, why, NULL);
	request_fail(r, "cannot create a sandbox: %s", why);
	sandbox_destroy(sb, NO_UID, "it could not be created");
	sandbox_set_idle(sb);
}

static void
on_claimed(void *arg, struct reply *reply)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;
	uint64_t ttl = attrs_number(&r->args, A_TTL, 0);
	const char *why = reply->error;

	/* Nobody would ever learn its id. */
	if (why == NULL && r->conn == NULL)
		why = "its client has gone";
	if (why == NULL) {
		sb->created = wall_ms();
		sandbox_set_expiry(sb, ttl != 0 ? sb->created + ttl : 0);
		why = sandbox_set_state(sb, SANDBOX_RUNNING, NULL);
	}
	if (why != NULL) {
		sb->created = 0;
		abandon(r, why);
		return;
	}
	sandbox_audit(sb, "create", r->uid, NULL,
	    json_pack("{so ss sO}", "name", json_text(sb->name), "template",
		sb->template, "groups", sb->groups));
	conclude(r, "create", NULL);
}

static void
on_cell(void *arg, struct cell *cell, const char *error)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (cell != NULL && sb->state == SANDBOX_ENDED)
		cell_end(cell, "%s", error = sb->reason);
	if (error != NULL) {
		abandon(r, error);
		return;
	}
	sandbox_take_cell(sb, cell);
	sandbox_claim_gateway(sb, cell);
	sandbox_claim_guest(sb, cell, on_claimed, r);
}

/* The ready template, or NULL with the request answered or parked. */
static const struct template *
choose_template(struct request *r)
{
	const char *name = attrs_string(&r->args, A_TEMPLATE);
	const struct template *t;

	if (name == NULL)
		name = "default";
	if ((t = template_find(name)) == NULL && r->is_admin)
		request_fail(r,
		    "no such template: %s; spacectl status lists them", name);
	else if (t == NULL || !request_may_use(r, name))
		request_refuse(r,
		    "client %s is not granted a template named %s; spacectl "
		    "status lists those that it is",
		    r->client, name);
	else if (t->state == TEMPLATE_FAILED)
		request_fail(r,
		    "template %s failed: %s; once that is mended, run "
		    "spacectl reload",
		    name, t->reason);
	else if (t->state == TEMPLATE_BUILDING)
		TAILQ_INSERT_TAIL(&awaiting_template, r, entry);
	else
		return (t);
	return (NULL);
}

void
lifecycle_templates_settled(void)
{
	requests_retry(&awaiting_template);
}

void
lifecycle_create(struct request *r)
{
	const char *name = attrs_string(&r->args, A_NAME);
	const struct template *t;
	struct sandbox *sb;
	json_t *labels, *groups;

	if (trail_trouble() != NULL) {
		request_fail(
		    r, "the audit log cannot be written: %s", trail_trouble());
		return;
	}
	if ((t = choose_template(r)) == NULL ||
	    name_is_taken(r, r->client, name) ||
	    !quota_admit(r, t->snapshot->machine.memory) ||
	    (labels = relabel(NULL, r, 0)) == NULL)
		return;
	if ((groups = groups_requested(r)) == NULL) {
		json_decref(labels);
		return;
	}

	sb = r->sandbox = sandbox_new(r->client, t->snapshot);
	strlcpy(sb->name, name != NULL ? name : "", sizeof(sb->name));
	json_decref(sb->labels);
	sb->labels = labels;
	sb->groups = groups;
	sb->uid = r->uid;
	env_merge_strings(&sb->env, &config_template(config, t->name)->env);
	env_merge(&sb->env, &r->args);
	if (attrs_number(&r->args, A_TIED, 0)) {
		sb->tie = r->conn;
		r->conn->has_tied = 1;
	}
	sb->busy = 1;
	pool_take(t->snapshot, on_cell, r);
}

/* The change stands even if the guest is in no state to hear of it. */
static void
on_guest_told(void *arg, struct reply *reply UNUSED)
{
	conclude(arg, "change", NULL);
}

void
lifecycle_set(struct request *r)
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
	    (labels = relabel(sb->labels, r, 1)) == NULL)
		return;
	sb->labels = labels;
	if (name != NULL)
		strlcpy(sb->name, name, sizeof(sb->name));
	if (attrs_count(&r->args, A_TTL) > 0)
		sb->expires = ttl != 0 ? wall_ms() + ttl : 0;
	if ((why = sandbox_store(sb)) != NULL) {
		*sb = before;
		json_decref(labels);
		conclude(r, "change", why);
		return;
	}
	json_decref(before.labels);
	sandbox_set_expiry(sb, sb->expires);
	sandbox_audit(sb, "set", r->uid, NULL,
	    json_pack("{so so sO}", "name", json_text(sb->name), "expires",
		json_time(sb->expires), "labels", sb->labels));

	sb->busy = 1;
	if (name != NULL && sb->state == SANDBOX_RUNNING)
		sandbox_claim_guest(sb, sb->cell, on_guest_told, r);
	else
		conclude(r, "change", NULL);
}

static void
on_paused(void *arg, struct reply *reply)
{
	struct request *r = arg;

	if (reply->error == NULL) {
		sandbox_set_state(r->sandbox, SANDBOX_PAUSED, NULL);
		sandbox_audit(r->sandbox, "pause", r->uid, NULL, NULL);
	}
	conclude(r, "pause", reply->error);
}

/* Returns 1 with the request answered, unless the sandbox is in state from. */
static int
nothing_to_do(struct request *r, enum sandbox_state from)
{
	if (r->sandbox->state >= SANDBOX_FAILED)
		sandbox_fail_request(r->sandbox, r);
	else if (r->sandbox->state != from)
		request_reply(r, sandbox_json(r->sandbox));
	else
		return (0);
	return (1);
}

void
lifecycle_pause(struct request *r)
{
	struct sandbox *sb = r->sandbox;

	if (nothing_to_do(r, SANDBOX_RUNNING))
		return;
	sb->busy = 1;
	call_monitor(
	    sb->cell, MONITOR_PAUSE, NULL, 0, DRIVE_WAIT, on_paused, r);
}

static void
on_settled(void *arg, struct reply *reply)
{
	struct sandbox *sb = arg;

	/* A VMM that will not obey must not go on running. */
	if (reply->error != NULL && sb->cell != NULL)
		cell_end(sb->cell, "cannot drive its VMM: %s", reply->error);
	sandbox_set_idle(sb);
}

void
lifecycle_halt(struct sandbox *sb, const char *reason)
{
	sandbox_set_state(sb, SANDBOX_PAUSED, reason);
	sandbox_audit(sb, "pause", NO_UID, reason, NULL);
	lifecycle_adopt(sb);
}

void
lifecycle_adopt(struct sandbox *sb)
{
	sb->busy = 1;
	call_monitor(sb->cell,
	    sb->state == SANDBOX_PAUSED ? MONITOR_PAUSE : MONITOR_RESUME, NULL,
	    0, DRIVE_WAIT, on_settled, sb);
}

static void
on_resumed(void *arg, struct reply *reply)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (reply->error != NULL) {
		conclude(r, "resume", reply->error);
		return;
	}
	sb->disk_allowed = sb->cell->disk_used + DISK_GRACE;
	sandbox_set_state(sb, SANDBOX_RUNNING, NULL);
	sandbox_audit(sb, "resume", r->uid, NULL, NULL);

	/* Its clock stood still, and it may have been renamed meanwhile. */
	sandbox_claim_guest(sb, sb->cell, on_guest_told, r);
}

void
lifecycle_resume(struct request *r)
{
	struct sandbox *sb = r->sandbox;

	if (nothing_to_do(r, SANDBOX_PAUSED))
		return;
	sb->busy = 1;
	call_monitor(
	    sb->cell, MONITOR_RESUME, NULL, 0, DRIVE_WAIT, on_resumed, r);
}

void
lifecycle_destroy(struct request *r)
{
	struct sandbox *sb = r->sandbox;

	sandbox_destroy(sb, r->uid, "destroyed");
	if (sb->ncells > 0)
		TAILQ_INSERT_TAIL(&sb->mourners, r, entry);
	else
		request_reply(r, sandbox_json(sb));
}
