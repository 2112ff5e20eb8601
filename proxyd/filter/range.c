/* Byte ranges (RFC 9110, 14).  Both ends' headers are untrusted. */

#include <sys/param.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "range.h"

#define SPANS_MAX 1024
#define TYPE_MAX  255
#define SUFFIX	  (-1) /* as first: the file's last so many bytes */
#define UNKNOWN	  (-1) /* as a file's size */

struct span {
	int64_t first, last;
};

struct range {
	struct span *spans; /* once fitted: in order, and apart */
	size_t nspans, next;
	struct span asked; /* the one that covers them */

	struct span sent; /* by the server; first advances with the body */
	int64_t size;
	char boundary[17], type[TYPE_MAX + 1];
};

static int
take_text(const char **s, const char *text)
{
	if (strncasecmp(*s, text, strlen(text)) != 0)
		return (0);
	*s += strlen(text);
	return (1);
}

/* Leaves *n alone if there is none. */
static int
take_number(const char **s, int64_t *n)
{
	if (!isdigit((unsigned char)**s))
		return (0);
	for (*n = 0; isdigit((unsigned char)**s); (*s)++)
		*n = *n >= RANGE_FAR / 10 ? RANGE_FAR : *n * 10 + (**s - '0');
	return (1);
}

static int
take_span(const char **s, struct span *span)
{
	*span = (struct span){ SUFFIX, RANGE_FAR };
	take_number(s, &span->first);
	return (take_text(s, "-") &&
	    (take_number(s, &span->last) || span->first != SUFFIX) &&
	    span->first <= span->last);
}

static struct span
cover(struct span a, struct span b)
{
	/* Where a suffix begins is not known until the reply has come. */
	if ((a.first == SUFFIX) != (b.first == SUFFIX))
		return ((struct span){ 0, RANGE_FAR });
	return ((struct span){ MIN(a.first, b.first), MAX(a.last, b.last) });
}

struct range *
range_new(const char *value)
{
	struct range *r;
	struct span span;

	if (!take_text(&value, "bytes="))
		return (NULL);
	r = xcalloc(1, sizeof(*r));
	while (*(value += strspn(value, ", \t")) != '\0') {
		if (r->nspans == SPANS_MAX || !take_span(&value, &span) ||
		    strchr(", \t", *value) == NULL) {
			r->nspans = 0;
			break;
		}
		r->asked = r->nspans == 0 ? span : cover(r->asked, span);
		r->spans = xreallocarray(r->spans, r->nspans + 1, sizeof(span));
		r->spans[r->nspans++] = span;
	}
	if (r->nspans > 0)
		return (r);
	range_free(r);
	return (NULL);
}

void
range_free(struct range *r)
{
	if (r != NULL)
		free(r->spans);
	free(r);
}

int
range_counts_items(const char *value)
{
	struct span span;

	take_text(&value, "items=");
	return (take_span(&value, &span) && *value == '\0');
}

void
range_widen(
    const struct range *r, struct margin margin, char dst[RANGE_TEXT_SIZE])
{
	int64_t first = MAX(r->asked.first - margin.before, 0);
	int64_t last = r->asked.last + margin.after;

	if (r->asked.first == SUFFIX) {
		last = r->asked.last + margin.before;
		if (last < RANGE_FAR) {
			snprintf(dst, RANGE_TEXT_SIZE, "bytes=-%" PRId64, last);
			return;
		}
	}
	if (last < RANGE_FAR)
		snprintf(dst, RANGE_TEXT_SIZE, "bytes=%" PRId64 "-%" PRId64,
		    first, last);
	else
		snprintf(dst, RANGE_TEXT_SIZE, "bytes=%" PRId64 "-", first);
}

static int
parse_content_range(struct range *r, const char *s)
{
	r->size = UNKNOWN;
	if (!take_text(&s, "bytes") || strspn(s, " =") == 0)
		return (0);
	s += strspn(s, " =");
	if (!take_span(&s, &r->sent) || r->sent.first == SUFFIX ||
	    r->sent.last == RANGE_FAR || !take_text(&s, "/") ||
	    !(take_text(&s, "*") || take_number(&s, &r->size)) || *s != '\0')
		return (0);
	/* Some servers repeat the end that was asked for, past the file's. */
	if (r->size != UNKNOWN)
		r->sent.last = MIN(r->sent.last, r->size - 1);
	return (r->sent.first <= r->sent.last);
}

static int
span_compare(const void *a, const void *b)
{
	const struct span *x = a, *y = b;

	return ((x->first > y->first) - (x->first < y->first));
}

/* Keep what lies within these bounds, in order, and join what overlaps. */
static void
clip(struct range *r, int64_t first, int64_t last)
{
	struct span span;
	size_t n = 0;

	qsort(r->spans, r->nspans, sizeof(span), span_compare);
	for (size_t i = 0; i < r->nspans; i++) {
		span.first = MAX(r->spans[i].first, first);
		span.last = MIN(r->spans[i].last, last);
		if (span.first > span.last)
			continue;
		if (n > 0 && span.first <= r->spans[n - 1].last)
			r->spans[n - 1] = cover(r->spans[n - 1], span);
		else
			r->spans[n++] = span;
	}
	r->nspans = n;
}

