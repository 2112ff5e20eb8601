#ifndef RESTORE_H
#define RESTORE_H

/* Giving a sandbox a new cell, made from a snapshot. */

#include "sandbox/op.h"

/*
 * With cold, or if the snapshot has no memory, its disk is booted.  Once the
 * new cell has answered, op is committed, and the cell that the sandbox had
 * ends for the reason farewell.  On failure nothing has changed.  fn is given
 * op, later.
 */
void restore(struct op *op, struct snapshot *snapshot, int cold,
    const char *farewell, done_fn *fn);

/* The same, for an operation that is audited with its snapshot and "cold". */
void restore_audited(struct op *op, struct snapshot *snapshot, int cold,
    const char *farewell, done_fn *fn);

/* Load the new cell while op does other work.  pool_unexpect() ends that. */
void restore_expect(struct op *op, struct snapshot *snapshot, int cold);

/* Resume a saved sandbox, as a step of the operation that is running. */
void restore_wake(struct sandbox *sandbox, uid_t uid, const char *reason,
    done_fn *fn, void *arg);

/* The sandbox has ended, so have its restore, if any, fail without delay. */
void restore_cancel(struct sandbox *sandbox, const char *reason);

#endif
