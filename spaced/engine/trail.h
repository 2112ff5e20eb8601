#ifndef TRAIL_H
#define TRAIL_H

/* The engine's side of the audit log. */

#include <sys/types.h>

#include <jansson.h>

#include "audit.h"

#define NO_UID ((uid_t)-1) /* the daemon's own doing */

void trail_init(int channel);

/* Any of the strings may be NULL, as may details, which is used up. */
void trail_write(const char *event, const char *sandbox, const char *client,
    uid_t uid, const char *reason, json_t *details);

/* Whom a line is about; and have an uplink's lines, from sock, name them. */
json_t *trail_subject(const char *sandbox, const char *client, uid_t uid);
void trail_add_uplink(const json_t *subject, int sock);

/* Have audit answer on sock, which it then owns. */
void trail_read(const struct audit_read *query, int sock);

/* The answer goes to metrics_answer(). */
void trail_ask_verdicts(void);

/* Why the log cannot be written, or NULL. */
const char *trail_trouble(void);

/* After a last trail_write(): done runs once audit has been sent everything. */
void trail_finish(void (*done)(void));

#endif
