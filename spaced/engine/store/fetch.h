#ifndef FETCH_H
#define FETCH_H

/* Snapshots that other nodes have stored. */

#include "snapshot/snapshot.h"

/*
 * Have the snapshot of that whole id here, with its pins.  fn runs later.  One
 * that was unknown here is unlisted, nameless and borrowed, and whether anyone
 * may use it is the caller's to decide.
 */
void fetch_snapshot(const char *id, snapshot_fn *fn, void *arg);

int fetch_is_id(const char *word);

/* All that another node needs in order to list a stored one. */
json_t *fetch_describe(const struct snapshot *snapshot);

/*
 * List such a one as this node's, and leave its files until they are needed.
 * It stays borrowed until etcd agrees.  NULL if it cannot be read or recorded.
 */
struct snapshot *fetch_inherit(json_t *described);

#endif
