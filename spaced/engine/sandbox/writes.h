#ifndef WRITES_H
#define WRITES_H

/*
 * The requests of a sandbox that may have changed something outside, as its
 * uplink reported them.  No rollback takes one back, so none is ever dropped:
 * when there are too many, some stand for several, with * where those differ.
 */

#include "sandbox/sandbox.h"

/* event is a report (reports.h).  is_again is for a tunnel that goes on. */
void writes_add(struct sandbox *sandbox, const struct cell *cell,
    const json_t *event, int is_again);

/* New arrays, oldest first, as spacectl(1) shows them. */
json_t *writes_since(const struct sandbox *sandbox, int64_t wall_time);
json_t *writes_of_step(const struct sandbox *sandbox, int64_t number);

#endif
