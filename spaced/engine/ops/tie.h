#ifndef TIE_H
#define TIE_H

/* Sandboxes that end with a client's connection; see enum tie in ctl.h. */

#include "core/request.h"

/* That connection has closed.  One with no relay was an earlier run's. */
void ties_end(const struct conn *conn);

/* Serves CTL_TIE. */
void tie_renew(struct request *request);

#endif
