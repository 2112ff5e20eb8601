/*
 * Undo, promote, and the rollback of a sandbox with history.  Each is a step:
 * the state that it leaves is checkpointed, and the guest then stands still
 * until it is replaced, so that it does nothing that the checkpoint lacks.
 */

#include <inttypes.h>

#include "cell/capture.h"
#include "cell/pool.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "sandbox/steps.h"
#include "sandbox/volume.h"
#include "sandbox/writes.h"
#include "ops/ops.h"

/* A save's snapshot, or a dead VM's disk, would be trimmed by the next one. */
static void
keep_as_step(struct snapshot *s)
{
	if (s == NULL || s->name[0] != '\0' ||
	    (s->kind != SNAPSHOT_SAVED && s->kind != SNAPSHOT_DISK))
		return;
	s->kind = SNAPSHOT_STEP;
	snapshot_publish(s);
}

static void
on_replaced(void *arg, const struct error *error)
{
	struct op *op = arg;

	if (error == NULL)
		keep_as_step(step_checkpoint(op->step));
	steps_sweep(op->sandbox);
	if (error != NULL) {
		pause_run_on(op, error);
		return;
	}
	if (op->answer != NULL)
		json_object_update_new(op->answer, sandbox_json(op->sandbox));
	supervisor_restored(op, NULL);
}

/* A rollback makes no promise to keep the state, and is the way out. */
static void
on_checkpointed(void *arg, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox;
	int has_nothing = sb->state == SANDBOX_FAILED && sb->cell == NULL &&
	    sb->dead_cell == NULL && sb->saved == NULL;

	pool_unexpect(op->snapshot, op);
	if (sb->state == SANDBOX_ENDED)
		on_replaced(op, sandbox_interruption(sb));
	else if (error == NULL || has_nothing || op->kind == OP_ROLLBACK) {
		json_object_set_new(op->step, "status", json_integer(0));
		restore(op, op->snapshot, record_flag(op->details, "cold"),
		    op->kind == OP_PROMOTION ? "a branch took its place" :
					       "it was rolled back",
		    on_replaced);
	} else if (op->kind == OP_UNDO)
		on_replaced(op,
		    error_new(error->code,
			"its present state cannot be kept: %s; to discard "
			"that, roll it back to snapshot %s",
			error->text, op->snapshot->id));
	else
		on_replaced(op,
		    error_wrap(error, "cannot checkpoint its source, %s",
			sandbox_title(sb)));
}

static json_t *
audit_details(const struct snapshot *s, const struct request *r)
{
	return (json_pack("{ss sb}", "snapshot", s->id, "cold",
	    attrs_number(&r->args, A_COLD, 0) || s->is_disk_only));
}

/* Give op's sandbox the state of op->snapshot.  The step is "EVENT object". */
static void
replace(struct op *op, json_t *object)
{
	const char *event = op_rules[op->kind].event;
	const struct error *error = volumes_forbid(op->sandbox, op->snapshot);

	if (error == NULL) {
		restore_expect(
		    op, op->snapshot, record_flag(op->details, "cold"));
		step_begin(op, event, json_pack("[sO]", event, object),
		    on_checkpointed);
	} else
		op_done(op, error);
	json_decref(object);
}

void
rollback_as_step(struct op *op, struct snapshot *s)
{
	op->snapshot = snapshot_hold(s);
	op->details = audit_details(s, op->request);
	replace(op, json_string(snapshot_title(s)));
}

