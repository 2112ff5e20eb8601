/* Sandboxes: their names, their states and their ends. */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/ctl.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/accel.h"
#include "cell/gateway.h"
#include "cell/guest.h"
#include "cell/pool.h"
#include "store/courier.h"
#include "store/upload.h"
#include "sandbox/grants.h"
#include "sandbox/history.h"
#include "sandbox/restore.h"
#include "sandbox/salvage.h"
#include "sandbox/sandbox.h"
#include "sandbox/stream.h"
#include "cluster/member.h"
#include "ops/diskwatch.h"
#include "ops/expiry.h"
#include "ops/groups.h"
#include "ops/idle.h"
#include "ops/restart.h"
#include "ops/rewind.h"
#include "ops/shutdown.h"
#include "ops/supervisor.h"

#define ENDED_KEPT 100

struct sandboxes sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);
static struct event *pruning;

const char *const sandbox_state_names[SANDBOX_STATES] = { "starting", "running",
	"paused", "saved", "failed", "ended" };

const char *
sandbox_title(const struct sandbox *sb)
{
	return (sb->name[0] != '\0' ? sb->name : sb->id);
}

static void
on_expiry(int fd UNUSED, short what UNUSED, void *arg)
{
	struct sandbox *sb = arg;

	/* Requests that waited for it came in time, so they go first. */
	if (requests_are_due())
		loop_add(sb->expiry, 0);
	else
		expiry_run(sb);
}

void
sandbox_set_expiry(struct sandbox *sb, int64_t expires)
{
	int64_t now = wall_ms();

	sb->expires = expires;
	event_del(sb->expiry);
	if (expires != 0 && sb->state != SANDBOX_ENDED)
		loop_add(sb->expiry, expires > now ? expires - now : 0);
}

struct sandbox *
sandbox_new(void)
{
	struct sandbox *sb = xcalloc(1, sizeof(*sb));

	TAILQ_INIT(&sb->parked);
	TAILQ_INIT(&sb->destroy_waiters);
	sb->expiry = loop_timer(on_expiry, sb);
	TAILQ_INSERT_TAIL(&sandboxes, sb, entry);
	return (sb);
}

void
sandbox_take_shape(struct sandbox *sb, const struct snapshot *from)
{
	strlcpy(sb->template, from->template, sizeof(sb->template));
	sb->cpus = from->machine.cpus;
	sb->memory = from->machine.memory;
	sb->disk = from->machine.disk;
}

uint64_t
sandbox_memory(const struct sandbox *sb)
{
	uint64_t own = sb->state < SANDBOX_SAVED ? sb->memory : 0;

	return (own > sb->incoming_memory ? own : sb->incoming_memory);
}

static void
sandbox_free(struct sandbox *sb)
{
	if (sb->created != 0) {
		db_delete(CONSOLES, sb->id);
		db_delete(SANDBOXES, sb->id);
	}
	TAILQ_REMOVE(&sandboxes, sb, entry);
	loop_free(&sb->expiry);
	idle_free(sb);
	supervisor_free(sb);
	json_decref(sb->labels);
	json_decref(sb->given);
	json_decref(sb->groups);
	buf_free(&sb->env);
	free(sb->reason);
	free(sb);
}

/* Free those that nobody was told of, and those that ended longest ago. */
static void
prune(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct sandbox *sb, *next, *oldest = NULL;
	size_t kept = 0;

	TAILQ_FOREACH_SAFE(sb, &sandboxes, entry, next) {
		if (sb->state != SANDBOX_ENDED || sb->busy || sb->ncells > 0)
			continue;
		if (sb->created == 0)
			sandbox_free(sb);
		else if (kept++ == 0 || sb->ended < oldest->ended)
			oldest = sb;
	}
	if (kept > ENDED_KEPT)
		sandbox_free(oldest);
	if (kept > ENDED_KEPT + 1)
		loop_add(pruning, 0);
}

static void
prune_soon(void)
{
	if (pruning == NULL)
		pruning = loop_timer(prune, NULL);
	loop_add(pruning, 0);
}

void
sandbox_review(struct sandbox *sb)
{
	accel_review(sb);
	requests_retry(&sb->parked);
	history_review(sb);
	idle_review(sb);
	supervisor_review(sb);
	if (sb->state == SANDBOX_ENDED)
		prune_soon();
}

void
sandbox_begin(struct sandbox *sb)
{
	sb->busy++;
	sb->operations++;
}

void
sandbox_finish(struct sandbox *sb)
{
	sb->busy--;
	sandbox_review(sb);
}

void
sandbox_conclude(struct request *r, const char *verb, const char *error)
{
	struct sandbox *sb = r->sandbox;

	if (error != NULL) {
		sandbox_audit(sb, "fail", r->uid, error,
		    json_pack("{ss}", "operation", verb));
		request_fail(r, "cannot %s sandbox %s: %s", verb,
		    sandbox_title(sb), error);
	} else
		request_reply(r, sandbox_json(sb));
	sandbox_finish(sb);
}

