/* Verifying servers against the roots that keyd handed over, and no others. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "base/pem.h"
#include "base/util.h"
#include "trust.h"

static SSL_CTX *ctx;
static struct attrs roots;
static unsigned char *loaded; /* for each root, once any is needed */

static void
load_roots_named(X509_STORE *store, uint32_t hash)
{
	const unsigned char *der;
	size_t i = 0;
	X509 *cert;

	ATTR_FOREACH(a, &roots, COMMON_ROOT) {
		if (loaded[i++] || a.len < sizeof(hash) ||
		    memcmp(a.value, &hash, sizeof(hash)) != 0)
			continue;
		loaded[i - 1] = 1;
		der = (const unsigned char *)a.value + sizeof(hash);
		if ((cert = d2i_X509_AUX(NULL, &der, a.len - sizeof(hash))) !=
		    NULL)
			X509_STORE_add_cert(store, cert);
		X509_free(cert);
	}
}

/* Parsing every root would take a megabyte, and longer than the handshake. */
static int
verify_chain(X509_STORE_CTX *verifier, void *arg UNUSED)
{
	STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(verifier);
	X509_STORE *store = X509_STORE_CTX_get0_store(verifier);
	struct attr list;

	if (loaded == NULL) {
		list = grant_common(COMMON_ROOTS);
		attrs_parse(&roots, list.value, list.len);
		loaded = xcalloc(attrs_count(&roots, COMMON_ROOT), 1);
	}
	for (int i = 0; i < sk_X509_num(chain); i++) {
		load_roots_named(
		    store, X509_issuer_name_hash(sk_X509_value(chain, i)));
		load_roots_named(
		    store, X509_subject_name_hash(sk_X509_value(chain, i)));
	}
	return (X509_verify_cert(verifier) == 1);
}

void
trust_reset(void)
{
	X509_STORE *store;

	if (loaded == NULL)
		return;
	free(loaded);
	loaded = NULL;
	if ((store = X509_STORE_new()) == NULL)
		fatalx("out of memory");
	SSL_CTX_set_cert_store(ctx, store);
}

static void
make_context(void)
{
	X509_VERIFY_PARAM *param;

	ctx = wire_tls_context(TLS_client_method());
	SSL_CTX_set_verify(ctx, SSL_VERIFY_PEER, NULL);
	SSL_CTX_set_cert_verify_callback(ctx, verify_chain, NULL);
	SSL_CTX_set_security_level(ctx, 2);
	SSL_CTX_set_options(ctx, SSL_OP_NO_TICKET);
	SSL_CTX_set_post_handshake_auth(ctx, 1);

	/* What the administrator lists is trusted, self-signed or not. */
	param = SSL_CTX_get0_param(ctx);
	X509_VERIFY_PARAM_set_flags(param, X509_V_FLAG_PARTIAL_CHAIN);
	X509_VERIFY_PARAM_set_hostflags(
	    param, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
}

static int
use_identity(SSL *ssl, const struct secret *identity)
{
	const struct buf *pem = &identity->client_cert;
	STACK_OF(X509) *chain = pem_certs(pem->data, pem->len);
	EVP_PKEY *key = pem_key(identity->value, identity->len);
	X509 *cert = sk_X509_shift(chain);
	int ok;

	ok = cert != NULL && key != NULL &&
	    SSL_use_cert_and_key(ssl, cert, key, chain, 1) == 1;
	X509_free(cert);
	EVP_PKEY_free(key);
	pem_certs_free(chain);
	return (ok);
}

static int
expect_host(SSL *ssl, const struct host *host)
{
	X509_VERIFY_PARAM *param = SSL_get0_param(ssl);

	if (host->is_address)
		return (X509_VERIFY_PARAM_set1_ip_asc(param, host->name));
	return (X509_VERIFY_PARAM_set1_host(param, host->name, 0) &&
	    SSL_set_tlsext_host_name(ssl, host->name));
}

SSL *
trust_client(const struct host *host, int http, const struct secret *identity)
{
	const char *alpn = http == 2 ? "\2h2\10http/1.1" : "\10http/1.1";
	SSL *ssl;

	if (ctx == NULL)
		make_context();
	if ((ssl = SSL_new(ctx)) == NULL || !expect_host(ssl, host) ||
	    (http > 0 &&
		SSL_set_alpn_protos(
		    ssl, (const unsigned char *)alpn, strlen(alpn)) != 0) ||
	    (identity != NULL && !use_identity(ssl, identity))) {
		SSL_free(ssl);
		return (NULL);
	}
	SSL_set_connect_state(ssl);
	return (ssl);
}

const char *
trust_failure(const struct wire *wire)
{
	static char text[256];
	long result = SSL_get_verify_result(wire->ssl);
	int alert = ERR_GET_REASON(wire->tls_error) - SSL_AD_REASON_OFFSET;

	if (result != X509_V_OK)
		snprintf(text, sizeof(text),
		    "the server's certificate is not trusted: %s",
		    X509_verify_cert_error_string(result));
	else if (alert >= 0 && alert < 256)
		snprintf(text, sizeof(text), "the server refused TLS: %s",
		    SSL_alert_desc_string_long(alert));
	else
		return ("TLS with the server failed");
	return (text);
}
