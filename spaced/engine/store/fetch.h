#ifndef FETCH_H
#define FETCH_H

/* Snapshots that other nodes have stored. */

#include "snapshot/snapshot.h"

/*
 * Fetch the snapshot of that whole id, with its pins, unless it is here.  fn
 * runs later.  A snapshot that was unknown here is unlisted, nameless and
 * borrowed, and the caller must decide who may use it.
 */
void fetch_snapshot(const char *id, snapshot_fn *fn, void *arg);

int fetch_is_id(const char *word);

/* What another node needs in order to list a stored snapshot. */
json_t *fetch_describe(const struct snapshot *snapshot);

/*
 * List a snapshot from fetch_describe() as this node's, without fetching its
 * files.  It is borrowed until etcd agrees.  Returns NULL on failure.
 */
struct snapshot *fetch_inherit(json_t *described);

#endif
