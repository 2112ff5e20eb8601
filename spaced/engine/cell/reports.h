#ifndef REPORTS_H
#define REPORTS_H

/*
 * What a cell's uplink tells the engine.  Each report is an object with the
 * members of an egress event in the audit log, and its texts are printable.
 */

#include "cell/cell.h"

/* The handler of an uplink's messages.  Its arg is the cell. */
int reports_take(void *cell, struct msg *msg);

/* Its uplink has gone. */
void reports_forget(struct cell *cell);

/* A new array of its latest denials since that monotonic time, oldest first. */
json_t *reports_denials(const struct cell *cell, int64_t since);

/*
 * Its requests that wait for approval, by their ids; or NULL.  Each also has
 * "target", "created" and "number", which is the uplink's own.
 */
json_t *reports_asks(const struct cell *cell);

/* Answer one of those.  why says who did, for the audit log and the guest. */
void reports_answer(
    struct cell *cell, const char *id, int is_approved, const char *why);

#endif
