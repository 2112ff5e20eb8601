/*
 * AWS Signature Version 4, for S3.  libcurl's own is not used: 8.14, which is
 * Debian 13's, signs a "%2B" in a query as a space, and the tokens that
 * continue a listing have that character.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/util.h"
#include "sigv4.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define SUM_SIZE  SHA256_DIGEST_LENGTH
#define HEX_SIZE  (2 * SUM_SIZE + 1)

static char *region, *key_id, *secret, *token;

static void
wipe(char *text)
{
	if (text != NULL)
		explicit_bzero(text, strlen(text));
	free(text);
}

void
sigv4_use_region(const char *name)
{
	region = xstrdup(name);
}

void
sigv4_use_key(const char *key, const char *session_token)
{
	int len = (int)strcspn(key, ":");

	if (key[len] == '\0')
		fatalx("the store's key has no secret");
	free(key_id);
	wipe(secret);
	wipe(token);
	key_id = xasprintf("%.*s", len, key);
	secret = xasprintf("AWS4%s", key + len + 1);
	token = session_token != NULL ? xstrdup(session_token) : NULL;
}

static void
to_hex(char hex[HEX_SIZE], const unsigned char sum[SUM_SIZE])
{
	for (size_t i = 0; i < SUM_SIZE; i++)
		snprintf(hex + 2 * i, 3, "%02x", sum[i]);
}

static void
hash(char hex[HEX_SIZE], const void *data, size_t len)
{
	unsigned char sum[SUM_SIZE];

	SHA256(data, len, sum);
	to_hex(hex, sum);
}

/* A part of the URL as libcurl will send it, or "" if it has none. */
static char *
url_part(CURLU *url, CURLUPart part)
{
	char *text, *copy;

	if (curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT) != CURLUE_OK)
		return (xstrdup(""));
	copy = xstrdup(text);
	curl_free(text);
	return (copy);
}

static struct curl_slist *
add_header(struct curl_slist *list, const char *name, const char *value)
{
	char *line = xasprintf("%s:%s", name, value);

	if ((list = curl_slist_append(list, line)) == NULL)
		fatalx("out of memory");
	wipe(line);
	return (list);
}

static struct curl_slist *
add_host(struct curl_slist *list, CURLU *url)
{
	char *host = url_part(url, CURLUPART_HOST);
	char *port = url_part(url, CURLUPART_PORT);
	char *both = xasprintf("%s%s%s", host, *port != '\0' ? ":" : "", port);

	list = add_header(list, "host", both);
	free(host);
	free(port);
	free(both);
	return (list);
}

/* The hash of the canonical request, in which all these headers are signed. */
static void
hash_request(char hex[HEX_SIZE], const char *method, CURLU *url,
    const struct curl_slist *headers, const char *names, const char *body_hash)
{
	char *path = url_part(url, CURLUPART_PATH);
	char *query = url_part(url, CURLUPART_QUERY);
	char *text = xasprintf("%s\n%s\n%s\n", method, path, query), *longer;

	for (; headers != NULL; headers = headers->next) {
		longer = xasprintf("%s%s\n", text, headers->data);
		wipe(text);
		text = longer;
	}
	longer = xasprintf("%s\n%s\n%s", text, names, body_hash);
	hash(hex, longer, strlen(longer));
	wipe(longer);
	wipe(text);
	free(path);
	free(query);
}

/* Each part of the scope, and then the text, is keyed with the last result. */
static void
sign(char hex[HEX_SIZE], const char *day, const char *text)
{
	const char *const steps[] = { day, region, "s3", "aws4_request", text };
	unsigned char sums[nitems(steps)][SUM_SIZE];

	for (size_t i = 0; i < nitems(steps); i++)
		if (HMAC(EVP_sha256(), i > 0 ? (void *)sums[i - 1] : secret,
			i > 0 ? SUM_SIZE : (int)strlen(secret),
			(const unsigned char *)steps[i], strlen(steps[i]),
			sums[i], NULL) == NULL)
			fatalx("cannot sign a request");
	to_hex(hex, sums[nitems(steps) - 1]);
	explicit_bzero(sums, sizeof(sums));
}

struct curl_slist *
sigv4_headers(const char *method, const char *address, const struct buf *body)
{
	const char *names = "host;x-amz-content-sha256;x-amz-date";
	char body_hash[HEX_SIZE], request_hash[HEX_SIZE], signature[HEX_SIZE];
	char day[16], date[32], *scope, *text;
	time_t now = time(NULL);
	struct curl_slist *list;
	struct tm tm;
	CURLU *url;

	if ((url = curl_url()) == NULL ||
	    curl_url_set(url, CURLUPART_URL, address, 0) != CURLUE_OK)
		fatalx("the store's url is invalid");
	gmtime_r(&now, &tm);
	strftime(day, sizeof(day), "%Y%m%d", &tm);
	strftime(date, sizeof(date), "%Y%m%dT%H%M%SZ", &tm);
	hash(body_hash, body->data, body->len);

	list = add_host(NULL, url);
	list = add_header(list, "x-amz-content-sha256", body_hash);
	list = add_header(list, "x-amz-date", date);
	if (token != NULL) {
		list = add_header(list, "x-amz-security-token", token);
		names = "host;x-amz-content-sha256;x-amz-date;"
			"x-amz-security-token";
	}
	hash_request(request_hash, method, url, list, names, body_hash);
	curl_url_cleanup(url);

	scope = xasprintf("%s/%s/s3/aws4_request", day, region);
	text = xasprintf(ALGORITHM "\n%s\n%s\n%s", date, scope, request_hash);
	sign(signature, day, text);
	free(text);
	text = xasprintf(" " ALGORITHM
			 " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
	    key_id, scope, names, signature);
	list = add_header(list, "Authorization", text);
	free(text);
	free(scope);
	return (list);
}
