#ifndef ROUTE_H
#define ROUTE_H

#include "session.h"

/* See that the errand is answered, by whichever nodes it concerns. */
void route(struct errand *errand);

/*
 * Ask the node that the errand names, or else one node after another until one
 * does not decline.  next gets the last answer.
 */
void route_place(struct errand *errand, uint32_t type, const struct buf *body,
    errand_fn *next);

#endif
