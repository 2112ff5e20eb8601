#ifndef REGISTRY_H
#define REGISTRY_H

/*
 * What etcd has under each sandbox's id: the sandbox until it ends, and those
 * of its snapshots that are in the store.  It is what another node goes on
 * from.
 */

#include "store/upload.h"
#include "cluster/member.h"

void registry_start(void);
extern const struct store_observer registry_store_observer;

/* It has changed.  This only takes note, and is nothing without a cluster. */
void registry_mark_dirty(const char *id);

/*
 * Write it now, with the members of more, which may be NULL and is used up.
 * After an error it is written again until that succeeds.
 */
void registry_write(const char *id, json_t *more, member_fn *fn, void *arg);

/* The same for a sandbox that is new, or has a new name, and may be refused. */
void registry_claim(const struct sandbox *sandbox, member_fn *fn, void *arg);

/* Offer that one, whose sandbox has ended, to other nodes; or with "" none. */
void registry_offer(const char *id);

/* Write nothing more until the database, as it now is, is durable. */
void registry_wait_for_sync(void);

/* Whether etcd has every change. */
int registry_is_clean(void);

/* A CLUSTER_LOST: drop all that another node has taken. */
int registry_lost(const json_t *lost);

#endif
