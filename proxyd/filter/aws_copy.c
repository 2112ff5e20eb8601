/*
 * The source of a copy within S3.  The request is a guest's, so a source is
 * accepted only in a form in which no store could find another bucket.
 */

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/util.h"
#include "http/query.h"
#include "policy/policy_path.h"
#include "aws.h"

#define LOWER	      "abcdefghijklmnopqrstuvwxyz0123456789"
#define VERSION_MARK  "?versionId="
#define VERSION_BYTES LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ-._%+/="

#define UNCLEAR                                                            \
	"the gateway cannot tell what this copies; name one source, as a " \
	"percent-encoded BUCKET/KEY without \"..\""
#define RENAMES "the gateway cannot judge a rename; copy and delete instead"

/* Stores have prefixes of their own, and some take "_" for "-". */
static int
name_ends(const void *name, size_t len, const char *suffix)
{
	const unsigned char *p = name;
	size_t n = strlen(suffix);

	if (len < n || tolower(*p) != 'x')
		return (0);
	for (p += len - n; *suffix != '\0'; p++, suffix++)
		if ((*p == '_' ? '-' : tolower(*p)) != *suffix)
			return (0);
	return (1);
}

static int
is_copy(const void *name, size_t len)
{
	return (name_ends(name, len, "-copy-source"));
}

static int
is_rename(const void *name, size_t len)
{
	return (name_ends(name, len, "-rename-source") ||
	    name_ends(name, len, "-move-source"));
}

/* Add the source as a header would have it, and count it. */
static const char *
find_source(const struct head *head, struct buf *text, int *count)
{
	const char *query = head->target + strcspn(head->target, "?");
	struct query_pair pair = { 0 };
	struct buf name = { 0 };
	const char *why = NULL;
	size_t len;

	FIELDS_FOREACH(field, &head->fields) {
		if (is_rename(field.name, field.name_len))
			return (RENAMES);
		if (is_copy(field.name, field.name_len) && (*count)++ == 0)
			buf_add(text, field.value, field.value_len);
	}
	query += *query == '?';
	len = strlen(query);
	while (why == NULL && query_next(query, len, "&;", &pair)) {
		query_decode(&name, pair.name, pair.name_len);
		if (is_rename(name.data, name.len))
			why = RENAMES;
		else if (is_copy(name.data, name.len) && (*count)++ == 0) {
			query_decode(text, pair.value, pair.value_len);
			/* Stores differ in whether that ends the value. */
			if (strchr(query, ';') != NULL)
				why = UNCLEAR;
		}
		buf_free(&name);
	}
	return (why);
}

/* Whether a store that tidies the path might leave the bucket. */
static int
may_climb(const struct buf *path)
{
	struct buf tidy = { 0 };
	char *p = (char *)buf_reserve(&tidy, path->len + 1);
	size_t len = path_read(p, (const char *)path->data, path->len,
	    PATH_DECODE | PATH_DECODE_AGAIN | PATH_BACKSLASH);
	int found = 0;

	p[len] = '\0';
	for (size_t i = 0; i + 3 <= len; i++)
		found |= memcmp(p + i, "/..", 3) == 0 &&
		    strchr("/;?#", p[i + 3]) != NULL;
	buf_free(&tidy);
	return (found);
}

/* plain is BUCKET/KEY, decoded.  The key is encoded as the SDKs do in a GET. */
static int
split_source(struct aws_source *s, const char *plain, const char *version)
{
	size_t len = strspn(plain, LOWER "-._");
	struct buf path = { 0 };
	int is_clear;

	if (len >= sizeof(s->bucket) || strspn(plain, LOWER) == 0 ||
	    plain[len] != '/' || plain[len + strspn(plain + len, "/")] == '\0')
		return (0);
	for (const char *p = plain + len; *p != '\0'; p++)
		if (*p == '/')
			buf_add(&path, p, 1);
		else
			query_encode(&path, p, 1);
	buf_add(&path, version, strlen(version) + 1);
	is_clear = path.len <= sizeof(s->target) && !may_climb(&path);
	if (is_clear) {
		*(char *)mempcpy(s->bucket, plain, len) = '\0';
		memcpy(s->target, path.data, path.len);
	}
	buf_free(&path);
	return (is_clear);
}

static int
is_version(const char *text)
{
	size_t len = strlen(VERSION_MARK);

	return (strncmp(text, VERSION_MARK, len) == 0 &&
	    text[len + strspn(text + len, VERSION_BYTES)] == '\0');
}

/* A "+" is a space to some stores, and itself to others. */
static int
parse_source(struct aws_source *s, const char *text)
{
	struct buf plain = { 0 };
	size_t len;
	int is_clear;

	text += *text == '/';
	len = strcspn(text, "?+");
	if (text[len] != '\0' && !is_version(text + len))
		return (0);
	query_decode(&plain, text, len);
	buf_add(&plain, "", 1);
	is_clear = strlen((const char *)plain.data) == plain.len - 1 &&
	    split_source(s, (const char *)plain.data, text + len);
	buf_free(&plain);
	return (is_clear);
}

const char *
aws_read_source(struct aws_source *s, const struct head *head)
{
	struct buf text = { 0 };
	int count = 0;
	const char *why = find_source(head, &text, &count);

	s->bucket[0] = '\0';
	if (why == NULL && count > 0) {
		buf_add(&text, "", 1);
		if (count > 1 ||
		    strlen((const char *)text.data) != text.len - 1 ||
		    !parse_source(s, (const char *)text.data))
			why = UNCLEAR;
	}
	buf_free(&text);
	return (why);
}

/* A bucket's name may have such a label too, so the last one counts. */
const char *
aws_s3_endpoint(const char *host)
{
	/* Before these stands something other than a bucket's name. */
	static const char *const others[] = { "s3-accesspoint", "s3-control",
		"s3-global", "s3-object-lambda", "s3-outposts", "s3-website" };
	const char *found = NULL;

	if (!host_matches("*.amazonaws.com", host) &&
	    !host_matches("*.amazonaws.com.cn", host))
		return (NULL);
	for (const char *p = host; p != NULL; p = strchr(p, '.')) {
		p += *p == '.';
		if (text_begins(p, "s3.") || text_begins(p, "s3-") ||
		    text_begins(p, "s3express-"))
			found = p;
	}
	for (size_t i = 0; found != NULL && i < nitems(others); i++)
		if (text_begins(found, others[i]))
			return (NULL);
	return (found);
}
