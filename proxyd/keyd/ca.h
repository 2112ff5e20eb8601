#ifndef CA_H
#define CA_H

/* The authority that guests trust. */

#include <openssl/x509.h>

#include "base/buf.h"
#include "policy/policy_name.h"

struct ca {
	EVP_PKEY *key;
	X509 *cert;
	struct buf pem; /* cert, and any that follow it in its file */
};

/* Append a new key in PEM, or a certificate for ca->key. */
void ca_make_key(struct buf *pem);
void ca_make_cert(const struct ca *ca, struct buf *pem);

/* The key first.  Each returns what is wrong, or NULL. */
const char *ca_load_key(struct ca *ca, const struct buf *pem);
const char *ca_load_cert(struct ca *ca, const struct buf *pem);
int ca_has_expired(const struct ca *ca);
void ca_clear(struct ca *ca);

/* Append a server's certificate in DER, for a point of LINK_KEY_SIZE bytes. */
int ca_sign(const struct ca *ca, const struct host *host,
    const unsigned char *point, struct buf *der);

#endif
