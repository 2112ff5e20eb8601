/* Reading the store's XML, which nothing authenticates. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/util.h"
#include "listing.h"

struct span {
	const unsigned char *data;
	size_t len;
};

/* Step rest to just after the mark.  passed is what came before that. */
static int
skip_to(
    struct span *rest, const char *lead, const char *tag, struct span *passed)
{
	char mark[32];
	size_t len = snprintf(mark, sizeof(mark), "%s%s>", lead, tag);
	const unsigned char *at;

	if (rest->len == 0 ||
	    (at = memmem(rest->data, rest->len, mark, len)) == NULL)
		return (-1);
	*passed = (struct span){ rest->data, at - rest->data };
	*rest = (struct span){ at + len, rest->len - passed->len - len };
	return (0);
}

/* The ASCII character that a reference at s stands for, or 0. */
static char
referent(const char *s)
{
	static const char *const names[] = { "&amp;", "&lt;", "&gt;", "&quot;",
		"&apos;" };
	char *end;
	long n;

	for (size_t i = 0; i < nitems(names); i++)
		if (strncmp(s, names[i], strlen(names[i])) == 0)
			return ("&<>\"'"[i]);
	if (strncmp(s, "&#", 2) != 0)
		return (0);
	n = s[2] == 'x' ? strtol(s + 3, &end, 16) : strtol(s + 2, &end, 10);
	return (*end == ';' && n > 0 && n < 128 ? (char)n : 0);
}

static void
unescape(char *text)
{
	const char *from = text;

	for (char c; *from != '\0'; from++)
		if ((c = referent(from)) != 0) {
			from = strchr(from, ';');
			*text++ = c;
		} else
			*text++ = *from;
	*text = '\0';
}

static int
text_in(struct span xml, const char *tag, char *text, size_t size)
{
	struct span inner;

	*text = '\0';
	if (skip_to(&xml, "<", tag, &inner) == -1 ||
	    skip_to(&xml, "</", tag, &inner) == -1 || inner.len >= size ||
	    memchr(inner.data, '\0', inner.len) != NULL)
		return (-1);
	*(char *)mempcpy(text, inner.data, inner.len) = '\0';
	unescape(text);
	return (0);
}

int
xml_text(const struct buf *xml, const char *tag, char *text, size_t size)
{
	return (text_in((struct span){ xml->data, xml->len }, tag, text, size));
}

static int
add_entry(struct listing *list, struct span entry)
{
	char key[KEY_SIZE_MAX], time[64];
	struct tm tm = { 0 };

	if (text_in(entry, "Key", key, sizeof(key)) == -1 ||
	    text_in(entry, "LastModified", time, sizeof(time)) == -1 ||
	    strptime(time, "%Y-%m-%dT%H:%M:%S", &tm) == NULL ||
	    (list->n > 0 && strcmp(key, list->v[list->n - 1].key) <= 0))
		return (-1);
	list->v = xreallocarray(list->v, list->n + 1, sizeof(*list->v));
	list->v[list->n++] = (struct listed){ xstrdup(key), timegm(&tm) };
	return (0);
}

int
listing_parse(struct listing *list, const struct buf *xml)
{
	struct span rest = { xml->data, xml->len }, entry;
	char truncated[8];

	*list = (struct listing){ 0 };
	while (skip_to(&rest, "<", "Contents", &entry) == 0)
		if (skip_to(&rest, "</", "Contents", &entry) == -1 ||
		    add_entry(list, entry) == -1)
			return (-1);
	if (skip_to(&rest, "</", "ListBucketResult", &entry) == -1 ||
	    xml_text(xml, "IsTruncated", truncated, sizeof(truncated)) == -1)
		return (-1);
	list->truncated = strcmp(truncated, "false") != 0;
	xml_text(
	    xml, "NextContinuationToken", list->token, sizeof(list->token));
	return (0);
}

void
listing_free(struct listing *list)
{
	for (size_t i = 0; i < list->n; i++)
		free(list->v[i].key);
	free(list->v);
	*list = (struct listing){ 0 };
}
