/*
 * Destroying a sandbox.  That waits for nothing, unless the sandbox writes a
 * volume: its guest is then first asked to flush, which takes a turn in the
 * queue.
 */

#include <stdlib.h>

#include "base/util.h"
#include "cell/guest.h"
#include "sandbox/lifecycle.h"
#include "sandbox/record.h"
#include "cluster/registry.h"
#include "ops/ops.h"

#define UNFLUSHED \
	"its guest did not flush, so its volumes may lack its last writes"

/* A writer's volumes are free only once its VM is gone, so the sync is last. */
static void
on_cells_gone(void *op, const struct error *error)
{
	op_promise(op, error);
}

static void
on_unregistered(
    void *op, json_t *answer UNUSED, const struct error *error UNUSED)
{
	op_await_cells(op, on_cells_gone);
}

/*
 * sandbox_destroy() ends the sandbox, as an operation of its own.  This one
 * only holds the answer back until the name, the memory and the disk are free.
 */
static void
destroy_start(struct op *op)
{
	struct sandbox *sb = op->sandbox;
	int is_registered = this_node.is_clustered && node_trouble() == NULL &&
	    sb->state != SANDBOX_ENDED;
	const struct error *error = sandbox_destroy(
	    sb, op->uid, op->reason != NULL ? op->reason : "destroyed");

	if (error != NULL)
		error_keep(&op->error,
		    error_wrap(
			error, "it has ended, but that is not recorded yet"));
	if (is_registered)
		registry_write(sb->id, NULL, on_unregistered, op);
	else
		op_await_cells(op, on_cells_gone);
}

int
destroy_must_flush(const struct sandbox *sb)
{
	return (sb->is_writer && sb->cell != NULL &&
	    (sb->state == SANDBOX_RUNNING || sb->state == SANDBOX_PAUSED));
}

/* A guest that does not answer is destroyed all the same, but not in silence.
 */
static void
on_flushed(void *arg, struct reply *reply)
{
	struct op *op = arg;
	char *reason;

	op->sandbox->is_flushing = 0;
	if (reply->status != 1 && op->sandbox->state != SANDBOX_ENDED &&
	    op->sandbox->checkpoint == NULL) {
		reason = xasprintf("%s, but " UNFLUSHED,
		    op->reason != NULL ? op->reason : "destroyed");
		free(op->reason);
		op->reason = reason;
		error_keep(&op->error,
		    error_new(ERROR_VM, "it has ended, but " UNFLUSHED));
	}
	destroy_start(op);
}

void
dismiss_start(struct op *op)
{
	struct sandbox *sb = op->sandbox;

	if ((sb->is_flushing = destroy_must_flush(sb)))
		guest_flush(sb->cell, on_flushed, op);
	else
		destroy_start(op);
}

void
destroy_request(struct request *r)
{
	if (destroy_must_flush(r->sandbox))
		op_request(r, OP_DISMISS, dismiss_start);
	else
		op_request(r, OP_DESTROY, destroy_start);
}

void
destroy_untied(struct sandbox *sb, uid_t uid, const char *reason)
{
	if (!destroy_must_flush(sb)) {
		sandbox_destroy(sb, uid, reason);
		return;
	}
	sb->tie = &lost_conn;
	op_submit(sb, OP_DISMISS, reason, dismiss_start)->uid = uid;
}
