#ifndef GUEST_H
#define GUEST_H

/* What the requests about commands and about files have in common. */

#include "exchange.h"

/* Add the USER that it asks to be.  Returns -1 with the exchange failed. */
int guest_add_user(struct exchange *x, struct buf *args);

/* An input_fn for a body that goes on as it is. */
int guest_raw_input(struct exchange *x, struct buf *out);

#endif
