#ifndef FANOUT_H
#define FANOUT_H

/* Asking every node for an array. */

#include "session.h"

/*
 * items has what the nodes said, and then what etcd has of the others.  lost
 * has those holdings, by id.  With an error, both are short of something.
 */
typedef void fanout_fn(struct routed_request *request, json_t *items,
    json_t *lost, const char *error);

/* Of CTL_LIST, CTL_SNAPSHOTS or CLUSTER_FIND.  fn runs later, once. */
void fanout(struct routed_request *request, uint32_t type,
    const struct buf *body, fanout_fn *fn);

#endif
