#ifndef FANOUT_H
#define FANOUT_H

/* Sending a request to every node, for an array from each. */

#include "session.h"

/*
 * items holds the nodes' answers, and what etcd has for nodes that gave none or
 * have a new state folder.  lost holds the registry entries that were used for
 * those, by id.  With an error, both are incomplete.
 */
typedef void fanout_fn(struct routed_request *request, json_t *items,
    json_t *lost, const char *error);

/*
 * type is CTL_LIST, CTL_SNAPSHOTS or CLUSTER_FIND.  fn runs once, from the
 * event loop.
 */
void fanout(struct routed_request *request, uint32_t type,
    const struct buf *body, fanout_fn *fn);

#endif
