/*
 * Keys and tokens.  A token is a sandbox's id, its client's name and a MAC,
 * so it needs no storage and outlives a restart.  Neither leaves this process
 * but for the client that it belongs to.
 */

#include <bsd/stdlib.h>
#include <bsd/string.h>
#include <bsd/sys/queue.h>
#include <stdio.h>

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "base/base64.h"
#include "base/util.h"
#include "keys.h"

#define SEEN_MAX 4096

/* What a token's MAC covers before the id, which cannot hold a space. */
#define FOR_COMMANDS ""
#define FOR_PORTS    "ports "
#define FOR_VOLUME   "volume "
#define FOR_SESSION  "session "

struct clients {
	struct client *v;
	size_t n;
};

/* A sandbox whose token has been given out or shown. */
struct seen {
	TAILQ_ENTRY(seen) entry;
	char client[NAME_SIZE], sandbox[NAME_SIZE], token[TOKEN_SIZE];
	char *created_by; /* an idempotency key */
	unsigned char request[DIGEST_SIZE];
};

static struct clients clients, coming;
static TAILQ_HEAD(seens, seen) seens = TAILQ_HEAD_INITIALIZER(seens);
static size_t nseen;

static const struct client *
find_client(const char *name)
{
	for (size_t i = 0; i < clients.n; i++)
		if (strcmp(clients.v[i].name, name) == 0)
			return (&clients.v[i]);
	return (NULL);
}

static void
hash(unsigned char digest[DIGEST_SIZE], const void *data, size_t len)
{
	if (!EVP_Digest(data, len, digest, NULL, EVP_sha256(), NULL))
		fatalx("cannot hash");
}

static void
make_token(char token[TOKEN_SIZE], const struct client *c, const char *use,
    const char *sandbox)
{
	unsigned char mac[DIGEST_SIZE];
	char text[2 * NAME_SIZE];

	*token = '\0';
	if (c == NULL)
		return;
	snprintf(text, sizeof(text), "%s%s", use, sandbox);
	if (HMAC(EVP_sha256(), c->key, sizeof(c->key),
		(const unsigned char *)text, strlen(text), mac, NULL) == NULL)
		fatalx("cannot hash");
	token += snprintf(token, 2 * NAME_SIZE + 1, "%s.%s.", sandbox, c->name);
	for (size_t i = 0; i < sizeof(mac); i++)
		snprintf(token + 2 * i, 3, "%02x", mac[i]);
}

int
keys_add(const struct attrs *list)
{
	const char *name = attrs_string(list, A_CLIENT);
	struct attr key = { 0 };
	struct client *c;

	if (name == NULL || !attrs_next(list, A_SEED, &key))
		return (-1);
	coming.v = xreallocarray(coming.v, coming.n + 1, sizeof(*coming.v));
	c = memset(&coming.v[coming.n++], 0, sizeof(*c));
	strlcpy(c->name, name, sizeof(c->name));
	hash(c->key, key.value, key.len);
	ATTR_FOREACH(a, list, 0)
		if (a.key == A_TEMPLATE || a.key == A_GROUP ||
		    a.key == A_PUBLIC)
			attr_add(&c->grants, a.key, a.value, a.len);
	return (0);
}

void
keys_commit(void (*revoke)(const char *))
{
	struct clients old = clients;
	const struct client *c;
	struct seen *s;

	clients = coming;
	coming = (struct clients){ 0 };
	for (size_t i = 0; i < old.n; i++) {
		if ((c = find_client(old.v[i].name)) == NULL ||
		    memcmp(c->key, old.v[i].key, DIGEST_SIZE) != 0)
			revoke(old.v[i].name);
		buf_free(&old.v[i].grants);
	}
	freezero(old.v, old.n * sizeof(*old.v));
	TAILQ_FOREACH(s, &seens, entry)
		make_token(
		    s->token, find_client(s->client), FOR_COMMANDS, s->sandbox);
}

struct attrs
keys_grants(const char *client)
{
	const struct client *c = find_client(client);

	if (c == NULL)
		return ((struct attrs){ 0 });
	return ((struct attrs){ c->grants.data, c->grants.len });
}

const struct client *
keys_check_key(const char *key)
{
	unsigned char digest[DIGEST_SIZE];

	hash(digest, key, strlen(key));
	for (size_t i = 0; i < clients.n; i++)
		if (CRYPTO_memcmp(digest, clients.v[i].key, DIGEST_SIZE) == 0)
			return (&clients.v[i]);
	return (NULL);
}

static struct seen *
find_seen(const char *client, const char *sandbox)
{
	struct seen *s;

	TAILQ_FOREACH(s, &seens, entry)
		if (strcmp(s->sandbox, sandbox) == 0 &&
		    strcmp(s->client, client) == 0)
			break;
	return (s);
}

static void
seen_free(struct seen *s)
{
	if (s == NULL)
		return;
	TAILQ_REMOVE(&seens, s, entry);
	nseen--;
	free(s->created_by);
	freezero(s, sizeof(*s));
}

/* The latest come first, and the earliest make room. */
static struct seen *
see(const char *client, const char *sandbox)
{
	struct seen *s = find_seen(client, sandbox);

	if (s != NULL)
		TAILQ_REMOVE(&seens, s, entry);
	else {
		if (nseen == SEEN_MAX)
			seen_free(TAILQ_LAST(&seens, seens));
		nseen++;
		s = xcalloc(1, sizeof(*s));
		strlcpy(s->client, client, sizeof(s->client));
		strlcpy(s->sandbox, sandbox, sizeof(s->sandbox));
		make_token(
		    s->token, find_client(client), FOR_COMMANDS, sandbox);
	}
	TAILQ_INSERT_HEAD(&seens, s, entry);
	return (s);
}

