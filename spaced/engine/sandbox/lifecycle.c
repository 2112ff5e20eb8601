/*
 * What happens to a sandbox whatever it is doing: its VM is halted or dies, or
 * it is destroyed.  A cell that ends fails its calls first, which is how the
 * operation that is running finds out.
 */

#include "base/record.h"
#include "base/util.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/node.h"
#include "cell/gateway.h"
#include "cell/guest.h"
#include "cell/pool.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "sandbox/salvage.h"
#include "sandbox/stream.h"
#include "sandbox/volume.h"
#include "sandbox/writes.h"

#define REBOOTS_MAX 5 /* in a row, with no client's command between them */

static void
fail(struct sandbox *sb, enum sandbox_wake wake, const char *reason)
{
	struct op *op = op_begin(sb, OP_FAIL, NO_UID, reason);
	struct sandbox next = *sb;

	if ((next.wake = wake) == WAKE_NEVER) {
		log_info("sandbox %s failed: %s", sb->id, reason);
		op->details = json_object();
	}
	next.reason = op->reason;
	op_done(op, op_commit(op, &next));
}

void
sandbox_fail(struct sandbox *sb, const char *reason)
{
	fail(sb, WAKE_NEVER, reason);
}

/*
 * During an exec --rewind, a reboot is a failure like any other.  Nor does a
 * guest escape a halt by rebooting just before its VM stands still, or while a
 * stop has it flush.
 */
static int
is_to_restart(struct sandbox *sb, const struct cell *cell)
{
	if (op_running(sb, OP_RESTART) != NULL)
		return (1);
	if (!cell->has_rebooted || sb->checkpoint != NULL || cell->is_held ||
	    (this_node.is_stopping && sb->state == SANDBOX_PAUSED))
		return (0);
	if (sb->uses != sb->uses_at_boot)
		sb->reboots = 0;
	return (++sb->reboots <= REBOOTS_MAX);
}

static void
note_death(struct sandbox *sb, const struct cell *cell)
{
	if (is_to_restart(sb, cell)) {
		fail(sb, WAKE_AT_START, cell->reason);
		return;
	}
	sandbox_fail(sb, cell->reason);
	if (this_node.is_stopping) {
		log_warnx("sandbox %s was not saved, so only its disk is kept, "
			  "for spacectl resume to boot: %s",
		    sb->id, cell->reason);
		this_node.unsaved++;
	}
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
	sandbox_end_cell(sb, cell, cell->reason);
	sb->cell = NULL;
	if (salvage_is_wanted(sb))
		salvage_begin(sb, cell);
	if (sb->state == SANDBOX_RUNNING || sb->state == SANDBOX_PAUSED)
		note_death(sb, cell);
	sandbox_review(sb);
	pools_review();
}

static void
on_cell_gone(void *arg, struct cell *cell)
{
	struct sandbox *sb = arg;

	if (cell->keep_as != 0)
		salvage_finish(sb, cell);
	sb->ncells--;
	sandbox_review(sb);
}

static void
on_cell_stalled(void *arg, struct cell *cell)
{
	struct sandbox *sb = arg;

	if (sb->cell == cell && sb->state != SANDBOX_STARTING)
		sandbox_observer->stalled(sb);
	else
		cell_end(cell, "the host's disk is full");
}

static void
on_helper_lost(void *arg, const char *why)
{
	stream_warn_all(arg, why);
}

static void
on_asked(void *arg, const json_t *ask)
{
	char *text = xasprintf("%s %s%s waits for approval, as %s",
	    record_text_or(ask, "method", "a connection to"),
	    record_text(ask, "host"), record_text(ask, "path"),
	    record_text(ask, "id"));

	stream_warn_commands(arg, text);
	free(text);
}

static void
on_write(void *arg, struct cell *cell, const json_t *event, int is_again)
{
	writes_add(arg, cell, event, is_again);
}

void
sandbox_own_cell(struct sandbox *sb, struct cell *cell)
{
	static const struct cell_owner owner = { NULL, on_cell_ended,
		on_cell_gone, on_cell_stalled, on_helper_lost, on_asked,
		on_write };

	sb->ncells++;
	cell_set_owner(cell, &owner, sb);
}

void
sandbox_end_cell(struct sandbox *sb, struct cell *cell, const char *reason)
{
	stream_end_all(sb, reason);
	if (cell != NULL)
		cell_end(cell, "%s", reason);
}

void
sandbox_claim_gateway(const struct sandbox *sb, struct cell *cell)
{
	gateway_fence(cell, sandbox_is_fenced(sb));
	gateway_claim(cell, sb->id, sb->client, sb->uid);
	gateway_grant(cell, sb->groups, sb->network, NULL, NULL);
}

void
sandbox_claim_guest(
    const struct sandbox *sb, struct cell *cell, reply_fn *fn, void *arg)
{
	struct buf env = { 0 };

	buf_add(&env, sb->env.data, sb->env.len);
	gateway_add_placeholders(&env, sb->groups, &sb->env);
	guest_claim(cell, sb->id, sb->name, &env, 0, fn, arg);
	buf_free(&env);
}

int
sandbox_halt(struct sandbox *sb, enum sandbox_wake wake, const char *reason)
{
	struct sandbox next;
	struct op *op;

	if (sb->cell == NULL || sb->cell->state != CELL_READY)
		return (0);
	op = op_begin(sb, OP_HALT, NO_UID, reason);
	op->details = json_object();
	next = *sb;
	next.wake = wake;
	next.reason = op->reason;
	op_commit(op, &next);
	guest_hold(sb->cell, op_done_anyway, op);
	return (1);
}

/*
 * What a writer's volumes are to take, or NULL for what its VM leaves.  A
 * command whose rewind is open has not been kept.
 */
static struct snapshot *
last_state(const struct sandbox *sb)
{
	struct snapshot *head = snapshot_find(sb->head);

	if (sb->checkpoint != NULL)
		return (sb->checkpoint);
	if (sb->saved != NULL || sb->cell != NULL || sb->dead_cell != NULL)
		return (sb->saved);

	/* Its disk was lost, so the best is the last snapshot of its own. */
	return (head != NULL && volumes_forbid(sb, head) == NULL ? head : NULL);
}

const struct error *
sandbox_destroy(struct sandbox *sb, uid_t uid, const char *reason)
{
	const struct error *error;
	struct sandbox next;
	struct op *op;

	if (sb->state == SANDBOX_ENDED)
		return (sb->is_unwritten ? sandbox_write(sb) : NULL);
	op = op_begin(sb, OP_DESTROY, uid, reason);
	if (sb->created != 0)
		op->details = json_object();
	sandbox_end_cell(sb, sb->cell, reason);
	restore_cancel(sb, reason);
	buf_free(&sb->env);
	next = *sb;
	next.saved = sb->is_writer ? last_state(sb) : NULL;
	next.start = next.fallback = NULL;
	next.tie = NULL;
	/* A failed sandbox keeps its reason, which says more than this one. */
	if (sb->state != SANDBOX_FAILED || sandbox_is_restarting(sb))
		next.reason = op->reason;
	error = op_commit(op, &next);
	volumes_take_back(sb);
	history_drop(sb);
	pools_review();
	op_done(op, NULL);
	return (error);
}
