/* Signing a request, whose text may be a guest's.  This handles a secret. */

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/util.h"
#include "http/query.h"
#include "http/sigv4.h"

#define SUM_SIZE SHA256_DIGEST_LENGTH

/* A field or a parameter, to be sorted. */
struct item {
	const char *name, *value;
};

static void
to_hex(char hex[SIGV4_HEX_SIZE], const unsigned char sum[SUM_SIZE])
{
	for (size_t i = 0; i < SUM_SIZE; i++)
		snprintf(hex + 2 * i, 3, "%02x", sum[i]);
}

void
sigv4_hash(char hex[SIGV4_HEX_SIZE], const void *data, size_t len)
{
	unsigned char sum[SUM_SIZE];

	SHA256(data, len, sum);
	to_hex(hex, sum);
}

int
sigv4_is_s3(const char *service)
{
	return (strcmp(service, "s3") == 0 ||
	    strcmp(service, "s3express") == 0 ||
	    strcmp(service, "s3-outposts") == 0 ||
	    strcmp(service, "s3-object-lambda") == 0);
}

/* With dot segments and doubled slashes dropped, and encoded once more. */
static void
add_normal_path(struct buf *out, const char *path, size_t len)
{
	size_t start = out->len, n;

	for (size_t at = 1; at < len; at += n + 1) {
		n = strcspn(path + at, "/?");
		if (n == 2 && strncmp(path + at, "..", n) == 0) {
			while (out->len > start && out->data[--out->len] != '/')
				continue;
		} else if (n > 1 || (n == 1 && path[at] != '.')) {
			buf_add_text(out, "/");
			query_encode(out, path + at, n);
		}
	}
	if (out->len == start || path[len - 1] == '/')
		buf_add_text(out, "/");
}

/* The pairs of a list of fields, in an array that the caller frees. */
static struct item *
sorted_items(const struct buf *list, int (*compare)(const void *, const void *),
    size_t *n)
{
	struct fields fields = fields_of(list);
	struct item *items = xcalloc(list->len / 2 + 1, sizeof(*items));

	*n = 0;
	FIELDS_FOREACH(field, &fields)
		items[(*n)++] = (struct item){ field.name, field.value };
	qsort(items, *n, sizeof(*items), compare);
	return (items);
}

static int
compare_parameters(const void *x, const void *y)
{
	const struct item *a = x, *b = y;
	int order = strcmp(a->name, b->name);

	return (order != 0 ? order : strcmp(a->value, b->value));
}

static void
add_reencoded(struct buf *list, const char *text, size_t len)
{
	struct buf plain = { 0 };

	query_decode(&plain, text, len);
	query_encode(list, plain.data, plain.len);
	buf_add(list, "", 1);
	buf_free(&plain);
}

static void
add_query(struct buf *out, const char *query)
{
	struct query_pair pair = { 0 };
	size_t len = strlen(query), n;
	struct buf list = { 0 };
	struct item *items;

	while (query_next(query, len, "&", &pair)) {
		add_reencoded(&list, pair.name, pair.name_len);
		add_reencoded(&list, pair.value, pair.value_len);
	}
	items = sorted_items(&list, compare_parameters, &n);
	for (size_t i = 0; i < n; i++) {
		buf_add_text(out, i > 0 ? "&" : "");
		buf_add_text(out, items[i].name);
		buf_add_text(out, "=");
		buf_add_text(out, items[i].value);
	}
	free(items);
	buf_free(&list);
}

/* Those of one name keep their order, which is that of their addresses. */
static int
compare_fields(const void *x, const void *y)
{
	const struct item *a = x, *b = y;
	int order = strcasecmp(a->name, b->name);

	return (order != 0 ? order : a->name < b->name ? -1 : 1);
}

static void
add_lower(struct buf *out, const char *text)
{
	for (; *text != '\0'; text++)
		buf_add(out, &(char){ (char)tolower((unsigned char)*text) }, 1);
}

/* With one space for each run of blanks, and none at either end. */
static void
add_words(struct buf *out, const char *text)
{
	size_t start = out->len, len;

	while ((len = strcspn(text += strspn(text, " \t"), " \t")) > 0) {
		buf_add_text(out, out->len > start ? " " : "");
		buf_add(out, text, len);
		text += len;
	}
}