void
keys_forget(const char *client, const char *sandbox)
{
	seen_free(find_seen(client, sandbox));
}

const char *
keys_token(const char *client, const char *sandbox)
{
	return (see(client, sandbox)->token);
}

void
keys_port_token(char token[TOKEN_SIZE], const char *client, const char *sandbox)
{
	make_token(token, find_client(client), FOR_PORTS, sandbox);
}

static const struct client *
check_token(const char *token, const char *use, char sandbox[NAME_SIZE])
{
	char id[TOKEN_SIZE], right[TOKEN_SIZE], *name = id, *dot;
	const struct client *c;

	if (strlcpy(id, token, sizeof(id)) >= sizeof(id))
		return (NULL);
	strsep(&name, ".");
	if (name == NULL || !text_is_name(id) ||
	    (dot = strrchr(name, '.')) == NULL)
		return (NULL);
	*dot = '\0';
	make_token(right, c = find_client(name), use, id);
	if (c == NULL || strlen(token) != strlen(right) ||
	    CRYPTO_memcmp(token, right, strlen(right)) != 0)
		return (NULL);
	strlcpy(sandbox, id, NAME_SIZE);
	return (c);
}

const struct client *
keys_check_token(const char *token, const char **sandbox)
{
	const struct client *c;
	char id[NAME_SIZE];

	if ((c = check_token(token, FOR_COMMANDS, id)) != NULL)
		*sandbox = see(c->name, id)->sandbox;
	return (c);
}

const struct client *
keys_check_port_token(const char *token, char sandbox[NAME_SIZE])
{
	return (check_token(token, FOR_PORTS, sandbox));
}

void
keys_volume_token(
    char token[TOKEN_SIZE], const char *client, const char *volume)
{
	make_token(token, find_client(client), FOR_VOLUME, volume);
}

const struct client *
keys_check_volume_token(const char *token, const char *volume)
{
	const struct client *c;
	char id[NAME_SIZE];

	c = check_token(token, FOR_VOLUME, id);
	return (c != NULL && strcmp(id, volume) == 0 ? c : NULL);
}

void
keys_session_token(
    char token[TOKEN_SIZE], const char *client, const char *session)
{
	make_token(token, find_client(client), FOR_SESSION, session);
}

const struct client *
keys_check_session_token(const char *token)
{
	char id[NAME_SIZE];

	return (check_token(token, FOR_SESSION, id));
}

char *
keys_sign(const char *client, const char *sandbox, const char *before,
    const char *after)
{
	char *text = xasprintf(
	    "%s%s%s", before, keys_token(client, sandbox), after);
	unsigned char digest[DIGEST_SIZE];
	struct buf encoded = { 0 };
	char *signature;

	if (!EVP_Digest(text, strlen(text), digest, NULL, EVP_sha256(), NULL))
		fatalx("cannot hash");
	base64_add(&encoded, digest, sizeof(digest));
	signature = xasprintf("v1_%.*s", (int)encoded.len, encoded.data);
	buf_free(&encoded);
	freezero(text, strlen(text));
	return (signature);
}

/* The signature is v1_ and the SHA-256 of before, a token and after. */
const struct client *
keys_check_signature(const char *signature, const char *before,
    const char *after, const char **sandbox)
{
	EVP_MD_CTX *start = EVP_MD_CTX_new(), *ctx = EVP_MD_CTX_new();
	unsigned char digest[DIGEST_SIZE];
	struct buf given = { 0 };
	struct seen *s = NULL;

	if (start != NULL && ctx != NULL && strncmp(signature, "v1_", 3) == 0 &&
	    base64_decode(&given, signature + 3, strlen(signature + 3)) == 0 &&
	    given.len == DIGEST_SIZE && EVP_DigestInit(start, EVP_sha256()) &&
	    EVP_DigestUpdate(start, before, strlen(before)))
		TAILQ_FOREACH(s, &seens, entry)
			if (s->token[0] != '\0' &&
			    EVP_MD_CTX_copy_ex(ctx, start) &&
			    EVP_DigestUpdate(ctx, s->token, strlen(s->token)) &&
			    EVP_DigestUpdate(ctx, after, strlen(after)) &&
			    EVP_DigestFinal_ex(ctx, digest, NULL) &&
			    CRYPTO_memcmp(digest, given.data, DIGEST_SIZE) == 0)
				break;
	EVP_MD_CTX_free(start);
	EVP_MD_CTX_free(ctx);
	buf_free(&given);
	if (s == NULL)
		return (NULL);
	*sandbox = s->sandbox;
	return (find_client(s->client));
}

static void
hash_request(unsigned char digest[DIGEST_SIZE], const json_t *request)
{
	char *text = json_dumps(request, JSON_COMPACT | JSON_SORT_KEYS);

	if (text == NULL)
		fatalx("out of memory");
	hash(digest, text, strlen(text));
	free(text);
}

void
keys_note_create(const char *client, const char *sandbox, const char *key,
    const json_t *request)
{
	struct seen *s = see(client, sandbox);

	free(s->created_by);
	s->created_by = xstrdup(key);
	hash_request(s->request, request);
}

const char *
keys_recall_create(
    const char *client, const char *key, const json_t *request, int *same)
{
	unsigned char digest[DIGEST_SIZE];
	const struct seen *s;

	TAILQ_FOREACH(s, &seens, entry)
		if (s->created_by != NULL && strcmp(s->created_by, key) == 0 &&
		    strcmp(s->client, client) == 0)
			break;
	if (s == NULL)
		return (NULL);
	hash_request(digest, request);
	*same = memcmp(digest, s->request, DIGEST_SIZE) == 0;
	return (s->sandbox);
}
