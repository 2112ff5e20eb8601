#ifndef LIFECYCLE_H
#define LIFECYCLE_H

/* A sandbox's cells, and the events that do not wait in its queue. */

#include "sandbox/sandbox.h"

/* Answer for a cell, until it has gone. */
void sandbox_own_cell(struct sandbox *sandbox, struct cell *cell);

/* End its streams, and the cell that they were to, which may be NULL. */
void sandbox_end_cell(
    struct sandbox *sandbox, struct cell *cell, const char *reason);

/* Tell a cell's gateway, or as a call (call.h) its guest, whose it is. */
void sandbox_claim_gateway(const struct sandbox *sandbox, struct cell *cell);
void sandbox_claim_guest(
    const struct sandbox *sandbox, struct cell *cell, reply_fn *fn, void *arg);

/* Pause its VM, if it has one that is not ending.  Returns whether it has. */
int sandbox_halt(
    struct sandbox *sandbox, enum sandbox_wake wake, const char *reason);

/* It has no VM, and is to get none unasked. */
void sandbox_fail(struct sandbox *sandbox, const char *reason);

/*
 * The operation that is running fails with this reason.  An error means only
 * that the end is not recorded yet.
 */
const struct error *sandbox_destroy(
    struct sandbox *sandbox, uid_t uid, const char *reason);

#endif
