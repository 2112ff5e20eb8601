#ifndef ENGINE_GATEWAY_H
#define ENGINE_GATEWAY_H

/* Each cell's edge and uplink, and what keyd is told of them. */

#include <sys/types.h>

#include "cell/call.h"

/* committed runs each time that keyd has put a config into force. */
void gateway_use_keyd(int channel, void (*committed)(void));

/* The certificate that guests must trust, and its hash. */
extern struct buf gateway_ca;
extern uint64_t gateway_ca_hash;

/* What an array of groups comes to, for policy_free(). */
struct policy *gateway_policy(json_t *groups);

/* Add the placeholders of their credentials to env, unless own sets them. */
void gateway_add_placeholders(
    struct buf *env, json_t *groups, const struct buf *own);

/* Name the cell's owner for the audit log, once and before any grant. */
void gateway_claim(
    struct cell *cell, const char *sandbox, const char *client, uid_t uid);

/*
 * Put an array of groups into force.  With fn this is a call (call.h), which is
 * answered once connections that they do not allow have been cut.
 */
void gateway_grant(struct cell *cell, json_t *groups, reply_fn *fn, void *arg);

/* After a reload, once every cell has been granted what the new config gives.
 */
void gateway_proceed(void);

/* Replace a pair that does not obey. */
void gateway_restart(struct cell *cell);

/*
 * Withhold all its groups, at once and whatever it is granted; or let it have
 * them, until the UPLINK_DEADLINE that was last set, if any was.
 */
void gateway_fence(struct cell *cell, int fenced);

/* For cell.c.  gateway_start() leads to cell_part_ready(), or the cell's end.
 */
void gateway_start(struct cell *cell);
void gateway_from_netd(struct cell *cell, struct msg *msg);
void gateway_stop(struct cell *cell);

#endif
