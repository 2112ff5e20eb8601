/* Keys and certificates from the administrator's files. */

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/pem.h"
#include "base/util.h"

static int
no_passphrase(char *buf UNUSED, int size UNUSED, int w UNUSED, void *arg UNUSED)
{
	return (-1);
}

static BIO *
reader(const void *text, size_t len)
{
	BIO *bio;

	if ((bio = BIO_new_mem_buf(len > 0 ? text : "", len)) == NULL)
		fatalx("out of memory");
	return (bio);
}

EVP_PKEY *
pem_key(const void *text, size_t len)
{
	BIO *bio = reader(text, len);
	EVP_PKEY *key = PEM_read_bio_PrivateKey(bio, NULL, no_passphrase, NULL);

	BIO_free(bio);
	return (key);
}

STACK_OF(X509) * pem_certs(const void *text, size_t len)
{
	STACK_OF(X509) *certs = sk_X509_new_null();
	BIO *bio = reader(text, len);
	X509 *cert;

	while ((cert = PEM_read_bio_X509_AUX(bio, NULL, no_passphrase, NULL)) !=
	    NULL)
		if (sk_X509_push(certs, cert) <= 0)
			fatalx("out of memory");
	BIO_free(bio);

	/* Anything but the end of the text is a damaged certificate. */
	if (sk_X509_num(certs) > 0 &&
	    ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
		return (certs);
	pem_certs_free(certs);
	return (NULL);
}

void
pem_certs_free(STACK_OF(X509) * certs)
{
	sk_X509_pop_free(certs, X509_free);
}
