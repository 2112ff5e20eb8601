/*
 * Sealed values are a stored format: the base64 of a version, a nonce, a list
 * of A_SECRET under AES-256-GCM, and its tag.  What is to be opened may have
 * come from any client.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "base/base64.h"
#include "base/util.h"
#include "seal.h"

#define PURPOSE	   "header values"
#define FORMAT	   1
#define NONCE_SIZE 12
#define TAG_SIZE   16
#define HEAD_SIZE  (1 + NONCE_SIZE)

int
seal_key_derive(struct seal_key *key, const struct buf *file)
{
	size_t len = file->len;

	while (len > SEAL_KEY_SIZE && isspace(file->data[len - 1]))
		len--;
	if (len < SEAL_KEY_SIZE)
		return (-1);
	if (HMAC(EVP_sha256(), file->data, len, (const unsigned char *)PURPOSE,
		strlen(PURPOSE), key->bytes, NULL) == NULL)
		fatalx("OpenSSL has no HMAC-SHA256");
	key->is_set = 1;
	return (0);
}

void
seal_key_make(struct buf *file)
{
	unsigned char bytes[SEAL_KEY_SIZE];

	arc4random_buf(bytes, sizeof(bytes));
	base64_add(file, bytes, sizeof(bytes));
	buf_add(file, "\n", 1);
	explicit_bzero(bytes, sizeof(bytes));
}

static void
bind_to(EVP_CIPHER_CTX *ctx, const struct attrs *list, uint32_t key)
{
	int n;

	ATTR_FOREACH(a, list, key)
		if (!EVP_CipherUpdate(ctx, NULL, &n, a.value, a.len))
			fatalx("AES-256-GCM failed");
}

/* Returns -1 if it is to decrypt, and the tag does not fit. */
static int
cipher(const struct seal_key *key, const struct attrs *list, int encrypt,
    unsigned char *sealed, unsigned char *plain, size_t len)
{
	unsigned char *body = sealed + HEAD_SIZE, *tag = body + len;
	EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new();
	int n, ok;

	if (ctx == NULL ||
	    !EVP_CipherInit_ex(
		ctx, EVP_aes_256_gcm(), NULL, key->bytes, sealed + 1, encrypt))
		fatalx("OpenSSL has no AES-256-GCM");
	bind_to(ctx, list, A_CLIENT);
	bind_to(ctx, list, A_HEADER);
	if (encrypt)
		ok = EVP_CipherUpdate(ctx, body, &n, plain, len) &&
		    EVP_CipherFinal_ex(ctx, tag, &n) &&
		    EVP_CIPHER_CTX_ctrl(
			ctx, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag);
	else
		ok = EVP_CipherUpdate(ctx, plain, &n, body, len) &&
		    EVP_CIPHER_CTX_ctrl(
			ctx, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag) &&
		    EVP_CipherFinal_ex(ctx, plain + len, &n);
	EVP_CIPHER_CTX_free(ctx);
	return (ok ? 0 : -1);
}

void
seal_values(const struct seal_key keys[SEAL_KEYS], const struct attrs *list,
    struct buf *text)
{
	const struct seal_key *key =
	    &keys[keys[SEAL_SHARED].is_set ? SEAL_SHARED : SEAL_OWN];
	struct buf plain = { 0 };
	unsigned char *sealed;

	if (!key->is_set)
		return;
	buf_reserve(&plain, list->len + 1);
	ATTR_FOREACH(a, list, A_SECRET)
		attr_add(&plain, a.key, a.value, a.len);
	sealed = xcalloc(HEAD_SIZE + plain.len + TAG_SIZE, 1);
	sealed[0] = FORMAT;
	arc4random_buf(sealed + 1, NONCE_SIZE);
	if (cipher(key, list, 1, sealed, plain.data, plain.len) == -1)
		fatalx("AES-256-GCM failed");
	base64_add(text, sealed, HEAD_SIZE + plain.len + TAG_SIZE);
	buf_wipe(&plain);
	free(sealed);
}

int
seal_open(const struct seal_key keys[SEAL_KEYS], const struct attrs *list,
    struct buf *values)
{
	const char *text = attrs_string(list, A_SEALED);
	struct buf sealed = { 0 };
	size_t len = 0;
	int rv = -1;

	if (text != NULL && base64_decode(&sealed, text, strlen(text)) == 0 &&
	    sealed.len > HEAD_SIZE + TAG_SIZE && sealed.data[0] == FORMAT)
		len = sealed.len - HEAD_SIZE - TAG_SIZE;
	for (size_t i = 0; len > 0 && i < SEAL_KEYS && rv == -1; i++)
		if (keys[i].is_set)
			rv = cipher(&keys[i], list, 0, sealed.data,
			    buf_reserve(values, len), len);
	if (rv == 0)
		values->len += len;
	buf_free(&sealed);
	return (rv);
}
