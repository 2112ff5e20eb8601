#ifndef TAKEOVER_H
#define TAKEOVER_H

#include "core/request.h"

/* CLUSTER_TAKE_OVER.  It is answered, in time. */
void takeover_request(struct request *request);

#endif
