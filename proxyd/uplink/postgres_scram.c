/*
 * SCRAM.  This runs in uplink and handles a password; the server is untrusted.
 */

#include <string.h>

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/base64.h"
#include "postgres_scram.h"

/* The loop waits meanwhile.  PostgreSQL's default is 4096. */
#define ITERATIONS_MAX 1000000

void
scram_first(struct scram *scram, const char *user, const char *nonce,
    const void *cert_hash, size_t len, struct buf *out)
{
	const char *header = len > 0 ? "p=tls-server-end-point,," : "n,,";

	buf_add_text(&scram->binding, header);
	buf_add(&scram->binding, cert_hash, len);
	buf_add_text(&scram->transcript, "n=");
	buf_add_text(&scram->transcript, user);
	buf_add_text(&scram->transcript, ",r=");
	scram->nonce_at = scram->transcript.len;
	buf_add_text(&scram->transcript, nonce);
	buf_add_text(out, header);
	buf_add(out, scram->transcript.data, scram->transcript.len);
}

struct attribute {
	const char *value;
	size_t len;
};

/* Take "K=VALUE" and any comma after it from the front of *rest. */
static int
attribute_take(struct attribute *rest, char key, struct attribute *a)
{
	const char *comma;
	size_t taken;

	if (rest->len < 2 || rest->value[0] != key || rest->value[1] != '=')
		return (-1);
	comma = memchr(rest->value, ',', rest->len);
	taken = comma == NULL ? rest->len : (size_t)(comma - rest->value) + 1;
	a->value = rest->value + 2;
	a->len = taken - 2 - (comma != NULL);
	rest->value += taken;
	rest->len -= taken;
	return (0);
}

static int
iterations_parse(const struct attribute *a)
{
	int n = 0;

	for (size_t i = 0; i < a->len; i++)
		if (a->value[i] < '0' || a->value[i] > '9' ||
		    (n = n * 10 + a->value[i] - '0') > ITERATIONS_MAX)
			return (0);
	return (n);
}

static int
hmac(unsigned char *dst, const unsigned char *key, const void *data, size_t len)
{
	return (HMAC(EVP_sha256(), key, SCRAM_KEY_LEN, data, len, dst, NULL) !=
	    NULL);
}

/* Add the proof, and note the signature to expect. */
static int
scram_prove(struct scram *scram, const unsigned char *salted, struct buf *out)
{
	const struct buf *said = &scram->transcript;
	struct {
		unsigned char client[SCRAM_KEY_LEN], stored[SCRAM_KEY_LEN];
		unsigned char server[SCRAM_KEY_LEN], proof[SCRAM_KEY_LEN];
	} k;
	int ok;

	ok = hmac(k.client, salted, "Client Key", strlen("Client Key")) &&
	    hmac(k.server, salted, "Server Key", strlen("Server Key")) &&
	    SHA256(k.client, SCRAM_KEY_LEN, k.stored) != NULL &&
	    hmac(k.proof, k.stored, said->data, said->len) &&
	    hmac(scram->server_signature, k.server, said->data, said->len);
	if (ok) {
		for (size_t i = 0; i < SCRAM_KEY_LEN; i++)
			k.proof[i] ^= k.client[i];
		buf_add_text(out, ",p=");
		base64_add(out, k.proof, SCRAM_KEY_LEN);
	}
	explicit_bzero(&k, sizeof(k));
	return (ok ? 0 : -1);
}

int
scram_final(struct scram *scram, const void *password, size_t password_len,
    const char *message, size_t len, struct buf *out)
{
	struct attribute rest = { message, len }, nonce, salt64, count;
	struct buf *said = &scram->transcript, salt = { 0 };
	unsigned char salted[SCRAM_KEY_LEN];
	size_t ours = said->len - scram->nonce_at, start = out->len;
	int iterations, rv = -1;

	if (attribute_take(&rest, 'r', &nonce) == -1 ||
	    attribute_take(&rest, 's', &salt64) == -1 ||
	    attribute_take(&rest, 'i', &count) == -1 || nonce.len <= ours ||
	    memcmp(nonce.value, said->data + scram->nonce_at, ours) != 0 ||
	    (iterations = iterations_parse(&count)) == 0 ||
	    base64_decode(&salt, salt64.value, salt64.len) == -1 ||
	    salt.len == 0 ||
	    PKCS5_PBKDF2_HMAC(password, (int)password_len, salt.data,
		(int)salt.len, iterations, EVP_sha256(), sizeof(salted),
		salted) != 1)
		goto done;

	buf_add_text(out, "c=");
	base64_add(out, scram->binding.data, scram->binding.len);
	buf_add_text(out, ",r=");
	buf_add(out, nonce.value, nonce.len);
	buf_add_text(said, ",");
	buf_add(said, message, len);
	buf_add_text(said, ",");
	buf_add(said, out->data + start, out->len - start);
	rv = scram_prove(scram, salted, out);
done:
	explicit_bzero(salted, sizeof(salted));
	buf_free(&salt);
	return (rv);
}

int
scram_verify(const struct scram *scram, const char *message, size_t len)
{
	struct attribute rest = { message, len }, text;
	struct buf signature = { 0 };
	int ok;

	ok = attribute_take(&rest, 'v', &text) == 0 &&
	    base64_decode(&signature, text.value, text.len) == 0 &&
	    signature.len == SCRAM_KEY_LEN &&
	    CRYPTO_memcmp(
		signature.data, scram->server_signature, SCRAM_KEY_LEN) == 0;
	buf_free(&signature);
	return (ok ? 0 : -1);
}

void
scram_clear(struct scram *scram)
{
	buf_free(&scram->binding);
	buf_free(&scram->transcript);
	explicit_bzero(scram, sizeof(*scram));
}
