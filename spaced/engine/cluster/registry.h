#ifndef REGISTRY_H
#define REGISTRY_H

/*
 * A registry entry is what etcd holds under a sandbox's id: the sandbox, until
 * it ends, and its stored snapshots.  Another node takes over from the entry.
 */

#include "store/upload.h"
#include "cluster/member.h"

void registry_start(void);
extern const struct store_observer registry_store_observer;

/* Have the entry written soon.  This does nothing without a cluster. */
void registry_mark_dirty(const char *id);

/*
 * Write the entry now, adding the members of more, which may be NULL and is
 * freed.  After an error the write is retried until it succeeds.
 */
void registry_write(const char *id, json_t *more, member_fn *fn, void *arg);

/* Write the entry of a new or renamed sandbox, which etcd may refuse. */
void registry_claim(const struct sandbox *sandbox, member_fn *fn, void *arg);

/* Offer an ended sandbox's entry to other nodes; "" withdraws the offer. */
void registry_offer(const char *id);

/* Write nothing more until the database, as it now is, is durable. */
void registry_wait_for_sync(void);

/* Whether etcd has every change. */
int registry_is_clean(void);

/* Handle CLUSTER_LOST: drop everything that another node has taken over. */
int registry_lost(const json_t *lost);

#endif
