#ifndef EXPIRY_H
#define EXPIRY_H

/* What becomes of a sandbox whose ttl runs out. */

#include "sandbox/sandbox.h"

/* Set its timer or, if the time has come, queue its expiry. */
void expiry_review(struct sandbox *sandbox);

#endif
