#ifndef RECORD_H
#define RECORD_H

/* Telling audit of each decision. */

#include "base/buf.h"
#include "policy/policy.h"
#include "proto/gateway.h"

#define RECORD_DOWN "the audit log cannot be written"

struct record {
	const char *texts[EGRESS_NTEXTS]; /* any may be NULL */
	uint16_t port;
	const char *target; /* a request's, unmasked, and not for the log */
	int allowed;
	int sends_nothing; /* so, like a denial, it may be merely counted */
	const struct buf *refs; /* of a push, as filter/push.h has them */
};

void record_init(int sock);
void record_trim(void);

/* Whether what is decided now will be logged.  If not, allow nothing. */
int record_is_possible(void);

/* Why this sandbox may begin no request or tunnel for now, or NULL. */
const char *record_throttle(void);

/* Queue a line.  verdict, unless it is NULL, supplies what r leaves out. */
void record(struct record *r, const struct verdict *verdict);
/* Tell the engine of one, after any prefix, with as many refs as fit. */
void record_report(enum uplink_msg type, uint32_t id, const char *prefix,
    const struct record *r);
/* Decisions that are only counted. */
void record_tally(int allowed, uint32_t count);

/*
 * Returns 0 once every line is in audit's socket, and every write in the
 * engine's, where they outlive this process.  After -1, origins and edge are
 * written to again when that has come about.
 */
int record_flush(void);
void record_resume(void *arg); /* the engine's channel has drained */

#endif
