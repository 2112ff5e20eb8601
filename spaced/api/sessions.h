#ifndef SESSIONS_H
#define SESSIONS_H

/* Requests that come in a session of the console. */

#include "exchange.h"

#define SESSION_FIELD "X-Session"

/* Learn the client of x->session from the engine, and run fn; or fail. */
void sessions_authenticate(struct exchange *x, step_fn *fn);

#endif
