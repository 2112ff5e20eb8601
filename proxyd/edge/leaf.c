/* edge's key and certificates.  The CA's key is with keyd alone. */

#include <stdlib.h>
#include <string.h>

#include <openssl/core_names.h>

#include "base/util.h"
#include "leaf.h"

#define LEAVES_MAX 32
#define FRESH_MS   (24 * 60 * 60 * 1000) /* a small part of a leaf's life */

struct leaf {
	char *name;
	X509 *cert;
	int64_t issued;
	uint64_t used;
};

static struct leaf leaves[LEAVES_MAX];
static uint64_t uses;
static SSL_CTX *ctx;
static EVP_PKEY *key;
static unsigned char public_key[LINK_KEY_SIZE];

/* Our first choice among those that the client offers. */
static int
choose_protocol(SSL *ssl, const unsigned char **out, unsigned char *out_len,
    const unsigned char *in, unsigned int len, void *arg UNUSED)
{
	const char *const *ours = SSL_get_app_data(ssl);

	for (; *ours != NULL; ours++)
		for (size_t at = 0; at < len; at += 1 + in[at])
			if (in[at] == strlen(*ours) && in[at] < len - at &&
			    memcmp(in + at + 1, *ours, in[at]) == 0) {
				*out = in + at + 1;
				*out_len = in[at];
				return (SSL_TLSEXT_ERR_OK);
			}
	return (SSL_TLSEXT_ERR_NOACK);
}

const unsigned char *
leaf_public_key(void)
{
	size_t len;

	if (ctx != NULL)
		return (public_key);
	ctx = wire_tls_context(TLS_server_method());
	SSL_CTX_set_options(ctx, SSL_OP_CIPHER_SERVER_PREFERENCE);
	SSL_CTX_set_alpn_select_cb(ctx, choose_protocol, NULL);
	if (!SSL_CTX_set_num_tickets(ctx, 1) ||
	    !SSL_CTX_set_cipher_list(ctx, "ECDHE+AESGCM:ECDHE+CHACHA20") ||
	    (key = EVP_EC_gen("P-256")) == NULL ||
	    !EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY,
		public_key, sizeof(public_key), &len) ||
	    len != sizeof(public_key))
		fatalx("cannot make a TLS key");
	return (public_key);
}

/* The name's place, or else the one that has been unused for longest. */
static struct leaf *
leaf_slot(const char *name)
{
	struct leaf *oldest = leaves;

	for (struct leaf *l = leaves; l < leaves + LEAVES_MAX; l++) {
		if (l->name != NULL && strcasecmp(l->name, name) == 0)
			return (l);
		if (l->used < oldest->used)
			oldest = l;
	}
	return (oldest);
}

int
leaf_add(const char *name, const void *der, size_t len)
{
	const unsigned char *p = der;
	struct leaf *l = leaf_slot(name);
	X509 *cert;

	if ((cert = d2i_X509(NULL, &p, len)) == NULL)
		return (-1);
	free(l->name);
	X509_free(l->cert);
	*l = (struct leaf){ xstrdup(name), cert, wall_ms(), ++uses };
	return (0);
}

void
leaves_forget(void)
{
	for (struct leaf *l = leaves; l < leaves + LEAVES_MAX; l++) {
		free(l->name);
		X509_free(l->cert);
		*l = (struct leaf){ 0 };
	}
}

SSL *
leaf_server(const char *name, int postgres)
{
	static const char *const for_http[] = { "h2", "http/1.1", NULL };
	static const char *const for_postgres[] = { "postgresql", NULL };
	struct leaf *l = leaf_slot(name);
	SSL *ssl;

	if (l->name == NULL || strcasecmp(l->name, name) != 0 ||
	    llabs(wall_ms() - l->issued) > FRESH_MS)
		return (NULL);
	l->used = ++uses;
	if ((ssl = SSL_new(ctx)) == NULL ||
	    !SSL_use_cert_and_key(ssl, l->cert, key, NULL, 1)) {
		SSL_free(ssl);
		return (NULL);
	}
	SSL_set_app_data(ssl, (void *)(postgres ? for_postgres : for_http));
	SSL_set_accept_state(ssl);
	return (ssl);
}
