#ifndef NETWORK_H
#define NETWORK_H

/*
 * A sandbox's narrowing (narrowing.h) as its record has it: an object with the
 * arrays allow_out, deny_out and headers, the text sealed and the flag
 * no_writes; or NULL if it has none.  It is never changed in place, so
 * sandboxes may share one.
 */

#include <jansson.h>

#include "ipc/attr.h"

json_t *network_from(const struct attrs *list);
void network_add_attrs(struct buf *list, json_t *network);

/* Takes network, and gives it back with no_writes if it is to have that. */
json_t *network_forbid_writes(json_t *network, int is_forbidden);

/* What its owner and the audit log are told of it; NULL for NULL. */
json_t *network_json(json_t *network);

/* The same for a list or the audit log: long rules are given as their counts.
 */
json_t *network_summary(json_t *network);

#endif
