/*
 * Rewinds.  One is open while its sandbox's record names the checkpoint, and a
 * sandbox has one at a time, so that none undoes another's work.  Its client
 * ends it, unless a rollback or a destroy has closed it already.
 */

#include <bsd/string.h>
#include <string.h>

#include "cell/capture.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/quota.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "ops/ops.h"

#define REWOUND "it was rewound"

/* Close it, and end op once no crash could rewind the command's work. */
static void
close_rewind(struct op *op, const struct error *error)
{
	struct sandbox *sb = op->sandbox, next = *sb;
	struct op *keep = op_begin(sb, OP_KEEP, op->uid, NULL);

	error_keep(&op->error, error);
	error_keep(&op->error, op_commit(keep, &next));
	op_done(keep, NULL);
	sandbox_persist(sb, op_done, op);
}

/*
 * The checkpoint is the only way back, so it is listed for a later rollback.
 * The sandbox is paused, so that nobody takes its half-done state for sound.
 */
static void
give_up(struct op *op, const struct error *cause)
{
	const struct error *error = error_new(ERROR_FAILED,
	    "it could not be rewound: %s; to try again, roll it back to "
	    "snapshot %s",
	    cause->text, op->snapshot->id);
	struct sandbox *sb = op->sandbox;

	log_warnx("sandbox %s: %s", sb->id, error->text);
	op_audit_failure(op, cause);
	op->snapshot->kind = SNAPSHOT_CHECKPOINT;
	history_list(op->snapshot);
	sb->wake = WAKE_NEVER;
	if (sb->state != SANDBOX_RUNNING ||
	    !sandbox_halt(sb, WAKE_NEVER, error->text))
		sandbox_set_reason(sb, error->text);
	close_rewind(op, error);
}

/* At a stop the record goes on naming the checkpoint, for the next start. */
static void
on_rewound(void *arg, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox;
	struct snapshot *disk = history_latest(sb, SNAPSHOT_DISK, NULL);

	if (error == NULL) {
		/* If the command killed the guest, nobody wants its disk. */
		if (disk != NULL && disk->created >= op->snapshot->created)
			history_unlist(disk);
		sandbox_persist(sb, op_done, op);
	} else if (sb->state == SANDBOX_ENDED || this_node.is_stopping) {
		op_audit_failure(op, error);
		op_done(op, error);
	} else
		give_up(op, error);
}

/* A power cut damages the checkpoint's memory, but not its disk. */
static void
on_recovered(void *arg, const struct error *error)
{
	struct op *op = arg;

	if (error != NULL && op->sandbox->state != SANDBOX_ENDED)
		restore(op, op->snapshot, 1, REWOUND, on_rewound);
	else
		on_rewound(op, error);
}

static const struct error *
closed_early(const struct sandbox *sb)
{
	if (sb != NULL && sb->state == SANDBOX_ENDED)
		return (sandbox_interruption(sb));
	return (error_new(ERROR_WRONG_STATE, "%s",
	    sb == NULL ? "it is no longer on this node" :
			 "it was rolled back meanwhile"));
}

static void
go_back(struct op *op, done_fn *fn)
{
	if (op->sandbox->checkpoint != op->snapshot) {
		op_refuse(op, closed_early(op->sandbox));
		return;
	}
	op->answer = json_pack("{sb}", "rewound", 1);
	op->details = json_pack(
	    "{ss sb sn}", "snapshot", op->snapshot->id, "ok", 1, "error");
	restore(op, op->snapshot, 0, REWOUND, fn);
}

static void
rewind_start(struct op *op)
{
	go_back(op, on_rewound);
}

static void
recover_start(struct op *op)
{
	go_back(op, on_recovered);
}

static struct op *
submit(struct sandbox *sb, const char *reason, op_fn *start)
{
	struct op *op = op_submit(sb, OP_REWIND, reason, start);

	op->uid = start == rewind_start ? sb->rewinder : NO_UID;
	op->snapshot = snapshot_hold(sb->checkpoint);
	return (op);
}

void
rewind_interrupt(struct sandbox *sb, const char *reason)
{
	if (sb->checkpoint != NULL && op_find(sb, OP_REWIND) == NULL)
		submit(sb, reason, rewind_start);
}

void
rewind_recover(struct sandbox *sb)
{
	if (sb->checkpoint != NULL)
		submit(sb, "spaced ended during the command", recover_start);
}

/* End the connection's rewind.  Returns whether that was still open on *sb. */
static int
take_rewind(struct conn *conn, struct sandbox **sb)
{
	*sb = conn->rewind_sandbox[0] != '\0' ?
	    sandbox_find(conn->rewind_sandbox) :
	    NULL;
	conn->rewind_sandbox[0] = '\0';
	return (*sb != NULL && (*sb)->checkpoint != NULL &&
	    strcmp((*sb)->checkpoint->id, conn->rewind_checkpoint) == 0);
}

void
rewind_abandon(struct conn *conn)
{
	struct sandbox *sb;

	if (take_rewind(conn, &sb) && !this_node.is_stopping)
		submit(sb, "its client has gone", rewind_start);
}

void
rewind_end_request(struct request *r)
{
	const char *failure = attrs_string(&r->args, A_TEXT);
	struct sandbox *sb;
	struct op *op;

	if (r->conn->rewind_sandbox[0] == '\0')
		request_failf(
		    r, ERROR_INVALID, "this connection has begun no rewind");
	else if (!take_rewind(r->conn, &sb)) {
		if (failure != NULL)
			request_fail(r, closed_early(sb));
		else
			request_reply(r, json_pack("{sb}", "rewound", 0));
	} else if (failure != NULL)
		submit(sb, failure, rewind_start)->request = r;
	else {
		op = op_begin(sb, OP_KEEP, r->uid, NULL);
		op->request = r;
		op->answer = json_pack("{sb}", "rewound", 0);
		close_rewind(op, NULL);
	}
}

static void
on_recorded(struct op *op, const struct error *error)
{
	struct conn *conn = op->request->conn;
	struct sandbox *sb = op->sandbox;

	if (error == NULL && conn != NULL && !this_node.is_stopping) {
		strlcpy(conn->rewind_sandbox, sb->id, ID_SIZE);
		strlcpy(conn->rewind_checkpoint, sb->checkpoint->id, ID_SIZE);
	} else if (sb->checkpoint != NULL) {
		close_rewind(op, error);
		return;
	}
	op_done(op, error);
}

static void
on_synced(void *arg, struct reply *reply)
{
	on_recorded(arg, reply->error);
}

/* The record names the checkpoint before the command may begin. */
static void
on_taken(void *arg, struct snapshot *checkpoint, const struct error *error)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox, next = *sb;

	next.checkpoint = checkpoint;
	sb->rewinder = op->uid;
	if (error == NULL && (error = sandbox_commit(sb, &next)) == NULL &&
	    sandbox_is_durable(sb))
		capture_commit(sb->cell, on_synced, op);
	else
		on_recorded(op, error);
}

static void
checkpoint_start(struct op *op)
{
	if (quota_lacks_disk() != NULL)
		op_refuse(op, quota_lacks_disk());
	else
		history_take(op->sandbox, SNAPSHOT_TEMPORARY, on_taken, op);
}

void
rewind_begin_request(struct request *r)
{
	if (r->conn->rewind_sandbox[0] != '\0')
		request_failf(r, ERROR_INVALID,
		    "this connection has a rewind to end first");
	else
		op_request(r, OP_CHECKPOINT, checkpoint_start);
}
