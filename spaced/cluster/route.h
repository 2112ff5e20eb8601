#ifndef ROUTE_H
#define ROUTE_H

#include "session.h"

/* See that the errand is answered, by whichever nodes it concerns. */
void route(struct routed_request *request);

/*
 * Ask the node that the errand names, or else one node after another until one
 * does not decline.  next gets the last answer.
 */
void route_place(struct routed_request *request, uint32_t type,
    const struct buf *body, routed_fn *next);

#endif
