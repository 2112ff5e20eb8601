/* Signing a JSON Web Token with RS256.  This handles an app's private key. */

#include <stdlib.h>
#include <string.h>

#include <jansson.h>
#include <openssl/evp.h>

#include "base/base64.h"
#include "base/pem.h"
#include "base/util.h"
#include "jwt.h"

/* In seconds.  GitHub takes at most ten minutes, and our clock may be ahead. */
#define EARLY 60
#define LIFE  300

static void
add_base64url(struct buf *out, const void *data, size_t len)
{
	size_t at = out->len;

	base64_add(out, data, len);
	while (out->data[out->len - 1] == '=')
		out->len--;
	for (; at < out->len; at++)
		if (out->data[at] == '+' || out->data[at] == '/')
			out->data[at] = out->data[at] == '+' ? '-' : '_';
}

static void
add_part(struct buf *out, json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT);

	if (text == NULL)
		fatalx("out of memory");
	add_base64url(out, text, strlen(text));
	free(text);
	json_decref(value);
}

char *
jwt_for_app(const char *app, const char *pem, int64_t now)
{
	EVP_PKEY *key = pem_key(pem, strlen(pem));
	unsigned char signature[2048];
	size_t len = sizeof(signature);
	EVP_MD_CTX *ctx = EVP_MD_CTX_new();
	struct buf text = { 0 };
	char *jwt = NULL;

	add_part(&text, json_pack("{ss ss}", "alg", "RS256", "typ", "JWT"));
	buf_add(&text, ".", 1);
	add_part(&text,
	    json_pack("{sI sI ss}", "iat", (json_int_t)now - EARLY, "exp",
		(json_int_t)now + LIFE, "iss", app));
	if (key != NULL && ctx != NULL && EVP_PKEY_is_a(key, "RSA") &&
	    EVP_DigestSignInit(ctx, NULL, EVP_sha256(), NULL, key) == 1 &&
	    EVP_DigestSign(ctx, signature, &len, text.data, text.len) == 1) {
		buf_add(&text, ".", 1);
		add_base64url(&text, signature, len);
		jwt = xasprintf("%.*s", (int)text.len, (const char *)text.data);
	}
	EVP_MD_CTX_free(ctx);
	EVP_PKEY_free(key);
	buf_free(&text);
	return (jwt);
}
