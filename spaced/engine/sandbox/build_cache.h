#ifndef BUILD_CACHE_H
#define BUILD_CACHE_H

/*
 * A client's build cache is the disk that its last builder left, as a snapshot
 * that is not listed.  Each builder boots from a copy of it.
 */

#include "snapshot/snapshot.h"

/* Between snapshots_load() and snapshots_settle(). */
void build_caches_load(void);

/* NULL if the client has none. */
struct snapshot *build_cache(const char *client);

/* disk is published; or NULL, to leave the client with none. */
const struct error *build_cache_set(const char *client, struct snapshot *disk);

#endif
