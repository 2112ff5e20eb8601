/* Sandboxes' records, and taking up where an earlier run left off. */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/value.h"
#include "sandbox/history.h"
#include "sandbox/salvage.h"
#include "cluster/registry.h"
#include "ops/expiry.h"
#include "ops/pause.h"
#include "ops/rewind.h"
#include "ops/tie.h"

static const char *const wakes[] = { "never", "use", "start", "room" };

/* Stands for the connections of an earlier run, which have all closed. */
static const struct conn lost_conn = { .ids = (uint32_t[]){ NO_UID } };

static const char *
id_of(const struct snapshot *s)
{
	return (s != NULL ? s->id : "");
}

json_t *
sandbox_record(const struct sandbox *sb)
{
	const struct cell *cell = sb->cell != NULL ? sb->cell : sb->dead_cell;
	json_t *record;

	record = json_pack("{ss ss ss ss ss? sI sO sO}", "name", sb->name,
	    "client", sb->client, "template", sb->template, "state",
	    sandbox_state_names[sb->state], "reason", sb->reason, "uid",
	    (json_int_t)sb->uid, "labels", sb->labels, "groups", sb->groups);
	json_object_update_new(record,
	    json_pack("{sI sI sI sI si sI sI}", "created",
		(json_int_t)sb->created, "expires", (json_int_t)sb->expires,
		"ended", (json_int_t)sb->ended, "idle", (json_int_t)sb->idle,
		"cpus", (int)sb->cpus, "memory", (json_int_t)sb->memory, "disk",
		(json_int_t)sb->disk));
	json_object_update_new(record,
	    json_pack("{ss ss ss ss sI ss sb so?}", "lapse",
		expiry_action_names[sb->expiry_action], "head", sb->head,
		"saved", id_of(sb->saved), "wake", wakes[sb->wake], "epoch",
		(json_int_t)sb->epoch, "fallback", id_of(sb->fallback), "tied",
		sb->tie != NULL, "cell",
		cell != NULL ? cell_record(cell) : NULL));
	if (sb->checkpoint != NULL)
		json_object_set_new(
		    record, "rewind", json_string(sb->checkpoint->id));
	if (sb->given != NULL)
		json_object_set(record, "given", sb->given);
	if (sb->tie_is_renewable)
		json_object_set_new(record, "renewable", json_true());
	return (record);
}

const char *
sandbox_write(const struct sandbox *sb)
{
	const char *why;

	registry_mark_dirty(sb->id);
	if (sb->created == 0)
		return (NULL);

	/* Until a salvaged disk has a record, only the old one leads to it. */
	if (sb->saved != NULL && !sb->saved->published &&
	    (why = snapshot_publish(sb->saved)) != NULL)
		return (why);
	return (db_put(SANDBOXES, sb->id, sandbox_record(sb), &sb->env));
}

int
sandbox_is_durable(const struct sandbox *sb)
{
	return ((sb->tie == NULL || sb->tie_is_renewable) &&
	    (sb->cell == NULL || !sb->cell->machine.drops_flushes));
}

struct persisting {
	struct sandbox *sandbox;
	done_fn *fn;
	void *arg;
};

static void
on_persisted(void *arg, const char *error)
{
	struct persisting *p = arg;

	if (p->fn != NULL)
		p->fn(p->arg, error);
	sandbox_finish(p->sandbox);
	free(p);
}

void
sandbox_persist(struct sandbox *sb, done_fn *fn, void *arg)
{
	struct persisting *p = xcalloc(1, sizeof(*p));

	*p = (struct persisting){ sb, fn, arg };
	sandbox_begin(sb);
	if (sandbox_is_durable(sb))
		cells_sync_database(on_persisted, p);
	else
		on_persisted(p, NULL);
}

