#ifndef LIFECYCLE_H
#define LIFECYCLE_H

/* A sandbox's cells, and the events that do not wait in its queue. */

#include "sandbox/sandbox.h"

/* Make the sandbox a cell's owner, until that has gone. */
void sandbox_own_cell(struct sandbox *sandbox, struct cell *cell);

/* End the sandbox's streams, and the cell that they were to, if not NULL. */
void sandbox_end_cell(
    struct sandbox *sandbox, struct cell *cell, const char *reason);

/* Tell a cell's gateway, or as a call (call.h) its guest, whose it is. */
void sandbox_claim_gateway(const struct sandbox *sandbox, struct cell *cell);
void sandbox_claim_guest(
    const struct sandbox *sandbox, struct cell *cell, reply_fn *fn, void *arg);

/* Pause the sandbox's VM.  Returns 0 if it has none, or that is ending. */
int sandbox_halt(
    struct sandbox *sandbox, enum sandbox_wake wake, const char *reason);

/* Mark a sandbox that has no VM as failed. */
void sandbox_fail(struct sandbox *sandbox, const char *reason);

/*
 * The operation that is running fails with this reason.  An error means only
 * that the end is not recorded yet.
 */
const struct error *sandbox_destroy(
    struct sandbox *sandbox, uid_t uid, const char *reason);

#endif
