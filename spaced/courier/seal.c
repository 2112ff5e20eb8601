/*
 * Encrypting and authenticating objects: AES-256-GCM, each under a key of its
 * own.  Nothing from the store is decompressed or parsed before it has passed.
 */

#include <stdlib.h>
#include <string.h>

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <zstd.h>

#include "base/util.h"
#include "seal.h"
#include "trouble.h"

#define MAGIC	   "spaced"
#define FORMAT	   1
#define KEY_SIZE   32
#define TAG_SIZE   16
#define ZSTD_LEVEL 1

struct header {
	char magic[6];
	uint16_t format;
	uint8_t key_id[8];
	uint8_t salt[16];
};

_Static_assert(sizeof(struct header) + TAG_SIZE == SEAL_OVERHEAD, "overhead");

static EVP_MAC_CTX *hasher, *key_maker;
static struct header ours = { MAGIC, FORMAT };

static EVP_MAC_CTX *
mac_new(const void *key, size_t len)
{
	OSSL_PARAM params[] = { OSSL_PARAM_utf8_string(
				    OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
		OSSL_PARAM_END };
	EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
	EVP_MAC_CTX *ctx = hmac != NULL ? EVP_MAC_CTX_new(hmac) : NULL;

	if (ctx == NULL || !EVP_MAC_init(ctx, key, len, params))
		fatalx("OpenSSL has no HMAC-SHA256");
	EVP_MAC_free(hmac);
	return (ctx);
}

static void
mac(EVP_MAC_CTX *ctx, const void *data, size_t len, uint8_t out[KEY_SIZE])
{
	if (!EVP_MAC_init(ctx, NULL, 0, NULL) ||
	    !EVP_MAC_update(ctx, data, len) ||
	    !EVP_MAC_final(ctx, out, &len, KEY_SIZE))
		fatalx("HMAC failed");
}

static EVP_MAC_CTX *
derive(EVP_MAC_CTX *master, const char *purpose)
{
	uint8_t key[KEY_SIZE];
	EVP_MAC_CTX *ctx;

	mac(master, purpose, strlen(purpose), key);
	ctx = mac_new(key, sizeof(key));
	explicit_bzero(key, sizeof(key));
	return (ctx);
}

void
seal_init(const void *key, size_t len)
{
	EVP_MAC_CTX *master = mac_new(key, len);
	uint8_t id[KEY_SIZE];

	EVP_MAC_CTX_free(hasher);
	EVP_MAC_CTX_free(key_maker);
	hasher = derive(master, "hash");
	key_maker = derive(master, "seal");
	mac(master, "id", 2, id);
	memcpy(ours.key_id, id, sizeof(ours.key_id));
	EVP_MAC_CTX_free(master);
}

struct hash
seal_hash(const void *data, size_t len)
{
	uint8_t whole[KEY_SIZE];
	struct hash hash;

	mac(hasher, data, len, whole);
	memcpy(&hash, whole, sizeof(hash));
	return (hash);
}

/* No key is used twice, so the nonce can be constant. */
static EVP_CIPHER_CTX *
cipher_new(const struct header *h, const char *name, int encrypt)
{
	static const uint8_t nonce[12];
	EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new();
	uint8_t key[KEY_SIZE];
	int n;

	mac(key_maker, h, sizeof(*h), key);
	if (ctx == NULL ||
	    !EVP_CipherInit_ex(
		ctx, EVP_aes_256_gcm(), NULL, key, nonce, encrypt) ||
	    !EVP_CipherUpdate(
		ctx, NULL, &n, (const uint8_t *)name, strlen(name)))
		fatalx("OpenSSL has no AES-256-GCM");
	explicit_bzero(key, sizeof(key));
	return (ctx);
}

void
seal(struct buf *out, const char *name, const void *data, size_t len)
{
	uint8_t *p = buf_reserve(out, len + SEAL_OVERHEAD);
	struct header h = ours;
	EVP_CIPHER_CTX *ctx;
	int n;

	arc4random_buf(h.salt, sizeof(h.salt));
	p = mempcpy(p, &h, sizeof(h));
	ctx = cipher_new(&h, name, 1);
	if (!EVP_CipherUpdate(ctx, p, &n, data, len) ||
	    !EVP_CipherFinal_ex(ctx, p + len, &n) ||
	    !EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, p + len))
		fatalx("encryption failed");
	EVP_CIPHER_CTX_free(ctx);
	out->len += len + SEAL_OVERHEAD;
}

static int
damaged(const char *name, const char *how)
{
	return (trouble("%s in the store is damaged: %s", name, how));
}

int
unseal(struct buf *out, const char *name, const void *data, size_t len)
{
	const uint8_t *text = (const uint8_t *)data + sizeof(struct header);
	EVP_CIPHER_CTX *ctx;
	struct header h;
	uint8_t *p;
	int n, ok;

	if (len < SEAL_OVERHEAD)
		return (damaged(name, "it is cut short"));
	memcpy(&h, data, sizeof(h));
	if (memcmp(h.magic, ours.magic, sizeof(h.magic)) != 0)
		return (damaged(name, "it does not begin as it should"));
	if (h.format != FORMAT) {
		trouble("%s in the store is of format %d, and this spaced "
			"reads only %d",
		    name, h.format, FORMAT);
		return (trouble_blame(BLAME_FOREIGN));
	}
	if (memcmp(h.key_id, ours.key_id, sizeof(h.key_id)) != 0) {
		trouble("%s in the store was encrypted with another key; "
			"snapshot_key_file must be the same on every node",
		    name);
		return (trouble_blame(BLAME_FOREIGN));
	}
	len -= SEAL_OVERHEAD;
	p = buf_reserve(out, len + 1);
	ctx = cipher_new(&h, name, 0);
	ok = EVP_CipherUpdate(ctx, p, &n, text, len) == 1 &&
	    EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_GCM_SET_TAG, TAG_SIZE,
		(void *)(text + len)) == 1 &&
	    EVP_CipherFinal_ex(ctx, p + len, &n) == 1;
	EVP_CIPHER_CTX_free(ctx);
	if (!ok)
		return (damaged(name, "its contents have changed"));
	out->len += len;
	return (0);
}

void
seal_packed(struct buf *out, const char *name, const void *data, size_t len)
{
	struct buf packed = { 0 };
	size_t room = ZSTD_compressBound(len);

	len = ZSTD_compress(
	    buf_reserve(&packed, room), room, data, len, ZSTD_LEVEL);
	if (ZSTD_isError(len))
		fatalx("zstd: %s", ZSTD_getErrorName(len));
	seal(out, name, packed.data, len);
	buf_free(&packed);
}

int
unseal_packed(
    struct buf *out, const char *name, const void *data, size_t len, size_t max)
{
	struct buf packed = { 0 };
	unsigned long long size;
	int rv = unseal(&packed, name, data, len);

	if (rv == 0) {
		size = ZSTD_getFrameContentSize(packed.data, packed.len);
		if (size <= max &&
		    ZSTD_decompress(buf_reserve(out, size + 1), size,
			packed.data, packed.len) == size)
			out->len += size;
		else
			rv = damaged(name, "it cannot be decompressed");
	}
	buf_free(&packed);
	return (rv);
}
