/* Bringing sandboxes, their records and their VMs into line at a start. */

#include "base/record.h"
#include "core/db.h"
#include "snapshot/accel.h"
#include "cell/guest.h"
#include "sandbox/build.h"
#include "sandbox/build_cache.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "sandbox/salvage.h"
#include "sandbox/steps.h"
#include "sandbox/volume.h"
#include "ops/ops.h"

#define LEFT_EMULATED \
	"its VM is emulated, which the config forbids; " ACCEL_REMEDY

static void
load(void *arg UNUSED, const char *id, json_t *record, const struct buf *env)
{
	json_t *cell = json_object_get(record, "cell");
	struct sandbox *sb;

	if ((sb = sandbox_import(id, record, env)) == NULL ||
	    (sb->state == SANDBOX_ENDED && !sb->is_writer))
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
	if (sb->state >= SANDBOX_FAILED)
		cell_end(sb->cell, "%s", sb->reason);
}

static void
sync_vm_state(struct sandbox *sb)
{
	struct op *op = op_begin(sb, OP_SYNC, NO_UID, NULL);

	sandbox_claim_gateway(sb, sb->cell);
	if (sb->state == SANDBOX_PAUSED)
		guest_hold(sb->cell, op_done_anyway, op);
	else
		guest_resume(sb->cell, pause_settle, op);
}

/* The crash came between a save's two writes; see pause.c. */
static void
finish_save(struct sandbox *sb)
{
	struct op *op = op_begin(
	    sb, OP_SAVE, NO_UID, "it was being saved when spaced ended");
	struct sandbox next = *sb;

	next.reason = NULL;
	op->details = json_pack(
	    "{sb ss}", "disk", 1, "snapshot", sb->saved->id);
	op_done(op, op_commit(op, &next));
}

static void
recover(struct sandbox *sb)
{
	rewind_recover(sb);
	steps_sweep(sb);
	if (sb->cell != NULL) {
		if (sb->cell->state == CELL_READY)
			sync_vm_state(sb);
	} else if (sb->state == SANDBOX_FAILED)
		salvage_relist(sb);
	else if (sb->state == SANDBOX_SAVED) {
		if (sb->saved == NULL)
			sandbox_fail(
			    sb, "the record of its snapshot is damaged");
	} else if (sb->saved != NULL &&
	    (!sb->saved->is_disk_only || sb->saved->kind == SNAPSHOT_SAVED))
		finish_save(sb);
	else
		sandbox_fail(sb, "its VM ended while spaced was not running");
	sandbox_review(sb);
}

void
recover_sandboxes(void)
{
	struct sandbox *sb;

	volumes_load();
	builds_load();
	build_caches_load();
	sessions_load();
	sessions_review();
	db_read(SANDBOXES, NULL, load, NULL);
	ties_end(&lost_conn);
	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state == SANDBOX_ENDED) {
			volumes_take_back(sb);
			history_drop(sb);
		} else
			recover(sb);
}

static void
on_woken(void *arg, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox;

	if (error != NULL && sb->state == SANDBOX_SAVED) {
		log_warnx("cannot resume sandbox %s: %s", sb->id, error->text);
		sandbox_set_reason(sb, error->text);
	}
	op_done(op, error);
}

/* A rewind or an expiry may have gone first. */
static void
wake_start(struct op *op)
{
	if (op->sandbox->state == SANDBOX_SAVED &&
	    op->sandbox->wake == WAKE_AT_START)
		restore_audited(op, op->sandbox->saved, 0, "", on_woken);
	else
		op_done(op, NULL);
}

void
recover_wake_all(void)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state == SANDBOX_SAVED && sb->wake == WAKE_AT_START)
			op_submit(
			    sb, OP_RESUME, "spaced has started", wake_start);
}

static void
on_saved(void *arg, const struct error *error)
{
	struct sandbox *sb = arg;

	if (error != NULL && sandbox_halt(sb, WAKE_NEVER, LEFT_EMULATED)) {
		log_warnx("cannot save sandbox %s: %s", sb->id, error->text);
		sb->cell->is_unsavable = 1;
	}
}

/* A sandbox that could not be saved stays halted, until it is resumed. */
void
recover_review(struct sandbox *sb)
{
	if (sb->cell == NULL || sb->cell->machine.accel == ACCEL_KVM ||
	    accel_wanted() != ACCEL_KVM || !sandbox_is_quiet(sb) ||
	    this_node.is_stopping ||
	    (sb->state == SANDBOX_PAUSED && sb->cell->is_unsavable))
		return;
	save_submit(sb, OP_AUTOSAVE,
	    sb->state == SANDBOX_RUNNING ? WAKE_AT_START : WAKE_NEVER,
	    LEFT_EMULATED, on_saved);
}
