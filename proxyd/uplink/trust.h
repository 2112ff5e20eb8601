#ifndef TRUST_H
#define TRUST_H

/* TLS towards servers.  Nothing is set up before the first connection. */

#include "ipc/wire.h"
#include "grant.h"

/*
 * A client that finishes its handshake only with a server that proves to be
 * host.  It offers HTTP's versions up to http, which may be 0, and identity if
 * that is not NULL.  Returns NULL if identity is unusable.
 */
SSL *trust_client(
    const struct host *host, int http, const struct secret *identity);

/* Why the handshake failed, in words that are not the server's. */
const char *trust_failure(const struct wire *wire);

/* Forget the roots of an earlier grant. */
void trust_reset(void);

#endif
