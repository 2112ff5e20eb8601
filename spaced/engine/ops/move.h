#ifndef MOVE_H
#define MOVE_H

/* Giving a sandbox to another node. */

#include "sandbox/op.h"

/* node is where the sandbox now is, unless there is an error. */
typedef void moved_fn(struct request *request, const char *id, const char *node,
    const struct error *error);

/*
 * Move op's sandbox for that request, to node or with NULL to any.  Then run
 * fn, perhaps at once, and end op.
 */
void move(
    struct op *op, struct request *request, const char *node, moved_fn *fn);

/* Returns whether it has taken an OP_RESUME on, which is to happen elsewhere.
 */
int move_to_resume(struct op *op);

/* These are about the listed snapshots of that sandbox, or with NULL of all. */
struct snapshot *move_first_pending(const char *id);
void move_check_snapshots(const char *id, void (*check)(struct snapshot *));

#endif
