#ifndef ENGINE_AUDIT_H
#define ENGINE_AUDIT_H

/* The engine's side of the audit log. */

#include <sys/types.h>

#include <jansson.h>

#include "proto/audit.h"

#define NO_UID ((uid_t)-1) /* the daemon's own doing */

#define AUDIT_ARGV_MAX 4096 /* bytes of an event's "argv"; the rest is cut */

void audit_init(int channel);

/*
 * Any of the strings may be NULL, as may details, which is used up.  The reason
 * and the details are masked (mask.h), so give a client's text whole.
 */
void audit_write(const char *event, const char *sandbox, const char *client,
    uid_t uid, const char *reason, json_t *details);

/*
 * Likewise, and then call fn with the event as it was logged, perhaps before
 * this returns.  subject, from audit_subject(), is used up too.
 */
typedef void audit_fn(void *arg, json_t *event);
void audit_write_then(const char *event, json_t *subject, json_t *details,
    audit_fn *fn, void *arg);

/* keyd has gone: log the events that wait for it, with their text hidden. */
void audit_abandon_masking(void);

/* Whom a line is about; and have an uplink's lines, from sock, name them. */
json_t *audit_subject(const char *sandbox, const char *client, uid_t uid);
void audit_add_uplink(const json_t *subject, int sock);

/* Have audit answer on sock, which it then owns. */
void audit_read(const struct audit_read *query, int sock);

/* Ask for the counts of the gateway's decisions; fn gets the answer. */
void audit_ask_verdicts(void (*fn)(const struct audit_verdicts *));

/* How many events of each name this engine has written, as an object. */
extern json_t *audit_counts;

/* Why the log cannot be written, or NULL. */
extern char *audit_error;

/* After a last audit_write(): done runs once audit has been sent everything. */
void audit_finish(void (*done)(void));

#endif
