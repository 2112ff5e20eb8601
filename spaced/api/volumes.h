#ifndef VOLUMES_H
#define VOLUMES_H

/* Volumes in the requests and answers about sandboxes. */

#include "exchange.h"

/* Add a create's volumeMounts.  Returns -1 with the exchange failed. */
int volumes_add_mounts(struct exchange *x, struct buf *args);

json_t *volumes_mounts_json(const json_t *sandbox);

#endif
