/*
 * The queue of operations.  Only this file decides what starts, and sets a
 * sandbox's state.  It audits each operation and answers its request, unless
 * the operation has taken a request that outlasts it, such as a stream's.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/audit.h"
#include "core/node.h"
#include "core/value.h"
#include "core/vmmd.h"
#include "sandbox/op.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "sandbox/steps.h"
#include "sandbox/writes.h"

static int
has_flag(const struct op *op, int flag)
{
	return ((op_rules[op->kind].flags & flag) != 0);
}

static struct op *
op_new(struct sandbox *sb, enum op_kind kind, uid_t uid, const char *reason)
{
	struct op *op = xcalloc(1, sizeof(*op));

	*op = (struct op){ .kind = kind, sb, .uid = uid };
	op->reason = reason != NULL ? xstrdup(reason) : NULL;
	return (op);
}

static struct op *
first_of(const struct ops *list, enum op_kind kind)
{
	struct op *op;

	TAILQ_FOREACH(op, list, entry)
		if (op->kind == kind)
			break;
	return (op);
}

struct op *
op_running(const struct sandbox *sb, enum op_kind kind)
{
	return (first_of(&sb->running, kind));
}

struct op *
op_find(const struct sandbox *sb, enum op_kind kind)
{
	struct op *op = op_running(sb, kind);

	return (op != NULL ? op : first_of(&sb->queue, kind));
}

/* While a VM ends, it is not yet known what will be left of its sandbox. */
static int
is_occupied(const struct sandbox *sb)
{
	return (!TAILQ_EMPTY(&sb->running) || sb->dead_cell != NULL ||
	    (sb->cell != NULL && sb->cell->state >= CELL_ENDING));
}

int
sandbox_is_quiet(const struct sandbox *sb)
{
	return (!is_occupied(sb) && TAILQ_EMPTY(&sb->queue));
}

static int
may_start(const struct op *op)
{
	const struct sandbox *sb = op->sandbox;
	const struct op *other;

	if (has_flag(op, URGENT)) {
		TAILQ_FOREACH(other, &sb->running, entry)
			if (other->is_exclusive)
				return (0);
		return (1);
	}
	/* An operation that will be refused need not wait for a rewind. */
	return (!is_occupied(sb) &&
	    (!has_flag(op, WAITS) || sb->checkpoint == NULL ||
		this_node.is_stopping || op_target(op->kind, sb) == TO_REFUSE));
}

/* Whether a request would be dispatched to the same sandbox if it came now. */
static int
is_current(const struct request *r)
{
	return (r->conn != NULL && !this_node.is_stopping &&
	    r->sandbox->created != 0 && conn_may_act_as(r->conn, r->client));
}

static void
on_woken(void *arg, const struct error *error)
{
	struct op *op = arg;

	if (error == NULL)
		op_requeue(op);
	else {
		op->kind = OP_RESUME;
		op_done(op, error);
	}
}

static void
mark_running(struct op *op)
{
	TAILQ_REMOVE(&op->sandbox->queue, op, entry);
	TAILQ_INSERT_TAIL(&op->sandbox->running, op, entry);
	if (op->request != NULL)
		op->request->queued = NULL;
}

/* The dispatcher answers a request that is out of date, or sends it on. */
static void
start(struct op *op)
{
	struct sandbox *sb = op->sandbox;
	enum op_target to = op_target(op->kind, sb);

	mark_running(op);
	if (!has_flag(op, OWED) && op->request != NULL &&
	    !is_current(op->request)) {
		request_retry(op_take_request(op));
		op_done(op, NULL);
	} else if (!has_flag(op, OWED) && this_node.is_stopping)
		op_refuse(
		    op, error_new(ERROR_UNAVAILABLE, "spaced is stopping"));
	else if (to == TO_REFUSE)
		op_refuse(op, sandbox_wrong_state(sb));
	else if (to == TO_WAKE_FIRST)
		restore_audited(op_then(op_begin(sb, OP_RESUME, op->uid,
					    "it is used again"),
				    on_woken, op),
		    sb->saved, 0, "", op_done);
	else
		op->start(op);
}

/* Take the next step that can be taken.  Returns whether there was one. */
static int
step(struct sandbox *sb)
{
	struct op *op;
	done_fn *fn;

	TAILQ_FOREACH(op, &sb->running, entry)
		if ((fn = op->after_cells) != NULL && sb->ncells == 0) {
			op->after_cells = NULL;
			fn(op, NULL);
			return (1);
		}
	TAILQ_FOREACH(op, &sb->queue, entry)
		/* NOLINTNEXTLINE(*.Malloc): it cannot follow TAILQ_REMOVE. */
		if (may_start(op)) {
			start(op);
			return (1);
		}
	return (0);
}

static void
advance(int fd UNUSED, short what UNUSED, void *sb)
{
	while (step(sb))
		continue;
}

static void
advance_soon(struct sandbox *sb)
{
	if (sb->advance == NULL)
		sb->advance = loop_timer(advance, sb);
	event_active(sb->advance, EV_TIMEOUT, 0);
}

void
sandbox_review(struct sandbox *sb)
{
	sandbox_observer->changed(sb);
	if (!TAILQ_EMPTY(&sb->running) || !TAILQ_EMPTY(&sb->queue))
		advance_soon(sb);
	if (sb->state == SANDBOX_ENDED)
		sandboxes_prune();
}

struct op *
op_submit(struct sandbox *sb, enum op_kind kind, const char *reason, op_fn *fn)
{
	struct op *op = op_new(sb, kind, NO_UID, reason);

	op->start = fn;
	if (has_flag(op, FIRST))
		TAILQ_INSERT_HEAD(&sb->queue, op, entry);
	else
		TAILQ_INSERT_TAIL(&sb->queue, op, entry);
	advance_soon(sb);
	return (op);
}

