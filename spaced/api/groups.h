#ifndef GROUPS_H
#define GROUPS_H

#include "exchange.h"

/*
 * Add the groups that the request's groups and allow_internet_access, and
 * network, which may be NULL, come to.  Returns -1 with the exchange failed.
 */
int groups_add(struct exchange *x, struct buf *args, json_t *network);

/* The same of a sandbox, in E2B's terms. */
json_t *groups_network_json(json_t *sandbox);

#endif
