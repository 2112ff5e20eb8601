#ifndef LEASE_H
#define LEASE_H

/* This node's lease, without which its sandboxes have no egress. */

#include <jansson.h>

/* Before the process is confined. */
void lease_init(void);

/* Once self.instance is known. */
void lease_start(void);

/* A CLUSTER_LOAD.  It goes to etcd after a renewal or, with an id, now. */
void lease_report(uint32_t id, json_t *load);

/* The engine has acted on the end of the CLUSTER_LEASE with that time. */
void lease_fenced(int64_t until);

/* Why the last renewal failed, or NULL. */
const char *lease_error(void);

/* Why the node is fenced, or NULL. */
const char *lease_fence_reason(void);

#endif
