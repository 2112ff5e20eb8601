#ifndef LOCATE_H
#define LOCATE_H

/* Routing requests to the node that has their sandbox or snapshot. */

#include "session.h"

void locate_sandbox(struct routed_request *request);

/* The request is a CTL_CREATE or a CTL_FORGET. */
void locate_snapshot(struct routed_request *request);

#endif
