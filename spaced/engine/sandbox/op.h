#ifndef OP_H
#define OP_H

/*
 * Operations on a sandbox.  Clients' requests and the daemon's timers share one
 * queue, and run one at a time in its order.  A sandbox is never freed while it
 * has any.
 */

#include "sandbox/states.h"

struct op;
typedef void op_fn(struct op *op);

/* An operation owns what it points to, but for the sandbox and arg. */
struct op {
	TAILQ_ENTRY(op) entry;
	enum op_kind kind;
	struct sandbox *sandbox;
	op_fn *start;
	struct request *request; /* to answer, or NULL */
	json_t *answer;		 /* on success; by default, the sandbox */
	done_fn *fn; /* optional: runs at its end, even if it never started */
	void *arg;

	/* Its line in the audit log.  It has none while details is NULL. */
	uid_t uid;
	char *reason;
	json_t *details;

	json_t *step; /* that op_commit() adds to the history; or NULL */

	int64_t
	    back_to; /* wall time; its answer has the writes since.  Or 0. */

	struct error *error;	   /* the first */
	struct snapshot *snapshot; /* for its own use */
	size_t awaited;		   /* parts of it that have yet to end */
	enum sandbox_wake wake;	   /* a save's: the new one, and then the old */
	int64_t expires;	   /* and the ttl that it has ended */
	int is_exclusive;	   /* so that even urgent operations wait */
	done_fn *after_cells;
};

/* Queue a request on request->sandbox.  It may start before this returns. */
void op_request(struct request *request, enum op_kind kind, op_fn *start);

/* Queue an operation of the daemon's, to start at a later turn of the loop. */
struct op *op_submit(struct sandbox *sandbox, enum op_kind kind,
    const char *reason, op_fn *start);

/*
 * Make an operation that is running at once, beside any other.  This is for an
 * event that cannot wait, and for a step of the operation whose turn it is.
 */
struct op *op_begin(
    struct sandbox *sandbox, enum op_kind kind, uid_t uid, const char *reason);

/* Set op's fn and arg, and return op. */
struct op *op_then(struct op *op, done_fn *fn, void *arg);

/*
 * Give the sandbox the state that the table has for op, and the members of next
 * (see sandbox_commit()); write its record; and audit op.  After an error
 * nothing has changed, unless op is FORCED and only the write failed.
 */
const struct error *op_commit(struct op *op, struct sandbox *next);

/* For an operation that is audited if it fails too, with "ok" and "error". */
void op_audit_failure(struct op *op, const struct error *error);

/* Each ends op, and answers its request.  The first two serve as callbacks. */
void op_done(void *op, const struct error *error);
void op_done_anyway(void *op, struct reply *ignored);
void op_refuse(struct op *op, const struct error *error); /* before any work */

/* Leave the request to the caller to answer. */
struct request *op_take_request(struct op *op);

/* Put a running operation back at the head of the queue; drop a queued one. */
void op_requeue(struct op *op);
void op_withdraw(struct op *op);

/* Go on with fn once every cell of the sandbox has gone. */
void op_await_cells(struct op *op, done_fn *fn);

/* An operation of that kind that is running; or that is running or queued. */
struct op *op_running(const struct sandbox *sandbox, enum op_kind kind);
struct op *op_find(const struct sandbox *sandbox, enum op_kind kind);

/* op_done(), but a success first waits until it would outlast a power cut. */
void op_promise(struct op *op, const struct error *error);

/* Whether the sandbox has no operation, and no VM that is ending. */
int sandbox_is_quiet(const struct sandbox *sandbox);

/*
 * Hold a durable sandbox's queue up until its record would outlast a power cut.
 * fn is optional, and may run before this returns.
 */
void sandbox_persist(struct sandbox *sandbox, done_fn *fn, void *arg);

/* The sandbox has changed: tell the observer, and look at its queue again. */
void sandbox_review(struct sandbox *sandbox);

#endif
