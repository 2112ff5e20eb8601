#ifndef REPORTS_H
#define REPORTS_H

/*
 * What one uplink tells the engine.  Each report is an object with the members
 * of an egress event in the audit log, and its texts are printable.
 */

#include <jansson.h>

#include "ipc/peer.h"

struct reports;

struct reports_ops {
	void (*asked)(void *arg, const json_t *ask);
	void (*writes)(void *arg, const json_t *event, int is_again);
};

/* uplink must outlive it. */
struct reports *reports_new(
    struct peer *uplink, const struct reports_ops *ops, void *arg);
void reports_free(struct reports *reports);

/* As a handler of the uplink's messages. */
int reports_take(struct reports *reports, const struct msg *msg);

/*
 * A new array of its latest denials since that monotonic time, oldest first.
 * Here and in the next, reports may be NULL.
 */
json_t *reports_denials(const struct reports *reports, int64_t since);

/*
 * Its requests that wait for approval, by their ids; or NULL.  Each also has
 * "id", "target", "created" and "number", which is the uplink's own.
 */
json_t *reports_asks(const struct reports *reports);

/* Answer one of those.  why says who did, for the audit log and the guest. */
void reports_answer(
    struct reports *reports, const char *id, int is_approved, const char *why);

#endif
