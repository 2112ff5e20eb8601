#ifndef ENGINE_AUDIT_H
#define ENGINE_AUDIT_H

/* The engine's side of the audit log. */

#include <sys/types.h>

#include <jansson.h>

#include "proto/audit.h"

#define NO_UID ((uid_t)-1) /* for what the daemon does by itself */

#define AUDIT_ARGV_MAX 4096 /* bytes of an event's "argv"; the rest is cut */

void audit_init(int channel);

/*
 * Log an event.  The strings and details may be NULL, and details is freed.
 * The reason and details are masked (mask.h), so pass a client's text uncut.
 */
void audit_write(const char *event, const char *sandbox, const char *client,
    uid_t uid, const char *reason, json_t *details);

/*
 * As audit_write(), and then call fn with the event as it was logged, perhaps
 * before this returns.  subject, from audit_subject(), is freed too.
 */
typedef void audit_fn(void *arg, json_t *event);
void audit_write_then(const char *event, json_t *subject, json_t *details,
    audit_fn *fn, void *arg);

/* keyd has gone: log the events that wait for it, with their text hidden. */
void audit_abandon_masking(void);

/* A subject says whom an event is about.  An uplink's events come on sock. */
json_t *audit_subject(const char *sandbox, const char *client, uid_t uid);
void audit_add_uplink(const json_t *subject, int sock);

/* Have the audit process answer a query on sock, which it takes over. */
void audit_read(const struct audit_read *query, int sock);

/* Ask for the counts of the gateway's decisions; fn gets the answer. */
void audit_ask_verdicts(void (*fn)(const struct audit_verdicts *));

/* How many events of each name this engine has written, as an object. */
extern json_t *audit_counts;

/* Why the log cannot be written, or NULL. */
extern char *audit_error;

/* Run done once every event so far has been sent to the audit process. */
void audit_finish(void (*done)(void));

#endif
