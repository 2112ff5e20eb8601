#ifndef TLS_H
#define TLS_H

/* The node's certificate, and the CA of the other nodes' and of etcd's. */

#include <openssl/ssl.h>

#include "ipc/attr.h"

/* From a CLUSTER_SETUP, for later connections.  Returns NULL, or why not. */
const char *tls_load(const struct attrs *setup);

/* For a connection to that node, or with NULL for one that has come in. */
SSL *tls_new(const char *node);

/* Whether the far end has shown a certificate for that node. */
int tls_is_node(SSL *ssl, const char *node);

/* Why its handshake failed.  The text lasts until the next call. */
const char *tls_strerror(SSL *ssl, unsigned long error);

/* Give the same certificate and CA to a context of libcurl's. */
int tls_copy_to(SSL_CTX *ctx);

#endif