struct sandbox *
sandbox_find(const char *id)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (strcmp(sb->id, id) == 0)
			break;
	return (sb);
}

struct sandbox *
sandbox_by_name(const char *client, const char *name)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state != SANDBOX_ENDED && strcmp(sb->name, name) == 0 &&
		    strcmp(sb->client, client) == 0)
			break;
	return (sb);
}

/* How well sb answers to word: the living before the ended, one's own first. */
static int
rank(const struct sandbox *sb, const struct request *r, const char *word)
{
	int alive = sb->state != SANDBOX_ENDED;

	if (sb->created == 0 || !request_may_see(r, sb->client))
		return (0);
	if (strcmp(sb->name, word) == 0)
		return (1 + 2 * alive + (strcmp(sb->client, r->client) == 0));
	return (strncmp(sb->id, word, strlen(word)) == 0 ? 1 + alive : 0);
}

struct sandbox *
sandbox_named(struct request *r)
{
	const char *word = attrs_string(&r->args, A_SANDBOX);
	struct sandbox *sb, *found = NULL;
	int best = 0, score, clash = 0;

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (word == NULL || (score = rank(sb, r, word)) == 0 ||
		    score < best)
			continue;
		/* Of ended namesakes, the last is meant. */
		clash = score == best &&
		    (sb->state != SANDBOX_ENDED || strcmp(sb->name, word) != 0);
		best = score;
		found = sb;
	}

	/* Another client's sandbox gets the same answer as none at all. */
	if (found == NULL)
		request_fail(r, "no such sandbox: %s; see spacectl list",
		    word != NULL ? word : "");
	else if (clash)
		request_fail(r,
		    "%s is ambiguous: more than one sandbox matches; give the "
		    "whole id",
		    word);
	return (clash ? NULL : found);
}

json_t *
sandbox_json(const struct sandbox *sb)
{
	json_t *value = json_pack(
	    "{ss so ss so ss sO sO ss ss so so so si sI sI sI so so so}", "id",
	    sb->id, "name", json_text(sb->name), "state",
	    sandbox_state_names[sb->state], "reason", json_text(sb->reason),
	    "template", sb->template, "groups", sb->groups, "labels",
	    sb->labels, "node", host.node, "client", sb->client, "created",
	    json_time(sb->created), "expires", json_time(sb->expires), "ended",
	    json_time(sb->ended), "cpus", (int)sb->cpus, "memory",
	    (json_int_t)sb->memory, "disk", (json_int_t)sb->disk, "disk_used",
	    (json_int_t)(sb->cell ? sb->cell->disk_used : 0), "cell",
	    sb->cell ? json_integer(sb->cell->number) : json_null(), "idle",
	    sb->idle ? json_integer(sb->idle) : json_null(), "snapshot",
	    json_text(sb->saved ? sb->saved->id : NULL));

	json_object_set_new(value, "withheld", grants_explain(sb));
	if (restart_is_under_way(sb))
		json_object_update_new(value,
		    json_pack("{ss sn}", "state",
			sandbox_state_names[SANDBOX_STARTING], "ended"));
	if (sb->expiry_action != EXPIRY_DESTROY)
		json_object_set_new(value, "lapse",
		    json_string(expiry_action_names[sb->expiry_action]));
	if (sb->state == SANDBOX_FAILED)
		json_object_set_new(value, "resumable",
		    json_boolean(sb->saved != NULL || sb->dead_cell != NULL));
	if (sb->state == SANDBOX_SAVED && sb->wake != WAKE_NEVER)
		json_object_set_new(value, "wakes", json_true());
	if (member_is_active())
		json_object_set_new(
		    value, "fenced", json_boolean(member_fences(sb)));
	if (store_is_configured())
		upload_report(
		    value, sb->saved ? sb->saved : snapshot_find(sb->head));
	return (value);
}

void
sandbox_fail_request(const struct sandbox *sb, struct request *r)
{
	const char *why = sb->reason != NULL ? sb->reason : "";

	if (sb->state < SANDBOX_FAILED)
		request_fail(r, "sandbox %s is %s%s%s; see spacectl resume",
		    sandbox_title(sb), sandbox_state_names[sb->state],
		    *why ? ": " : "", why);
	else
		request_fail(r, "sandbox %s has %s: %s%s", sandbox_title(sb),
		    sandbox_state_names[sb->state], why,
		    sb->saved ? CTL_BOOT_ADVICE : "");
}

void
sandbox_audit(const struct sandbox *sb, const char *event, uid_t uid,
    const char *reason, json_t *details)
{
	audit_write(event, sb->id, sb->client, uid, reason, details);
}

const char *
sandbox_set_state(
    struct sandbox *sb, enum sandbox_state state, const char *reason)
{
	char *copy = reason ? printable(reason, strlen(reason), 1024) : NULL;

