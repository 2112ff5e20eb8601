/* The one mechanism behind create, resume, rollback, rewind and branch. */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/monitor.h"
#include "core/hostdisk.h"
#include "core/value.h"
#include "snapshot/folder.h"
#include "store/fetch.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/quota.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "sandbox/volume.h"

struct restoring {
	struct op *op;
	struct sandbox *sandbox;
	struct snapshot *snapshot;
	const char *farewell;
	int cold;
	int retries; /* a standby can die just as it is claimed */
	struct cell *booting;
	struct error *refusal;
	struct event *refusing;
	done_fn *fn;
};

static void
finish(struct restoring *r, const struct error *error)
{
	r->sandbox->restoring = NULL;
	r->sandbox->incoming = NULL;
	r->sandbox->incoming_memory = 0;
	r->fn(r->op, error);
	snapshot_release(r->snapshot);
	loop_free(&r->refusing);
	free(r->refusal);
	free(r);
}

static void on_cell(void *, struct cell *, const struct error *);

/* A new sandbox is committed later, together with the rest of its batch. */
static const struct error *
commit(struct restoring *r)
{
	struct sandbox *sb = r->sandbox, next = *sb;
	struct snapshot *s = r->snapshot;
	const struct error *error;

	/* Adoption needs the snapshot's record, which a salvage may lack. */
	if (!s->published && (error = snapshot_publish(s)) != NULL)
		return (error);
	next.cell = sb->incoming;
	next.wake = WAKE_NEVER;
	next.reason = NULL;
	next.saved = NULL;
	if (r->op->kind == OP_CREATE)
		next.start = s;
	next.volumes = s->attachments;
	sandbox_take_shape(&next, s);
	strlcpy(next.head, snapshot_is_public(s) ? s->id : s->parent,
	    sizeof(next.head));

	return (r->op->kind == OP_CREATE ? sandbox_commit(sb, &next) :
					   op_commit(r->op, &next));
}

static void
on_claimed(void *arg, struct reply *reply)
{
	struct restoring *r = arg;
	struct sandbox *sb = r->sandbox;
	struct cell *old = sb->cell;
	const struct error *error;
	int died, was_saved = sb->saved != NULL;

	if (reply->error != NULL) {
		died = error_is(reply->error, ERROR_HELPER) ||
		    sb->incoming->state != CELL_READY;
		cell_end(sb->incoming, "it could not be claimed");
		sb->incoming = NULL;
		if (died && sb->state != SANDBOX_ENDED && r->retries-- > 0)
			pool_take(r->snapshot, on_cell, r);
		else
			finish(r, reply->error);
		return;
	}
	if ((error = commit(r)) != NULL) {
		cell_end(sb->incoming, "it could not be recorded");
		finish(r, error);
		return;
	}
	if (old != NULL)
		cell_retire(old, sb->cell->calm, r->farewell);
	sandbox_end_cell(sb, old, r->farewell);
	sb->disk_allowed = was_saved ? sb->cell->disk_used + DISK_GRACE : 0;
	/* Commands may run in this cell that did not in the last. */
	sb->uses++;
	if (sb->created != 0)
		sandbox_persist(sb, NULL, NULL);
	finish(r, NULL);
}

static void
on_cell(void *arg, struct cell *cell, const struct error *error)
{
	struct restoring *r = arg;
	struct sandbox *sb = r->sandbox;

	if (cell == NULL) {
		finish(r, error);
		return;
	}
	sandbox_own_cell(sb, sb->incoming = cell);
	sandbox_claim_gateway(sb, cell);

	/* The monitor keeps the order, so the claim need not wait for this. */
	if (cell->paused)
		call_monitor(cell, MONITOR_RESUME, NULL, 0, -1, NULL, NULL);
	cell->paused = 0;
	sandbox_claim_guest(sb, cell, on_claimed, r);
}

static void
on_booted(void *arg, struct cell *cell)
{
	struct restoring *r = arg;

	r->booting = NULL;
	cell_set_owner(cell, NULL, NULL);
	if (cell->state == CELL_READY)
		on_cell(r, cell, NULL);
	else
		on_cell(r, NULL, error_new(ERROR_VM, "%s", cell->reason));
}

