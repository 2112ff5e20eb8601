#ifndef ENGINE_GATEWAY_H
#define ENGINE_GATEWAY_H

/* Each cell's edge and uplink processes, and their grants from keyd. */

#include <sys/types.h>

#include "cell/call.h"

/* committed runs each time that keyd has put a config into force. */
void gateway_use_keyd(int channel, void (*committed)(void));

/* cell->ca has changed: have that one sign for the cell from now on. */
void gateway_follow_ca(struct cell *cell);

/* The policy of an array of groups.  Free it with policy_free(). */
struct policy *gateway_policy(json_t *groups);

/* Add the groups' credential placeholders to env, unless own sets them. */
void gateway_add_placeholders(
    struct buf *env, json_t *groups, const struct buf *own);

/* Name the cell's owner for the audit log, once and before any grant. */
void gateway_claim(
    struct cell *cell, const char *sandbox, const char *client, uid_t uid);

/*
 * Put an array of groups into force, less what network (network.h) takes away.
 * With fn this is a call (call.h), which is answered once the connections that
 * are no longer allowed have been cut.
 */
void gateway_grant(struct cell *cell, json_t *groups, json_t *network,
    reply_fn *fn, void *arg);

/* Let keyd finish a reload, once every cell has its new grant. */
void gateway_proceed(void);

/* Replace the edge and uplink, cutting all their connections. */
void gateway_restart(struct cell *cell);

/* Withhold a cell's groups at once, or restore them until egress_deadline. */
void gateway_fence(struct cell *cell, int fenced);

/* For cell.c.  gateway_start() leads to cell_step_done() or cell_end(). */
void gateway_start(struct cell *cell);
void gateway_from_netd(struct cell *cell, struct msg *msg);
void gateway_stop(struct cell *cell);

#endif
