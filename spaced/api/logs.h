#ifndef LOGS_H
#define LOGS_H

/* An exchange that the audit log answers. */

#include "exchange.h"

/* The stream from the audit process has come, and is the exchange's. */
void logs_start(struct exchange *x, int stream);
void logs_end(struct exchange *x);

#endif