void
op_request(struct request *r, enum op_kind kind, op_fn *fn)
{
	struct op *op = r->queued = op_submit(r->sandbox, kind, NULL, fn);

	op->request = r;
	op->uid = r->uid;
	advance(-1, 0, op->sandbox);
}

struct op *
op_begin(struct sandbox *sb, enum op_kind kind, uid_t uid, const char *reason)
{
	struct op *op = op_new(sb, kind, uid, reason);

	TAILQ_INSERT_TAIL(&sb->running, op, entry);
	return (op);
}

struct op *
op_then(struct op *op, done_fn *fn, void *arg)
{
	op->fn = fn;
	op->arg = arg;
	return (op);
}

void
op_requeue(struct op *op)
{
	TAILQ_REMOVE(&op->sandbox->running, op, entry);
	TAILQ_INSERT_HEAD(&op->sandbox->queue, op, entry);
	op->request->queued = op;
	advance_soon(op->sandbox);
}

void
op_withdraw(struct op *op)
{
	mark_running(op);
	op_refuse(op, error_new(ERROR_FAILED, "its client has gone"));
}

void
op_await_cells(struct op *op, done_fn *fn)
{
	op->after_cells = fn;
	advance_soon(op->sandbox);
}

struct request *
op_take_request(struct op *op)
{
	struct request *r = op->request;

	op->request = NULL;
	return (r);
}

static void
audit(struct op *op)
{
	if (op->details == NULL)
		return;
	sandbox_audit(op->sandbox, op_rules[op->kind].event, op->uid,
	    op->reason, op->details);
	op->details = NULL;
}

void
op_audit_failure(struct op *op, const struct error *error)
{
	json_object_update_new(op->details,
	    json_pack("{sb so}", "ok", 0, "error", json_error(error)));
	audit(op);
}

const struct error *
op_commit(struct op *op, struct sandbox *next)
{
	struct sandbox *sb = op->sandbox;
	enum op_target to = op_target(op->kind, sb);
	const struct error *error;
	json_t *steps = NULL;
	char *shown = NULL;

	if (to == TO_REFUSE || to == TO_WAKE_FIRST)
		return (sandbox_interruption(sb));
	if ((next->state = (enum sandbox_state)to) != sb->state)
		next->ended = next->state >= SANDBOX_FAILED ? wall_ms() : 0;
	if (next->reason != NULL && next->reason != sb->reason)
		next->reason = shown = printable(
		    next->reason, strlen(next->reason), REASON_MAX);
	if (has_flag(op, CLOSES))
		next->checkpoint = NULL;
	if (op->step != NULL)
		next->steps = steps = steps_with(sb, op->step);
	if (has_flag(op, FORCED)) {
		sandbox_apply(sb, next);
		error = sandbox_write(sb);
	} else
		error = sandbox_commit(sb, next);
	free(shown);
	json_decref(steps);
	if (error != NULL && !has_flag(op, FORCED))
		return (error);
	audit(op);
	sandbox_review(sb);
	return (error);
}

static json_t *
result(const struct op *op)
{
	json_t *value = op->answer != NULL ? json_incref(op->answer) :
					     sandbox_json(op->sandbox);

	if (op->back_to != 0)
		json_object_set_new(
		    value, "writes", writes_since(op->sandbox, op->back_to));
	return (value);
}

static void
answer(struct op *op, struct request *r)
{
	const char *verb = op_rules[op->kind].verb;
	struct sandbox *sb = op->sandbox;

	if (op->error == NULL)
		request_reply(r, result(op));
	else if (verb == NULL)
		request_fail(r, op->error);
	else {
		sandbox_audit(sb, "fail", op->uid, op->error->text,
		    json_pack("{ss}", "operation", verb));
		request_fail(r,
		    error_wrap(op->error, "cannot %s sandbox %s", verb,
			sandbox_title(sb)));
	}
}

void
op_done(void *arg, const struct error *error)
{
	struct op *op = arg;

	error_keep(&op->error, error);
	if (op->error == NULL)
		audit(op);
	if (op->request != NULL)
		answer(op, op->request);
	TAILQ_REMOVE(&op->sandbox->running, op, entry);
	if (op->fn != NULL)
		op->fn(op->arg, op->error);
	sandbox_review(op->sandbox);
	snapshot_release(op->snapshot);
	json_decref(op->answer);
	json_decref(op->step);
	json_decref(op->details);
	free(op->reason);
	free(op->error);
	free(op);
}

void
op_done_anyway(void *op, struct reply *ignored UNUSED)
{
	op_done(op, NULL);
}

static void
on_promised(void *op, const struct error *error)
{
	op_done(op,
	    error == NULL ?
		NULL :
		error_wrap(error, "it is done, but a power cut may undo it"));
}

void
op_promise(struct op *op, const struct error *error)
{
	if (error == NULL)
		vmmd_sync_database(on_promised, op);
	else
		op_done(op, error);
}

void
op_refuse(struct op *op, const struct error *error)
{
	if (op->request != NULL)
		request_fail(op_take_request(op), error);
	op_done(op, error);
}

void
sandbox_persist(struct sandbox *sb, done_fn *fn, void *arg)
{
	if (sandbox_is_durable(sb))
		vmmd_sync_database(op_done,
		    op_then(op_begin(sb, OP_SYNC, NO_UID, NULL), fn, arg));
	else if (fn != NULL)
		fn(arg, NULL);
}
