#ifndef REGISTRY_READ_H
#define REGISTRY_READ_H

/*
 * Reading registry entries (registry.h) from etcd, for when their node cannot
 * be asked.  An entry is lost if its node is down, or has a new state folder.
 */

#include <jansson.h>

/*
 * found is NULL if there is no such entry.  Otherwise it has:
 *
 *	id, node
 *	holding		the entry
 *	revision	of the entry's key
 *	alive, report	the revisions of the node's two keys
 *	offered		whether its node offers it to others
 *	lost		why, if it is lost
 */
typedef void registry_read_fn(void *arg, json_t *found, const char *error);

void registry_read(const char *id, registry_read_fn *fn, void *arg);

/*
 * Answers a CLUSTER_READ.  For a lost entry, it waits until a takeover is safe.
 */
void registry_answer_read(uint32_t asker, const char *id);

/*
 * These show a lost entry's sandbox and snapshots as an engine would.  The
 * first returns NULL if the sandbox has ended.
 */
json_t *registry_lost_sandbox(
    const json_t *entry, const char *node, const char *why);
json_t *registry_lost_snapshots(const json_t *entry, const char *node);

#endif
