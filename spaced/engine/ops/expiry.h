#ifndef EXPIRY_H
#define EXPIRY_H

/* What becomes of a sandbox whose ttl runs out. */

#include "sandbox/sandbox.h"

extern const char *const expiry_action_names[EXPIRY_SLEEP + 1];

/* Its ttl has run out.  If it is busy, this is tried again later. */
void expiry_run(struct sandbox *sandbox);

#endif
