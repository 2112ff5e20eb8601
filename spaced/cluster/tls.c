/* TLS between nodes.  Each end's certificate bears its node's name. */

#include <stdio.h>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "base/pem.h"
#include "base/util.h"
#include "ipc/wire.h"
#include "tls.h"

#define NAME_RULES X509_CHECK_FLAG_NO_WILDCARDS

static SSL_CTX *context;
static char why[256];

static X509_STORE *
make_store(const struct attr *pem)
{
	STACK_OF(X509) *certs = pem_certs(pem->value, pem->len);
	X509_STORE *store;

	if (certs == NULL)
		return (NULL);
	if ((store = X509_STORE_new()) == NULL)
		fatalx("out of memory");
	for (int i = 0; i < sk_X509_num(certs); i++)
		X509_STORE_add_cert(store, sk_X509_value(certs, i));
	pem_certs_free(certs);
	return (store);
}

/*
 * Checks this node's certificate as another node would, so that a mistake shows
 * on the node where it was made.
 */
static const char *
check_own(X509_STORE *store, X509 *cert, STACK_OF(X509) * chain,
    const char *node, int purpose)
{
	X509_STORE_CTX *ctx = X509_STORE_CTX_new();
	int ok;

	if (ctx == NULL || !X509_STORE_CTX_init(ctx, store, cert, chain) ||
	    !X509_STORE_CTX_set_purpose(ctx, purpose))
		fatalx("out of memory");

	/*
	 * An expired certificate must not keep the node's own sandboxes down.
	 */
	X509_STORE_CTX_set_flags(ctx, X509_V_FLAG_NO_CHECK_TIME);
	if (!(ok = X509_verify_cert(ctx) == 1))
		snprintf(why, sizeof(why),
		    "tls: cert must be signed by ca, for servers and clients "
		    "both: %s",
		    X509_verify_cert_error_string(
			X509_STORE_CTX_get_error(ctx)));
	else if (!(ok = X509_check_host(cert, node, 0, NAME_RULES, NULL) == 1))
		snprintf(why, sizeof(why),
		    "tls: cert is not this node's; it needs the "
		    "subjectAltName DNS:%s",
		    node);
	X509_STORE_CTX_free(ctx);
	return (ok ? NULL : why);
}

static const char *
fill(SSL_CTX *ctx, const struct attrs *setup)
{
	struct attr ca = { 0 }, pem, secret = { 0 };
	const char *node = attrs_string(setup, A_NODE), *error;
	STACK_OF(X509) *chain = NULL;
	X509_STORE *store;
	EVP_PKEY *key = NULL;
	X509 *cert = NULL;

	attrs_next(setup, A_CERTIFICATE, &ca);
	pem = ca;
	attrs_next(setup, A_CERTIFICATE, &pem);
	attrs_next(setup, A_SEED, &secret);
	if ((store = make_store(&ca)) == NULL)
		return ("tls: ca holds no certificate in PEM");
	SSL_CTX_set_cert_store(ctx, store);
	if ((chain = pem_certs(pem.value, pem.len)) == NULL)
		error = "tls: cert holds no certificate in PEM";
	else if ((key = pem_key(secret.value, secret.len)) == NULL)
		error = "tls: key holds no unencrypted private key in PEM";
	else if (!SSL_CTX_use_cert_and_key(
		     ctx, cert = sk_X509_shift(chain), key, chain, 1))
		error = "tls: key is not cert's, or is too weak";
	else if ((error = check_own(store, cert, chain, node,
		      X509_PURPOSE_SSL_SERVER)) == NULL)
		error = check_own(
		    store, cert, chain, node, X509_PURPOSE_SSL_CLIENT);
	X509_free(cert);
	pem_certs_free(chain);
	EVP_PKEY_free(key);
	return (error);
}

const char *
tls_load(const struct attrs *setup)
{
	SSL_CTX *ctx = wire_tls_context(TLS_method());
	const char *error;

	if ((error = fill(ctx, setup)) != NULL) {
		SSL_CTX_free(ctx);
		return (error);
	}
	SSL_CTX_set_min_proto_version(ctx, TLS1_3_VERSION);
	SSL_CTX_set_num_tickets(ctx, 0);
	SSL_CTX_set_verify(
	    ctx, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	SSL_CTX_free(context);
	context = ctx;
	return (NULL);
}

SSL *
tls_new(const char *node)
{
	SSL *ssl;

	if ((ssl = SSL_new(context)) == NULL ||
	    (node != NULL && !SSL_set1_host(ssl, node)))
		fatalx("out of memory");
	SSL_set_hostflags(ssl, NAME_RULES);
	if (node != NULL)
		SSL_set_connect_state(ssl);
	else
		SSL_set_accept_state(ssl);
	return (ssl);
}

int
tls_is_node(SSL *ssl, const char *node)
{
	X509 *cert = SSL_get0_peer_certificate(ssl);

	return (cert != NULL && SSL_get_verify_result(ssl) == X509_V_OK &&
	    X509_check_host(cert, node, 0, NAME_RULES, NULL) == 1);
}

const char *
tls_strerror(SSL *ssl, unsigned long error)
{
	long verdict = SSL_get_verify_result(ssl);
	int alert = ERR_GET_REASON(error) - SSL_AD_REASON_OFFSET;

	if (verdict != X509_V_OK)
		snprintf(why, sizeof(why), "its certificate is refused: %s",
		    X509_verify_cert_error_string(verdict));
	else if (alert > 0 && alert < 256)
		snprintf(why, sizeof(why), "it refuses this node's TLS: %s",
		    SSL_alert_desc_string_long(alert));
	else
		return ("TLS failed");
	return (why);
}

int
tls_copy_to(SSL_CTX *ctx)
{
	STACK_OF(X509) * chain;

	SSL_CTX_set1_cert_store(ctx, SSL_CTX_get_cert_store(context));
	SSL_CTX_get0_chain_certs(context, &chain);
	return (SSL_CTX_use_cert_and_key(ctx, SSL_CTX_get0_certificate(context),
		    SSL_CTX_get0_privatekey(context), chain, 1) ?
		0 :
		-1);
}
