/* The request to destroy a sandbox, which waits for what is left of it. */

#include "sandbox/lifecycle.h"
#include "cluster/registry.h"
#include "ops/ops.h"

static void
on_unregistered(
    void *op, json_t *answer UNUSED, const struct error *error UNUSED)
{
	op_await_cells(op, op_done);
}

/*
 * sandbox_destroy() ends the sandbox, as an operation of its own.  This one
 * only holds the answer back until the name, the memory and the disk are free.
 */
void
destroy_start(struct op *op)
{
	struct sandbox *sb = op->sandbox;
	int is_registered = this_node.is_clustered && node_trouble() == NULL &&
	    sb->state != SANDBOX_ENDED;
	const struct error *error = sandbox_destroy(sb, op->uid, "destroyed");

	if (error != NULL)
		error_keep(&op->error,
		    error_wrap(
			error, "it has ended, but that is not recorded yet"));
	if (is_registered)
		registry_write(sb->id, NULL, on_unregistered, op);
	else
		op_await_cells(op, op_done);
}
