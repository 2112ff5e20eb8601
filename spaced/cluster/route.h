#ifndef ROUTE_H
#define ROUTE_H

#include "session.h"

/* Sends the request to the nodes that it concerns, and has it answered. */
void route(struct routed_request *request);

/*
 * Sends type and body to the node that the request names.  If it names none,
 * this tries one node after another until one does not decline.  next gets the
 * last answer.
 */
void route_place(struct routed_request *request, uint32_t type,
    const struct buf *body, routed_fn *next);

#endif
