#ifndef SPREAD_H
#define SPREAD_H

/*
 * Making sandboxes from a snapshot that is on another node than they will be.
 * Each returns whether it has taken the request, and will answer it.
 */

#include "core/request.h"

int spread_create(struct request *request);
int spread_branches(struct request *request);

#endif
