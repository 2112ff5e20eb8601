/*
 * The headers that sign a request to the store.  libcurl's own are not
 * used: 8.14, which is Debian 13's, signs a "%2B" in a query as a space, and
 * the tokens that continue a listing have that character.
 */

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/util.h"
#include "http/sigv4.h"
#include "sigv4.h"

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
	secret = xstrdup(key + len + 1);
	token = session_token != NULL ? xstrdup(session_token) : NULL;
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
	char *line = xasprintf("%s: %s", name, value);

	if ((list = curl_slist_append(list, line)) == NULL)
		fatalx("out of memory");
	wipe(line);
	return (list);
}

/* One part of the URL, and then another if it has that. */
static char *
url_parts(CURLU *url, CURLUPart first, const char *between, CURLUPart second)
{
	char *a = url_part(url, first), *b = url_part(url, second);
	char *both = xasprintf("%s%s%s", a, *b != '\0' ? between : "", b);

	free(a);
	free(b);
	return (both);
}

struct curl_slist *
sigv4_headers(const char *method, const char *address, const struct buf *body)
{
	char hash[SIGV4_HEX_SIZE], signature[SIGV4_HEX_SIZE], *host, *target;
	struct buf added = { 0 };
	struct curl_slist *list;
	struct fields fields;
	CURLU *url;

	if ((url = curl_url()) == NULL ||
	    curl_url_set(url, CURLUPART_URL, address, 0) != CURLUE_OK)
		fatalx("the store's url is invalid");
	host = url_parts(url, CURLUPART_HOST, ":", CURLUPART_PORT);
	target = url_parts(url, CURLUPART_PATH, "?", CURLUPART_QUERY);
	curl_url_cleanup(url);

	sigv4_hash(hash, body->data, body->len);
	fields_add_text(&added, "x-amz-content-sha256", hash);
	sigv4_sign(&(struct sigv4_key){ key_id, secret, token },
	    &(struct sigv4_request){
		method, host, target, region, "s3", hash, time(NULL) },
	    &added, signature);
	list = add_header(NULL, "host", host);
	fields = fields_of(&added);
	FIELDS_FOREACH(field, &fields)
		list = add_header(list, field.name, field.value);
	buf_wipe(&added);
	free(host);
	free(target);
	return (list);
}
