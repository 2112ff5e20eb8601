#ifndef SUPERVISOR_H
#define SUPERVISOR_H

/* A template's "supervise": health checks, checkpoints and rewinds. */

#include "sandbox/op.h"

/*
 * End an operation by which a client has chosen the sandbox's state, such as a
 * create or a rollback.  The checkpoints that it has are then of another past.
 */
void supervisor_restored(void *op, const struct error *error);

void supervisor_review(struct sandbox *sandbox);
int supervisor_is_checking(const struct sandbox *sandbox);
void supervisor_free(struct sandbox *sandbox);

#endif
