#ifndef STEPS_H
#define STEPS_H

/*
 * A sandbox's history, which is a JSON array in its record, oldest first.  Each
 * step is as spacectl(1) shows it, and names a listed snapshot.  An operation
 * adds one by setting op->step, so that op_commit() writes both or neither.
 */

#include "sandbox/sandbox.h"

/* The sandbox's next step.  words are its command, and have been masked. */
json_t *step_new(
    const struct sandbox *sandbox, const char *kind, json_t *words);

/* The step's checkpoint, or NULL if it had none, or that is forgotten. */
struct snapshot *step_checkpoint(const json_t *step);

/* Have the step get the exit status of the command with that token. */
void step_await_status(struct sandbox *sandbox, json_t *step, uint64_t token);

/*
 * Serve a request once its sandbox's steps have their statuses.  One that is on
 * its way looks like that of a command that still runs, so the wait is brief.
 */
void steps_after_statuses(struct request *request, request_fn *fn);

/* The step of that number, or with 0 the last; or NULL. */
json_t *steps_find(const struct sandbox *sandbox, uint64_t number);

/* A new array: the sandbox's steps and that one, less those that are thinned.
 */
json_t *steps_with(const struct sandbox *sandbox, json_t *step);

/* Unlist the snapshots of kind SNAPSHOT_STEP that no step names. */
void steps_sweep(const struct sandbox *sandbox);

json_t *steps_json(const struct sandbox *sandbox);

#endif
