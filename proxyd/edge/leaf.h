#ifndef LEAF_H
#define LEAF_H

/*
 * The certificates that edge shows the guest.  All are for one key, which edge
 * makes when it first needs it and which proves nothing outside this cell.
 */

#include "ipc/wire.h"
#include "../link.h"

const unsigned char *leaf_public_key(void); /* LINK_KEY_SIZE bytes */

/* Remember a certificate from keyd. */
int leaf_add(const char *name, const void *der, size_t len);

void leaves_forget(void);

/* A server for a name whose certificate is known and fresh, or else NULL. */
SSL *leaf_server(const char *name, int postgres);

#endif
