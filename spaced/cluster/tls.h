#ifndef TLS_H
#define TLS_H

/* The node's certificate, and the CA that signs other nodes' and etcd's. */

#include <openssl/ssl.h>

#include "ipc/attr.h"

/*
 * Loads them from a CLUSTER_SETUP, for later connections.  Returns NULL, or
 * what is wrong.
 */
const char *tls_load(const struct attrs *setup);

/* node is the one being dialled, or NULL for an inbound connection. */
SSL *tls_new(const char *node);

/* Whether the far end has shown a certificate for that node. */
int tls_is_node(SSL *ssl, const char *node);

/* Says why a handshake failed.  The text lasts until the next call. */
const char *tls_strerror(SSL *ssl, unsigned long error);

/* Gives the same certificate and CA to one of libcurl's contexts. */
int tls_copy_to(SSL_CTX *ctx);

#endif
