#ifndef LAPSE_H
#define LAPSE_H

/* What becomes of a sandbox whose ttl runs out. */

#include "sandbox.h"

extern const char *const lapse_names[LAPSE_SLEEP + 1];

/* Its ttl has run out.  If it is busy, this is tried again later. */
void lapse_now(struct sandbox *sandbox);

#endif
