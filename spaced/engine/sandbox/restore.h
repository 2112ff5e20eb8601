#ifndef RESTORE_H
#define RESTORE_H

#include "sandbox/sandbox.h"

/*
 * Make a cell from a snapshot, and give it to a busy sandbox, which is then
 * running.  With cold, or if the snapshot has no memory, its disk is booted.
 * The cell that the sandbox had ends, for the reason farewell, once the new one
 * has answered and is recorded: on failure nothing has changed.
 */
void restore(struct sandbox *sandbox, struct snapshot *snapshot, int cold,
    const char *farewell, done_fn *fn, void *arg);

/* Its sandbox has ended, so any restore of it is to fail without delay. */
void restore_cancel(struct sandbox *sandbox, const char *reason);

#endif