	free(sb->reason);
	sb->reason = copy;
	sb->state = state;
	sb->ended = state >= SANDBOX_FAILED ? wall_ms() : 0;
	return (sandbox_write(sb));
}

static void
fail_with(struct sandbox *sb, const struct cell *cell)
{
	if (restart_is_wanted(sb, cell)) {
		sb->wake = WAKE_AT_START;
		sb->incoming_memory = sb->memory;
	} else {
		sb->wake = WAKE_NEVER;
		log_info("sandbox %s failed: %s", sb->id, cell->reason);
		sandbox_audit(sb, "end", NO_UID, cell->reason, NULL);
		shutdown_note_failure(sb, cell->reason);
	}
	sandbox_set_state(sb, SANDBOX_FAILED, cell->reason);
}

static void
on_cell_ended(void *arg, struct cell *cell)
{
	struct sandbox *sb = arg;

	if ((sb->cell == cell || sb->state == SANDBOX_SAVED) &&
	    sb->created != 0 && cell->console.len > 0)
		db_put(CONSOLES, sb->id, json_object(), &cell->console);
	if (sb->cell != cell)
		return;
	sandbox_drop_cell(sb, cell->reason);
	if (sb->state != SANDBOX_STARTING && sb->state != SANDBOX_ENDED)
		salvage_begin(sb, cell);
	if (sb->state == SANDBOX_RUNNING || sb->state == SANDBOX_PAUSED)
		fail_with(sb, cell);
	sandbox_review(sb);
	pools_review();
}

static void
on_cell_gone(void *arg, struct cell *cell)
{
	struct sandbox *sb = arg;
	struct request *r;

	if (cell->keep_as != 0)
		salvage_finish(sb, cell);
	if (sb->cell == NULL && sb->dead_cell == NULL)
		restart_continue(sb);
	if (--sb->ncells > 0)
		return;
	while ((r = TAILQ_FIRST(&sb->destroy_waiters)) != NULL) {
		TAILQ_REMOVE(&sb->destroy_waiters, r, entry);
		request_reply(r, sandbox_json(sb));
	}
	prune_soon();
}

static void
on_cell_stalled(void *arg, struct cell *cell)
{
	struct sandbox *sb = arg;

	if (sb->cell == cell && sb->state != SANDBOX_STARTING)
		diskwatch_stalled(sb);
	else
		cell_end(cell, "the host's disk is full");
}

static void
on_helper_lost(void *arg, const char *why)
{
	stream_warn_all(arg, why);
}

static const struct cell_owner owner = { NULL, on_cell_ended, on_cell_gone,
	on_cell_stalled, on_helper_lost };

void
sandbox_own_cell(struct sandbox *sb, struct cell *cell)
{
	sb->ncells++;
	cell_give(cell, &owner, sb);
}

void
sandbox_drop_cell(struct sandbox *sb, const char *reason)
{
	stream_end_all(sb, reason);
	if (sb->cell != NULL)
		cell_end(sb->cell, "%s", reason);
	sb->cell = NULL;
}

void
sandbox_claim_gateway(const struct sandbox *sb, struct cell *cell)
{
	gateway_fence(cell, member_fences(sb));
	gateway_claim(cell, sb->id, sb->client, sb->uid);
	gateway_grant(cell, sb->groups, NULL, NULL);
}

void
sandbox_claim_guest(
    const struct sandbox *sb, struct cell *cell, reply_fn *fn, void *arg)
{
	struct buf env = { 0 };

	buf_add(&env, sb->env.data, sb->env.len);
	groups_add_placeholders(&env, sb->groups, &sb->env);
	guest_claim(cell, sb->id, sb->name, &env, 0, fn, arg);
	buf_free(&env);
}

void
sandbox_destroy(struct sandbox *sb, uid_t uid, const char *reason)
{
	char *why;

	if (sb->state == SANDBOX_ENDED)
		return;
	if (sb->created != 0)
		sandbox_audit(sb, "destroy", uid, reason, NULL);
	stream_end_all(sb, reason);
	if (sb->cell != NULL)
		cell_end(sb->cell, "%s", reason);
	restore_cancel(sb, reason);
	rewind_cancel(sb, reason);
	snapshot_replace(&sb->saved, NULL);
	snapshot_replace(&sb->fallback, NULL);
	snapshot_replace(&sb->checkpoint, NULL);
	event_del(sb->expiry);
	sb->tie = NULL;
	buf_free(&sb->env);

	/* A failed sandbox keeps its reason, which says more than this one. */
	why = xstrdup(sb->state == SANDBOX_FAILED && !restart_is_under_way(sb) ?
		sb->reason :
		reason);
	sandbox_set_state(sb, SANDBOX_ENDED, why);
	free(why);
	sandbox_review(sb);
	history_drop(sb);
	pools_review();
}