static void
format_span(const struct range *r, size_t i, char dst[RANGE_TEXT_SIZE])
{
	char size[24] = "*";

	if (r->size != UNKNOWN)
		snprintf(size, sizeof(size), "%" PRId64, r->size);
	if (i == r->nspans)
		snprintf(dst, RANGE_TEXT_SIZE, "bytes */%s", size);
	else
		snprintf(dst, RANGE_TEXT_SIZE,
		    "bytes %" PRId64 "-%" PRId64 "/%s", r->spans[i].first,
		    r->spans[i].last, size);
}

/* What precedes a part of multipart/byteranges, or follows the last. */
static const char *
delimiter(const struct range *r, size_t i)
{
	static char text[TYPE_MAX + 2 * RANGE_TEXT_SIZE];
	char span[RANGE_TEXT_SIZE];

	if (r->nspans == 1)
		return ("");
	format_span(r, i, span);
	if (i == r->nspans)
		snprintf(text, sizeof(text), "\r\n--%s--\r\n", r->boundary);
	else
		snprintf(text, sizeof(text),
		    "\r\n--%s\r\n%s%s%sContent-Range: %s\r\n\r\n", r->boundary,
		    *r->type != '\0' ? "Content-Type: " : "", r->type,
		    *r->type != '\0' ? "\r\n" : "", span);
	return (text);
}

static void
describe(struct range *r, const char *type, struct range_head *head)
{
	if (r->nspans == 1)
		format_span(r, 0, head->content_range);
	else {
		if (type != NULL && strlen(type) <= TYPE_MAX)
			snprintf(r->type, sizeof(r->type), "%s", type);
		snprintf(r->boundary, sizeof(r->boundary), "%08x%08x",
		    arc4random(), arc4random());
		snprintf(head->content_type, sizeof(head->content_type),
		    "multipart/byteranges; boundary=%s", r->boundary);
	}
	for (size_t i = 0; i < r->nspans; i++)
		head->length += (int64_t)strlen(delimiter(r, i)) +
		    r->spans[i].last - r->spans[i].first + 1;
	head->length += (int64_t)strlen(delimiter(r, r->nspans));
}

enum range_fit
range_fit(struct range *r, struct margin margin, const char *content_range,
    int64_t length, const char *type, struct range_head *head)
{
	struct span safe;
	int64_t end;

	*head = (struct range_head){ 0 };
	if (!parse_content_range(r, content_range) ||
	    (length != -1 && length != r->sent.last - r->sent.first + 1))
		return (RANGE_UNFIT);
	end = r->size != UNKNOWN ? r->size : r->sent.last + 1;
	for (size_t i = 0; i < r->nspans; i++)
		if (r->spans[i].first == SUFFIX)
			r->spans[i] = (struct span){ end - r->spans[i].last,
				end - 1 };
	clip(r, 0, end - 1);
	if (r->nspans == 0) {
		format_span(r, 0, head->content_range);
		return (RANGE_BEYOND);
	}

	/* A server may send less than it was asked for, and so may we. */
	safe = r->sent;
	if (safe.first > 0)
		safe.first += margin.before;
	if (safe.last != r->size - 1)
		safe.last -= margin.after;
	if (r->spans[0].first < safe.first ||
	    (r->size == UNKNOWN && r->spans[r->nspans - 1].last > safe.last))
		return (RANGE_UNFIT);
	clip(r, safe.first, safe.last);
	if (r->nspans == 0)
		return (RANGE_UNFIT);
	if (r->spans[0].first == 0 && r->spans[0].last == r->size - 1)
		return (RANGE_WHOLE);
	describe(r, type, head);
	return (RANGE_TRIMMED);
}

static void
add_delimiter(const struct range *r, struct buf *out)
{
	const char *text = delimiter(r, r->next);

	buf_add_text(out, text);
}

int
range_trim(struct range *r, const unsigned char *data, size_t len, int last,
    struct buf *out)
{
	int64_t at = r->sent.first, end = at + (int64_t)len, from, to;
	const struct span *span;

	if (end > r->sent.last + 1 || (last && end <= r->sent.last))
		return (-1);
	r->sent.first = end;
	while (len > 0 && r->next < r->nspans &&
	    (span = &r->spans[r->next])->first < end) {
		if (span->first >= at)
			add_delimiter(r, out);
		from = MAX(span->first, at);
		to = MIN(span->last + 1, end);
		buf_add(out, data + (from - at), to - from);
		if (span->last >= end)
			break;
		if (++r->next == r->nspans)
			add_delimiter(r, out);
	}
	return (0);
}
