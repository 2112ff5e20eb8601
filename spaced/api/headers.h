#ifndef API_HEADERS_H
#define API_HEADERS_H

/* E2B's network.rules, which set headers on a sandbox's requests. */

#include "exchange.h"

/* rules may be NULL.  Returns -1 with the exchange failed. */
int headers_add(struct exchange *x, struct buf *args, json_t *rules);

/* The rules that the engine's headers stand for, without values; or NULL. */
json_t *headers_json(json_t *headers);

#endif
