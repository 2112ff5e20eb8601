#ifndef TRUST_H
#define TRUST_H

#include "config/config.h"
#include "ipc/peer.h"
#include "keys.h"

/*
 * Send keyd the CA, the roots and the resolver's files.  A CA that is absent is
 * made, or in a dry run made in memory only.  Returns -1 with text in error.
 */
int trust_send(struct peer *keyd, const struct config *config,
    enum keys_mode mode, char error[CONFIG_ERROR_SIZE]);

/* The path of this host's bundle of roots, or NULL. */
const char *trust_system_roots(void);

#endif
