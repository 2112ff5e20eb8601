#ifndef SHARE_H
#define SHARE_H

/* The requests that each client has under way. */

#include "exchange.h"

/*
 * Count an exchange against its client, with the most bytes that it has held
 * at once.  Returns -1 with the exchange failed.
 */
int share_take(struct exchange *x, size_t size);
void share_return(struct exchange *x);

/* Fail all that are that client's. */
void share_revoke(const char *client);

#endif
