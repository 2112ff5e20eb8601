/* Between running, paused and saved. */

#include "cell/guest.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/quota.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "ops/ops.h"

/* The gateway's CA may have changed while the guest could not be told. */
void
pause_settle(void *arg, struct reply *reply UNUSED)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox;

	if (sb->state == SANDBOX_RUNNING && sb->cell->state == CELL_READY)
		guest_trust(sb->cell);
	op_done(op, NULL);
}

void
pause_run_on(struct op *op, const struct error *error)
{
	struct sandbox *sb = op->sandbox;

	error_keep(&op->error, error);
	if (sb->state == SANDBOX_RUNNING && sb->cell->state == CELL_READY &&
	    (sb->cell->paused || op->kind == OP_PAUSE))
		guest_resume(sb->cell, pause_settle, op);
	else
		op_done(op, NULL);
}

/*
 * A save has two writes.  The first names its snapshot, and once that is synced
 * the save is decided: after a crash, recover.c finishes it.
 */
static void
on_save_synced(void *arg, struct snapshot *snapshot, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox, next = *sb;
	struct cell *cell = sb->cell;

	if (error != NULL) {
		next.saved = NULL;
		if (sb->wake != WAKE_ON_ROOM)
			next.wake = op->wake;
		if (op->expires != 0)
			next.expires = op->expires;
		sandbox_apply(sb, &next);
		sandbox_write(sb);
		pause_run_on(op, error);
		return;
	}
	next.cell = NULL;
	next.reason = op->reason;
	op->details = json_pack("{sb ss}", "disk", 1, "snapshot", snapshot->id);
	op_commit(op, &next);
	sandbox_end_cell(
	    sb, cell, op->reason != NULL ? op->reason : "it was saved to disk");
	history_trim(sb, SNAPSHOT_SAVED, 1);
	pools_review();
	op_done(op, NULL);
}

static int
ends_ttl(const struct op *op)
{
	return (
	    op->kind == OP_SAVE && attrs_count(&op->request->args, A_TTL) > 0);
}

static void
on_captured(void *arg, struct snapshot *snapshot, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox;
	enum sandbox_wake wake = op->wake;

	if (error != NULL) {
		pause_run_on(op, error);
		return;
	}
	snapshot_replace(&sb->saved, snapshot);
	op->wake = sb->wake;
	sb->wake = wake;
	if (ends_ttl(op)) {
		op->expires = sb->expires;
		sb->expires = 0;
	}
	history_keep(sb, snapshot, on_save_synced, op);
}

/* A guest that has not flushed keeps its memory at the end of its ttl. */
static int
is_cold(const struct op *op)
{
	if (op->kind == OP_SAVE)
		return (attrs_number(&op->request->args, A_COLD, 0) != 0);
	return (op->kind == OP_EXPIRE_SAVE &&
	    !guest_is_unflushed(op->sandbox->cell) &&
	    op->sandbox->expiry_action == EXPIRY_SAVE_COLD);
}

void
save_start(struct op *op)
{
	(is_cold(op) ? history_take_disks : history_take)(
	    op->sandbox, SNAPSHOT_SAVED, on_captured, op);
}

void
save_submit(struct sandbox *sb, enum op_kind kind, enum sandbox_wake wake,
    const char *reason, done_fn *fn)
{
	op_then(op_submit(sb, kind, reason, save_start), fn, sb)->wake = wake;
}

static void
on_paused(void *arg, struct reply *reply)
{
	const struct error *error = reply->error;
	struct op *op = arg;
	struct sandbox next = *op->sandbox;

	next.wake = WAKE_NEVER;
	next.reason = NULL;
	op->details = json_object();
	if (error == NULL && (error = op_commit(op, &next)) == NULL)
		op_done(op, NULL);
	else
		pause_run_on(op, error);
}

/* A sandbox that stands still already is only kept from waking by itself. */
static void
pause_start(struct op *op)
{
	struct sandbox *sb = op->sandbox, next = *sb;

	if (op->kind == OP_SAVE && sb->cell != NULL &&
	    quota_lacks_disk() != NULL)
		op_refuse(op, quota_lacks_disk());
	else if (op->kind == OP_SAVE && sb->cell != NULL)
		save_start(op);
	else if (op->kind == OP_SAVE && is_cold(op) && !sb->saved->is_disk_only)
		op_refuse(op,
		    error_new(ERROR_CONFLICT,
			"sandbox %s is saved already, with its memory; resume "
			"--cold boots it without that",
			sandbox_title(sb)));
	else if (sb->state == SANDBOX_RUNNING)
		guest_pause(sb->cell, GUEST_SYNC, on_paused, op);
	else {
		next.wake = WAKE_NEVER;
		if (sb->state == SANDBOX_SAVED)
			next.reason = NULL;
		if (ends_ttl(op))
			next.expires = 0;
		op_promise(op, sandbox_commit(sb, &next));
	}
}

void
pause_request(struct request *r)
{
	int saves = attrs_number(&r->args, A_DISK, 0) ||
	    attrs_number(&r->args, A_COLD, 0);

	op_request(r, saves ? OP_SAVE : OP_PAUSE, pause_start);
}

/* The guest is claimed again, since its name or the CA may have changed. */
static void
on_unpaused(void *arg, struct reply *reply)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox;

	if (reply->error != NULL)
		op_done(op, reply->error);
	else if (sb->cell->is_held)
		op_done(op, sandbox_interruption(sb));
	else
		sandbox_claim_guest(sb, sb->cell, op_done_anyway, op);
}

/* The record comes first, so that no VM runs that is recorded as paused. */
void
unpause_start(struct op *op)
{
	struct sandbox *sb = op->sandbox, next = *sb;
	const struct error *error;

	next.wake = WAKE_NEVER;
	next.reason = NULL;
	op->details = json_object();
	if (sb->state != SANDBOX_PAUSED)
		op_refuse(op, sandbox_wrong_state(sb));
	else if ((error = op_commit(op, &next)) != NULL)
		op_done(op, error);
	else {
		sb->cell->is_held = 0;
		guest_resume(sb->cell, on_unpaused, op);
	}
}

void
resume_start(struct op *op)
{
	int cold = attrs_number(&op->request->args, A_COLD, 0) != 0;
	struct sandbox *sb = op->sandbox;
	const struct error *error = NULL;

	if (this_node.is_clustered && move_to_resume(op))
		return;
	if (sb->state == SANDBOX_SAVED)
		restore_audited(op, sb->saved, cold, "", op_done);
	else if (sb->state == SANDBOX_FAILED)
		restore_audited(op, sb->saved, 1, "", supervisor_restored);
	else if (cold)
		op_done(op,
		    error_new(ERROR_WRONG_STATE,
			"--cold boots a saved sandbox; see spacectl restart"));
	else if (sb->state == SANDBOX_RUNNING ||
	    (error = diskwatch_forbids_running()) != NULL)
		op_done(op, error);
	else {
		/* While space is short the disk may grow a little more. */
		sb->cell->disk_mark = 0;
		sb->disk_allowed = sb->cell->disk_used + DISK_GRACE;
		unpause_start(op);
	}
}