static void
add_fields(struct buf *out, const struct buf *list, struct buf *names)
{
	size_t n;
	struct item *items = sorted_items(list, compare_fields, &n);

	for (size_t i = 0; i < n; i++) {
		if (i > 0 && strcasecmp(items[i].name, items[i - 1].name) == 0)
			buf_add_text(out, ",");
		else {
			buf_add_text(out, "\n");
			add_lower(out, items[i].name);
			buf_add_text(out, ":");
			buf_add_text(names, i > 0 ? ";" : "");
			add_lower(names, items[i].name);
		}
		add_words(out, items[i].value);
	}
	buf_add(names, "", 1);
	free(items);
}

/* The hash of the canonical request, and the names of the fields in it. */
static void
hash_request(char hex[SIGV4_HEX_SIZE], const struct sigv4_request *r,
    const struct fields *fields, struct buf *names)
{
	size_t path_len = strcspn(r->target, "?");
	struct buf text = { 0 }, list = { 0 };

	/* The token is among the fields, and growing would leave copies. */
	buf_reserve(
	    &list, fields->len + strlen(r->authority) + sizeof("host "));
	buf_reserve(&text, 2 * list.size + 4 * strlen(r->target) + 256);
	fields_add_text(&list, "host", r->authority);
	FIELDS_FOREACH(field, fields)
		if (strncasecmp(field.name, "x-amz-", strlen("x-amz-")) == 0 ||
		    field.kind == FIELD_CONTENT_TYPE ||
		    strcasecmp(field.name, "content-md5") == 0)
			fields_add_field(&list, &field);

	buf_add_text(&text, r->method);
	buf_add_text(&text, "\n");
	if (sigv4_is_s3(r->service))
		buf_add(&text, r->target, path_len);
	else
		add_normal_path(&text, r->target, path_len);
	buf_add_text(&text, "\n");
	if (r->target[path_len] == '?')
		add_query(&text, r->target + path_len + 1);
	add_fields(&text, &list, names);
	buf_add_text(&text, "\n\n");
	buf_add_text(&text, (const char *)names->data);
	buf_add_text(&text, "\n");
	buf_add_text(&text, r->payload);
	sigv4_hash(hex, text.data, text.len);
	buf_wipe(&text);
	buf_wipe(&list);
}

/* Each part of the scope, and then the text, is keyed with the last result. */
static void
sign(char hex[SIGV4_HEX_SIZE], const char *secret,
    const struct sigv4_request *r, const char *day, const char *text)
{
	const char *const steps[] = { day, r->region, r->service,
		"aws4_request", text };
	unsigned char sums[nitems(steps)][SUM_SIZE];
	char *first = xasprintf("AWS4%s", secret);

	for (size_t i = 0; i < nitems(steps); i++)
		if (HMAC(EVP_sha256(), i > 0 ? (void *)sums[i - 1] : first,
			i > 0 ? SUM_SIZE : (int)strlen(first),
			(const unsigned char *)steps[i], strlen(steps[i]),
			sums[i], NULL) == NULL)
			fatalx("cannot sign a request");
	to_hex(hex, sums[nitems(steps) - 1]);
	explicit_bzero(sums, sizeof(sums));
	explicit_bzero(first, strlen(first));
	free(first);
}

void
sigv4_sign(const struct sigv4_key *key, const struct sigv4_request *r,
    struct buf *fields, char signature[SIGV4_HEX_SIZE])
{
	char hash[SIGV4_HEX_SIZE], day[16], date[32], *scope, *text;
	struct buf names = { 0 };
	struct fields all;
	struct tm tm;

	gmtime_r(&r->time, &tm);
	strftime(day, sizeof(day), "%Y%m%d", &tm);
	strftime(date, sizeof(date), "%Y%m%dT%H%M%SZ", &tm);
	fields_add_text(fields, "x-amz-date", date);
	if (key->token != NULL) {
		buf_reserve(fields, strlen(key->token) + fields->len + 1024);
		fields_add_text(fields, "x-amz-security-token", key->token);
	}
	all = fields_of(fields);
	hash_request(hash, r, &all, &names);

	scope = xasprintf("%s/%s/%s/aws4_request", day, r->region, r->service);
	text = xasprintf(SIGV4_ALGORITHM "\n%s\n%s\n%s", date, scope, hash);
	sign(signature, key->secret, r, day, text);
	free(text);
	text = xasprintf(SIGV4_ALGORITHM
	    " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
	    key->id, scope, (const char *)names.data, signature);
	fields_add_text(fields, "Authorization", text);
	free(text);
	free(scope);
	buf_free(&names);
}
