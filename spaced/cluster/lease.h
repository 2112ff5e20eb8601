#ifndef LEASE_H
#define LEASE_H

/* This node's lease, without which its sandboxes have no egress. */

#include <jansson.h>

/* Call this before the process is confined. */
void lease_init(void);

/* Begins to join the cluster.  self.instance must be known. */
void lease_start(void);

/*
 * Takes a CLUSTER_LOAD.  It is written to etcd after the next renewal, or at
 * once if its id asks for an answer.
 */
void lease_report(uint32_t id, json_t *load);

/*
 * Takes a CLUSTER_FENCED: the engine has cut egress, since the CLUSTER_LEASE
 * with that time is over.
 */
void lease_fenced(int64_t until);

/* Returns why the last renewal failed, or NULL. */
const char *lease_error(void);

/* Returns why the node is fenced, or NULL. */
const char *lease_fence_reason(void);

#endif
