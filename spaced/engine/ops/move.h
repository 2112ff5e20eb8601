#ifndef MOVE_H
#define MOVE_H

/* Giving sandboxes to other nodes. */

#include "sandbox/sandbox.h"

/* Returns 1 if it has taken a CTL_RESUME, since that is to happen elsewhere. */
int move_to_resume(struct request *request);

void move_drain(struct request *request);

#endif
