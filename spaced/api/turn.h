#ifndef TURN_H
#define TURN_H

/* A client's requests with the same Idempotency-Key go one at a time. */

#include "exchange.h"

/* Run fn once no earlier one is under way.  key must last as long as x. */
void turn_take(struct exchange *x, const char *key, step_fn *fn);

/* As any exchange is freed: let the next one run. */
void turn_return(struct exchange *x);

#endif
