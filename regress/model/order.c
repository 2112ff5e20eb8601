/*
 * The order of operations.  They start one at a time, in their order of
 * arrival, but for the exceptions that this file names.
 */

#include "core/node.h"
#include "oracle.h"

WRAPPED(op_request);
WRAPPED(op_submit);

/* Taking rights away must not wait for a slow save. */
static int
is_urgent(const struct op *op)
{
	return (op->kind == OP_DESTROY || op->kind == OP_GROUPS);
}

/* Another rewind, a promote, and the daemon's own work that a rewind would
 * undo. */
static int
yields_to_rewind(const struct op *op)
{
	switch (op->kind) {
	case OP_CHECKPOINT:
	case OP_PROMOTE:
	case OP_EXPIRE_SAVE:
	case OP_AUTOSAVE:
	case OP_REBOOT:
	case OP_CHECK:
	case OP_AUTOSNAPSHOT:
		return (op->sandbox->checkpoint != NULL);
	default:
		return (0);
	}
}

/* What must be done for a stop to lose nothing. */
static int
outlasts_stop(const struct op *op)
{
	return (op->kind == OP_REWIND || op->kind == OP_EXPIRE ||
	    op->kind == OP_STOP_SAVE || op->kind == OP_DISMISS);
}

static int
has_vm_going(const struct sandbox *sb)
{
	return (sb->dead_cell != NULL ||
	    (sb->cell != NULL && sb->cell->state >= CELL_ENDING));
}

/* A guest's reboot is over before anything else looks at its sandbox. */
static int
precedes(const struct op *a, const struct op *b)
{
	return (b->kind != OP_REBOOT &&
	    (a->kind == OP_REBOOT || heap_serial(a) < heap_serial(b)));
}

static void
check_start(const struct op *op)
{
	const struct sandbox *sb = op->sandbox;
	const char *name = kind_name(op->kind);
	const struct op *other;
	struct box *b = box_find(sb->id);

	TRACE("%s: %s starts", sb->id, name);
	totals.ops[op->kind]++;
	watch_changes();
	CHECK(!this_node.is_stopping || outlasts_stop(op),
	    "%s starts during a stop", name);
	if (is_urgent(op))
		return;
	if (b != NULL)
		b->saves_ttl = op->kind == OP_SAVE &&
		    attrs_count(&op->request->args, A_TTL) > 0;
	CHECK(!yields_to_rewind(op), "%s starts during a rewind", name);
	CHECK(!has_vm_going(sb), "%s starts while a VM is going", name);
	TAILQ_FOREACH(other, &sb->running, entry)
		CHECK(other == op, "%s starts during %s", name,
		    kind_name(other->kind));
	TAILQ_FOREACH(other, &sb->queue, entry)
		CHECK(!precedes(other, op) || yields_to_rewind(other),
		    "%s overtakes %s", name, kind_name(other->kind));
}

static void
start_request(struct op *op)
{
	struct client *c;

	CHECK(op->request->conn != NULL, "a dropped request starts");
	c = client_numbered(op->request->conn->number);
	check_start(op);
	oracle_started(c, op_target(op->kind, op->sandbox));
	c->start(op);
}

void
__wrap_op_request(struct request *r, enum op_kind kind, op_fn *start)
{
	client_numbered(r->conn->number)->start = start;
	__real_op_request(r, kind, start_request);
}

/* Where the daemon's own operations lead; oracle.c has the clients'. */
static int
is_promised(const struct op *op, enum op_target to)
{
	enum sandbox_state from = op->sandbox->state;

	if (op->kind == OP_SYNC)
		return ((int)to == (int)from);
	if (op->kind == OP_DISMISS)
		return (to == TO_ENDED);
	if (from == SANDBOX_ENDED)
		return (op->kind == OP_REWIND && to == TO_ENDED);
	switch (op->kind) {
	case OP_EXPIRE:
		return (to == TO_ENDED);
	case OP_EXPIRE_SAVE:
		return (to == (from == SANDBOX_FAILED ? TO_FAILED : TO_SAVED));
	case OP_PROMOTION:
		return (to == TO_RUNNING);
	case OP_REBOOT:
		return (from == SANDBOX_FAILED);
	case OP_CHECK:
	case OP_AUTOSNAPSHOT:
		return ((int)to == (int)from);
	default:
		return (1);
	}
}

static void
start_submitted(struct op *op)
{
	CHECK(is_promised(op, op_target(op->kind, op->sandbox)),
	    "the table misleads about %s", kind_name(op->kind));
	check_start(op);
	(*heap_note(op))(op);
}

struct op *
__wrap_op_submit(
    struct sandbox *sb, enum op_kind kind, const char *reason, op_fn *start)
{
	struct op *op = __real_op_submit(sb, kind, reason, start_submitted);

	TRACE("%s: %s is queued", sb->id, kind_name(kind));
	totals.expiries_in_rewind += sb->checkpoint != NULL &&
	    (kind == OP_EXPIRE || kind == OP_EXPIRE_SAVE);
	*heap_note(op) = start;
	return (op);
}

/* At the end of a turn of the loop, all that can start has. */
void
order_check_queue(const struct sandbox *sb)
{
	const struct op *op;

	if (TAILQ_EMPTY(&sb->running) && !has_vm_going(sb))
		TAILQ_FOREACH(op, &sb->queue, entry)
			CHECK(yields_to_rewind(op) && !this_node.is_stopping,
			    "%s waits for nothing", kind_name(op->kind));
}
