#ifndef DRAIN_H
#define DRAIN_H

/* Moving everything off this node. */

#include "core/request.h"

void drain_request(struct request *request);

#endif
