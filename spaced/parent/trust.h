#ifndef TRUST_H
#define TRUST_H

#include "config.h"
#include "peer.h"

/*
 * Send keyd the CA, the roots and the resolver's files.  A CA that is absent is
 * made, or with dry_run made in memory only.  Returns -1 with text in error.
 */
int trust_send(struct peer *keyd, const struct config *config, int dry_run,
    char error[CONFIG_ERROR_SIZE]);

#endif