static const struct error *
cannot_undo(const struct sandbox *sb, uint64_t number, const json_t *step)
{
	if (json_array_size(sb->steps) == 0)
		return (error_new(ERROR_CONFLICT,
		    "sandbox %s has no step to undo%s", sandbox_title(sb),
		    sb->has_history ? "" :
				      ", since it was created without "
				      "--history; see spacectl rollback"));
	if (step == NULL)
		return (error_new(ERROR_NOT_FOUND,
		    "sandbox %s has no step %" PRIu64 "%s; see its history",
		    sandbox_title(sb), number,
		    (int64_t)number < record_number(steps_find(sb, 0), "step") ?
			" any longer" :
			""));
	if (step_checkpoint(step) == NULL)
		return (error_new(ERROR_CONFLICT,
		    "step %" PRId64 " of sandbox %s has no checkpoint; name an "
		    "earlier one from its history",
		    record_number(step, "step"), sandbox_title(sb)));
	return (NULL);
}

void
undo_start(struct op *op)
{
	uint64_t number = attrs_number(&op->request->args, A_STEP, 0);
	json_t *step = steps_find(op->sandbox, number);
	const struct error *error = cannot_undo(op->sandbox, number, step);

	if (error != NULL) {
		op_refuse(op, error);
		return;
	}
	op->snapshot = snapshot_hold(step_checkpoint(step));
	op->details = audit_details(op->snapshot, op->request);
	json_object_set(op->details, "step", json_object_get(step, "step"));
	op->answer = json_pack("{so}", "undone", step = json_copy(step));
	json_object_set_new(step, "writes",
	    writes_of_step(op->sandbox, record_number(step, "step")));
	replace(op, json_sprintf("%" PRId64, record_number(step, "step")));
}

static const struct error *
find_source(const struct sandbox *branch, struct sandbox **source)
{
	*source = sandbox_find(branch->source);
	if (branch->source[0] == '\0')
		return (error_new(ERROR_CONFLICT, "it is not a branch%s",
		    this_node.is_clustered ?
			", or was made on another node than its source" :
			""));
	if (*source == NULL || (*source)->state == SANDBOX_ENDED)
		return (error_new(ERROR_CONFLICT,
		    "its source, %s, has ended%s; go on with the branch itself",
		    branch->source,
		    this_node.is_clustered ? " or is on another node" : ""));
	return (NULL);
}

/* op is the branch's.  A crash before the destroy leaves both sandboxes. */
static void
on_promoted(void *arg, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *source;

	if (error != NULL) {
		pause_run_on(op, error);
		return;
	}
	source = sandbox_find(op->sandbox->source);
	op->answer = sandbox_json(source);
	sandbox_destroy(op->sandbox, op->uid, "it was promoted");
	sandbox_persist(source, op_done, op);
}

static void
promotion_start(struct op *op)
{
	replace(op, json_incref(json_object_get(op->details, "branch")));
}

/*
 * The branch's operation waits for its source's.  A source is older than its
 * branches, so no two wait for each other.
 */
static void
on_branch_taken(void *arg, struct snapshot *s, const struct error *error)
{
	struct op *op = arg, *promotion;
	struct sandbox *source;

	if (error != NULL ||
	    (error = find_source(op->sandbox, &source)) != NULL) {
		pause_run_on(op, error);
		return;
	}
	promotion = op_then(
	    op_submit(source, OP_PROMOTION, NULL, promotion_start), on_promoted,
	    op);
	promotion->uid = op->uid;
	promotion->snapshot = snapshot_hold(s);
	promotion->details = audit_details(s, op->request);
	json_object_set_new(
	    promotion->details, "branch", json_string(op->sandbox->id));
}

void
promote_start(struct op *op)
{
	struct sandbox *sb = op->sandbox, *source;
	const struct error *error;

	if (sb->cell == NULL && sb->saved == NULL)
		op_refuse(op, sandbox_wrong_state(sb));
	else if ((error = find_source(sb, &source)) != NULL ||
	    (sb->cell != NULL && (error = quota_lacks_disk()) != NULL))
		op_done(op, error);
	else if (sb->cell != NULL)
		history_capture(
		    sb, SNAPSHOT_STEP, CAPTURE_LAST, on_branch_taken, op);
	else
		on_branch_taken(op, sb->saved, NULL);
}
