#ifndef REGISTRY_READ_H
#define REGISTRY_READ_H

/* Holdings (ledger.h) as etcd has them, for when their node cannot be asked. */

#include <jansson.h>

/*
 * found is NULL if there is none, and otherwise {"id", "node", "holding",
 * "revision", "alive" and "report": those of the node's keys, "offered",
 * "lost": why, if its node is gone}.
 */
typedef void registry_read_fn(void *arg, json_t *found, const char *error);

void registry_read(const char *id, registry_read_fn *fn, void *arg);

/* Answer a CLUSTER_READ: for a lost holding, once it is safe to take. */
void registry_answer_read(uint32_t asker, const char *id);

/* As they are shown.  The first is NULL if the sandbox has ended. */
json_t *registry_lost_sandbox(
    const json_t *entry, const char *node, const char *why);
json_t *registry_lost_snapshots(const json_t *entry, const char *node);

#endif
