#ifndef PEM_H
#define PEM_H

#include <openssl/x509.h>

/* Both return NULL unless they find one.  An encrypted key is not found. */
EVP_PKEY *pem_key(const void *text, size_t len);
STACK_OF(X509) * pem_certs(const void *text, size_t len);

void pem_certs_free(STACK_OF(X509) * certs);

#endif
