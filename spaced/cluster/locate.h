#ifndef LOCATE_H
#define LOCATE_H

/* Errands about a sandbox or a snapshot, wherever that is. */

#include "session.h"

void locate_sandbox(struct routed_request *request);

/* Of CTL_CREATE and CTL_FORGET. */
void locate_snapshot(struct routed_request *request);

#endif
