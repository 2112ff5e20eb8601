#ifndef HOLDING_H
#define HOLDING_H

/*
 * What etcd has under each sandbox's id: the sandbox until it ends, and those
 * of its snapshots that are in the store.  It is what another node goes on
 * from.
 */

#include "member.h"

void holdings_start(void);

/* It has changed.  This only takes note, and is nothing without a cluster. */
void holding_note(const char *id);

/*
 * Write it now, with the members of more, which may be NULL and is used up.
 * After an error it is written again until that succeeds.
 */
void holding_write(const char *id, json_t *more, member_fn *fn, void *arg);

/* The same for a sandbox that is new, or has a new name, and may be refused. */
void holding_claim(const struct sandbox *sandbox, member_fn *fn, void *arg);

/* Offer that one, whose sandbox has ended, to other nodes; or with "" none. */
void holding_offer(const char *id);

/* Write nothing more until the database, as it now is, is durable. */
void holdings_follow_sync(void);

/* Whether etcd has every change. */
int holdings_are_written(void);

/* A CLUSTER_LOST: drop all that another node has taken. */
int holding_lost(const json_t *news);

#endif
