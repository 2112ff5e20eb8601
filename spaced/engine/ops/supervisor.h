#ifndef SUPERVISOR_H
#define SUPERVISOR_H

/* A template's "supervise": health checks, checkpoints and rewinds. */

#include "sandbox/sandbox.h"

/*
 * Its user has just chosen its state, by making it or rolling it back, so the
 * checkpoints that it has are of another past.
 */
void supervisor_start_over(struct sandbox *sandbox);

void supervisor_review(struct sandbox *sandbox);
int supervisor_is_checking(const struct sandbox *sandbox);
void supervisor_free(struct sandbox *sandbox);

#endif