static const struct error *
boot(struct restoring *r)
{
	static const struct cell_owner owner = { on_booted, on_booted };

	/* A client's first builder has no disk yet. */
	if ((r->booting = cell_start(r->snapshot,
		 r->snapshot->layer != NULL ? CELL_COLD : CELL_FRESH, 0)) ==
	    NULL)
		return (
		    error_new(ERROR_NO_ROOM, "spaced can start no more VMs"));
	cell_set_owner(r->booting, &owner, r);
	return (NULL);
}

static void
on_refusal(int fd UNUSED, short what UNUSED, void *arg)
{
	struct restoring *r = arg;

	finish(r, r->refusal);
}

static void
refuse(struct restoring *r, const struct error *error)
{
	error_keep(&r->refusal, error);
	r->refusing = loop_timer(on_refusal, r);
	loop_add(r->refusing, 0);
}

/* The pool itself checks that a new standby has room. */
static const struct error *
lacks_space(const struct restoring *r)
{
	const struct snapshot *s = r->snapshot;
	int is_rescue = s->kind == SNAPSHOT_DISK || r->sandbox->cell != NULL;

	if (!r->cold && (is_rescue || pool_standbys(s) > 0))
		return (NULL);
	return (is_rescue ? hostdisk_lacks_rescue(0) : hostdisk_lacks(0));
}

static void
begin(void *arg, struct snapshot *s, const struct error *error)
{
	struct restoring *r = arg;
	struct sandbox *sb = r->sandbox;

	if (sb->state == SANDBOX_ENDED)
		error = sandbox_interruption(sb);
	r->cold |= r->snapshot->is_disk_only;
	r->retries = !r->cold;
	if (error == NULL)
		error = volumes_forbid(sb, s);
	if (error == NULL && s->machine.memory > sandbox_memory(sb))
		error = quota_lacks_memory(
		    s->machine.memory - sandbox_memory(sb));

	/* A snapshot's files may have changed since its standby was made. */
	if (error == NULL && s->kind != SNAPSHOT_TEMPLATE)
		error = folder_inspect(s, r->cold);
	if (error == NULL)
		error = lacks_space(r);
	if (error == NULL && r->cold)
		error = boot(r);
	else if (error == NULL)
		pool_take(s, on_cell, r);
	if (error != NULL) {
		refuse(r, error);
		return;
	}
	sb->incoming_memory = s->machine.memory;
	pools_review();
}

void
restore(struct op *op, struct snapshot *s, int cold, const char *farewell,
    done_fn *fn)
{
	struct restoring *r = op->sandbox->restoring = xcalloc(1, sizeof(*r));

	*r = (struct restoring){ op, op->sandbox, snapshot_hold(s), farewell,
		cold, .fn = fn };
	if (op->kind == OP_ROLLBACK || op->kind == OP_UNDO ||
	    op->kind == OP_REWIND)
		op->back_to = s->created;
	if (s->absent)
		fetch_snapshot(s->id, begin, r);
	else
		begin(r, s, NULL);
}

/* Whatever would need a check or a wait is left to restore(). */
void
restore_expect(struct op *op, struct snapshot *s, int cold)
{
	if (!cold && !s->is_disk_only && !s->absent && pool_standbys(s) == 0 &&
	    s->machine.memory <= sandbox_memory(op->sandbox) &&
	    (s->kind == SNAPSHOT_TEMPLATE || folder_inspect(s, 0) == NULL))
		pool_expect(s, op);
}

void
restore_audited(struct op *op, struct snapshot *s, int cold,
    const char *farewell, done_fn *fn)
{
	op->details = json_pack(
	    "{ss sb}", "snapshot", s->id, "cold", cold || s->is_disk_only);
	restore(op, s, cold, farewell, fn);
}

void
restore_wake(
    struct sandbox *sb, uid_t uid, const char *reason, done_fn *fn, void *arg)
{
	struct op *op = op_then(op_begin(sb, OP_RESUME, uid, reason), fn, arg);

	op->details = json_object();
	restore(op, sb->saved, 0, "", op_done);
}

void
restore_cancel(struct sandbox *sb, const char *reason)
{
	struct restoring *r = sb->restoring;

	if (r == NULL)
		return;
	if (sb->incoming != NULL)
		cell_end(sb->incoming, "%s", reason);
	else if (r->booting != NULL)
		cell_end(r->booting, "%s", reason);
	else if (pool_withdraw(r->snapshot, r))
		refuse(r, error_new(ERROR_WRONG_STATE, "%s", reason));
}
