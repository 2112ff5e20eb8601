#ifndef ADOPT_H
#define ADOPT_H

#include "request.h"

/* CLUSTER_ADOPT.  It is answered, in time. */
void adopt_request(struct request *request);

#endif
