#ifndef SALVAGE_H
#define SALVAGE_H

/*
 * Keeping the disk of a sandbox whose VM has ended.  It becomes a snapshot with
 * no memory, which the failed sandbox is saved as.
 */

#include "sandbox/sandbox.h"

/* Whether the sandbox has a use for the disk of a VM that ends now. */
int salvage_is_wanted(const struct sandbox *sandbox);

/* Call these when the sandbox's cell has ended, and when it has gone. */
void salvage_begin(struct sandbox *sandbox, struct cell *cell);
void salvage_finish(struct sandbox *sandbox, struct cell *cell);

/*
 * Just before the sandbox is destroyed: have its VM's disk outlive it.  Returns
 * the snapshot that this will be, or NULL if it has no VM.  The caller names it
 * to have it listed, or else holds it.
 */
struct snapshot *salvage_set_aside(struct sandbox *sandbox);

/* At start: list a failed sandbox's disk, if its record says that it is not. */
void salvage_relist(struct sandbox *sandbox);

/* At start: finish a salvage that a crash cut short, from the cell's record. */
void salvage_recover(struct sandbox *sandbox, json_t *cell);

#endif
