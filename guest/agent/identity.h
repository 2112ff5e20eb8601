#ifndef IDENTITY_H
#define IDENTITY_H

/* What sets this guest apart from the others of its snapshot. */

#include "ipc/attr.h"

void identity_init(void);

/* Take the TIME of a request, if it has one. */
int identity_set_clock(const struct attrs *request);

/* Likewise while programs run, so by steps only where the clock is far out. */
int identity_adjust_clock(const struct attrs *request);

/* Become what an AGENT_CLAIM says.  Returns the step that failed, or NULL. */
const char *identity_claim(const struct attrs *request);

/* The ENV of the last claim. */
struct attrs identity_environment(void);

#endif