struct sandbox *
sandbox_import(const char *id, json_t *record, const struct buf *env)
{
	size_t state = index_of(
	    record_text(record, "state"), sandbox_state_names, SANDBOX_STATES);
	size_t wake = index_of(
	    record_text(record, "wake"), wakes, nitems(wakes));
	size_t lapse = index_of(record_text(record, "lapse"),
	    expiry_action_names, nitems(expiry_action_names));
	json_t *labels = json_object_get(record, "labels");
	json_t *groups = json_object_get(record, "groups");
	struct sandbox *sb;

	if (state == SANDBOX_STATES || wake == nitems(wakes) ||
	    !text_is_name(record_text(record, "client")) ||
	    !json_is_object(labels) || !json_is_array(groups)) {
		log_warnx("sandbox %s: its record is damaged", id);
		return (NULL);
	}
	sb = sandbox_new();
	strlcpy(sb->id, id, sizeof(sb->id));
	record_copy(sb->name, sizeof(sb->name), record, "name");
	record_copy(sb->client, sizeof(sb->client), record, "client");
	record_copy(sb->template, sizeof(sb->template), record, "template");
	sb->state = state;
	if (*record_text(record, "reason") != '\0')
		sb->reason = xstrdup(record_text(record, "reason"));
	else if (state >= SANDBOX_FAILED)
		sb->reason = xstrdup("no reason was recorded");
	sb->uid = record_number(record, "uid");
	sb->labels = json_incref(labels);
	sb->groups = json_incref(groups);
	if (json_is_object(json_object_get(record, "given")))
		sb->given = json_incref(json_object_get(record, "given"));
	buf_add(&sb->env, env->data, env->len);
	sb->created = record_number(record, "created");
	sandbox_set_expiry(sb, record_number(record, "expires"));
	sb->ended = record_number(record, "ended");
	sb->idle = record_number(record, "idle");
	sb->expiry_action = lapse < nitems(expiry_action_names) ?
	    lapse :
	    EXPIRY_DESTROY;
	sb->cpus = record_number(record, "cpus");
	sb->memory = record_number(record, "memory");
	sb->disk = record_number(record, "disk");
	record_copy(sb->head, sizeof(sb->head), record, "head");
	snapshot_replace(
	    &sb->saved, snapshot_find(record_text(record, "saved")));
	sb->wake = wake;
	sb->epoch = record_number(record, "epoch");
	snapshot_replace(
	    &sb->fallback, snapshot_find(record_text(record, "fallback")));
	sb->tie = record_flag(record, "tied") ? &lost_conn : NULL;
	sb->tie_is_renewable = record_flag(record, "renewable");
	return (sb);
}

static void
load(void *arg UNUSED, const char *id, json_t *record, const struct buf *env)
{
	json_t *cell = json_object_get(record, "cell");
	struct sandbox *sb;

	if ((sb = sandbox_import(id, record, env)) == NULL ||
	    sb->state == SANDBOX_ENDED)
		return;
	snapshot_replace(
	    &sb->checkpoint, snapshot_find(record_text(record, "rewind")));
	if (sb->saved != NULL || sb->state == SANDBOX_SAVED ||
	    !json_is_object(cell))
		return;
	if ((sb->cell = cell_adopt(cell)) == NULL) {
		salvage_recover(sb, cell);
		return;
	}
	sandbox_own_cell(sb, sb->cell);
	if (sb->state == SANDBOX_FAILED)
		cell_end(sb->cell, "%s", sb->reason);
}

/*
 * A save records its synced snapshot, then changes the state.  After a crash
 * between the two, this finishes the save.
 */
static void
recover(struct sandbox *sb)
{
	const char *why = sb->state == SANDBOX_SAVED ?
	    "the record of its snapshot is damaged" :
	    "its VM ended while spaced was not running";

	if (sb->checkpoint != NULL)
		rewind_recover(sb);
	if (sb->cell != NULL) {
		if (sb->cell->state != CELL_READY)
			return;
		sandbox_claim_gateway(sb, sb->cell);
		sync_vm_state(sb);
	} else if (sb->state == SANDBOX_FAILED)
		salvage_relist(sb);
	else if (sb->saved != NULL && !sb->saved->is_disk_only &&
	    sb->state != SANDBOX_SAVED) {
		sandbox_set_state(sb, SANDBOX_SAVED, NULL);
		sandbox_audit(sb, "pause", NO_UID,
		    "it was being saved when spaced ended",
		    json_pack("{sb ss}", "disk", 1, "snapshot", sb->saved->id));
	} else if (sb->saved == NULL || sb->state != SANDBOX_SAVED) {
		sb->wake = WAKE_NEVER;
		sandbox_set_state(sb, SANDBOX_FAILED, why);
		sandbox_audit(sb, "end", NO_UID, why, NULL);
	}
	sandbox_review(sb);
}

void
sandboxes_load(void)
{
	struct sandbox *sb;

	db_read(SANDBOXES, NULL, load, NULL);
	ties_end(&lost_conn);
	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state == SANDBOX_ENDED)
			history_drop(sb);
		else
			recover(sb);
}
