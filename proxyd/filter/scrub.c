/*
 * Finding secrets in a server's bytes.  This runs in uplink and holds copies of
 * the sandbox's secrets; the text is untrusted.
 *
 * A secret yields a few patterns: itself, its hex, its base64.  Any byte of a
 * pattern may be spelled as an escape.  Two bytes that are neighbours in no
 * spelling cannot lie within a match, so most of a text is stepped over unread.
 *
 * A guest can see what is held back.  If that were exactly what could still
 * become a secret, a server in league with it could guess one byte by byte.  So
 * only a pattern's first few bytes have a say in it.
 */

#include <sys/param.h>

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/base64.h"
#include "base/buf.h"
#include "base/util.h"
#include "scrub.h"

#define SPELLINGS_MAX 10
#define ENCODED_MIN   4	 /* a shorter piece of base64 is found everywhere */
#define FOLDED_MIN    12 /* a shorter secret may be a word in another case */
#define TAIL_MIN      16
#define TELLTALE      4 /* bytes of a pattern that decide what is held back */
#define ESCAPE_MAX    6 /* "\u002f" */
#define BREAK_MAX     4 /* "\r\n", as JSON has it */

/*
 * base64 may break its line, but not this early in a match, or every line that
 * ends with a pattern's first letter would be held back.
 */
#define WRAP_AFTER 4

/* Bytes that begin escapes, so that a match must try them both ways. */
static const char escapers[] = "%\\&";

struct pattern {
	unsigned char *text;
	size_t len;
	int wraps;
	unsigned int escapers; /* a bit for each that it holds */
};

struct value {
	char *name;
	unsigned char *secret;
	size_t len;
};

struct pairs {
	uint64_t bits[(1 << 16) / 64];
};

struct scrub {
	const struct scrub *base; /* or NULL */
	struct value *values;	  /* oldest first */
	size_t nvalues;
	struct pattern *patterns;
	size_t npatterns;
	size_t shortest, longest;
	struct pairs inside; /* neighbours anywhere in a match */
	struct pairs starts; /* a match's first two bytes */
};

/* Escapes, in lower case; they match in either. */
struct spellings {
	char v[SPELLINGS_MAX][8];
	size_t n;
};

static const struct spellings line_breaks = {
	{ "\n", "\r\n", "\\n", "\\r\\n", "%0a" }, 5
};

enum match { MATCH_NONE, MATCH_PARTIAL, MATCH_WHOLE };

static void
spell_as(struct spellings *s, const char *before, unsigned int c,
    unsigned int base, const char *after)
{
	static const char digits[] = "0123456789abcdef";
	char *p = stpcpy(s->v[s->n++], before);

	if (base == 10 && c >= 100)
		*p++ = digits[c / 100];
	if (base != 0) {
		*p++ = digits[c / base % base];
		*p++ = digits[c % base];
	}
	stpcpy(p, after);
}

static void
spell(struct spellings *s, unsigned char c)
{
	static const char *const named[128][2] = {
		[' '] = { "+" },
		['"'] = { "\\\"", "&quot;" },
		['&'] = { "&amp;" },
		['\''] = { "\\'", "&#039;" },
		['/'] = { "\\/" },
		['<'] = { "&lt;" },
		['>'] = { "&gt;" },
		['\\'] = { "\\\\" },
	};

	s->n = 0;
	spell_as(s, "%", c, 16, "");
	spell_as(s, "\\u00", c, 16, "");
	if (isalnum(c))
		return;
	spell_as(s, "%25", c, 16, "");
	spell_as(s, "&#x", c, 16, ";");
	spell_as(s, "&#", c, 10, ";");
	for (int i = 0; c < nitems(named) && i < 2 && named[c][i] != NULL; i++)
		spell_as(s, named[c][i], 0, 0, "");
}

/* Step *at over one of the spellings. */
static enum match
spellings_match(const struct spellings *s, const unsigned char *text,
    size_t len, size_t *at)
{
	enum match result = MATCH_NONE;
	size_t k;

	for (size_t i = 0; i < s->n; i++) {
		for (k = 0; s->v[i][k] != '\0' && *at + k < len &&
		     tolower(text[*at + k]) == s->v[i][k];
		     k++)
			continue;
		if (s->v[i][k] == '\0') {
			*at += k;
			return (MATCH_WHOLE);
		}
		if (*at + k == len)
			result = MATCH_PARTIAL;
	}
	return (result);
}

static unsigned int
escaper_bit(unsigned char c)
{
	const char *p = memchr(escapers, c, sizeof(escapers) - 1);

	return (p == NULL ? 0 : 1U << (p - escapers));
}

static int
begins_escape(unsigned char c)
{
	return (c == '%' || c == '\\' || c == '&' || c == '+');
}

/* escaped says which of the escapers stand for themselves nowhere. */
static enum match
pattern_match(const struct pattern *p, unsigned int escaped,
    const unsigned char *text, size_t len, size_t *end)
{
	struct spellings s;
	enum match m;
	size_t at = 0;
	unsigned char c;

	for (size_t k = 0; k < p->len; k++) {
		c = p->text[k];
		if (p->wraps && k >= WRAP_AFTER && at < len && text[at] != c &&
		    spellings_match(&line_breaks, text, len, &at) ==
			MATCH_PARTIAL)
			return (MATCH_PARTIAL);
		if (at == len)
			return (MATCH_PARTIAL);
		if (text[at] == c &&
		    (escaped == 0 || !(escaped & escaper_bit(c)))) {
			at++;
			continue;
		}
		if (!begins_escape(text[at]))
			return (MATCH_NONE);
		spell(&s, c);
		if ((m = spellings_match(&s, text, len, &at)) != MATCH_WHOLE)
			return (m);
	}
	*end = at;
	return (MATCH_WHOLE);
}

/* A quick way to rule a pattern out, by the first two bytes of text. */
static inline int
begins_otherwise(const struct pattern *p, const unsigned char *text, size_t len)
{
	return (len > 1 && p->len > 1 && memcmp(p->text, text, 2) != 0 &&
	    !begins_escape(text[0]) && !begins_escape(text[1]));
}

/* Mask what matches at the start of text. */
static void
scrub_try(const struct scrub *scrub, const unsigned char *text,
    unsigned char *copy, size_t len)
{
	const struct pattern *p;
	unsigned int escaped;
	enum match m;
	size_t end;

	for (size_t i = 0; i < scrub->npatterns; i++) {
		p = &scrub->patterns[i];
		if (begins_otherwise(p, text, len))
			continue;
		escaped = p->escapers;
		do {
			m = pattern_match(p, escaped, text, len, &end);
			for (size_t k = 0; m == MATCH_WHOLE && k < end; k++)
				if (text[k] != '\r' && text[k] != '\n')
					copy[k] = SCRUB_MASK;
			escaped = (escaped - 1) & p->escapers;
		} while (escaped != p->escapers);
	}
}

/* Whether text could begin, and not finish, any pattern of so many bytes. */
static int
could_go_on(const unsigned char *text, size_t len, size_t left, int base64)
{
	int broken = 0;

	for (size_t i = 0; i < len && left > 0; i++) {
		if (base64 && !broken && (text[i] == '\r' || text[i] == '\n')) {
			broken = text[i] == '\n';
			continue;
		}
		broken = 0;
		if (escaper_bit(text[i]) != 0)
			left += ESCAPE_MAX - 2;
		else if (iscntrl(text[i]) ||
		    (base64 && !isalnum(text[i]) &&
			strchr("+/-_#;", text[i]) == NULL))
			return (0);
		else
			left--;
	}
	return (left > 0);
}

/* Whether a match may begin at the start of text, and end beyond it. */
static int
scrub_is_open(const struct scrub *scrub, const unsigned char *text, size_t len)
{
	const struct pattern *p;
	struct pattern start;
	unsigned int escaped;
	enum match m;
	size_t end;

	for (size_t i = 0; i < scrub->npatterns; i++) {
		p = &scrub->patterns[i];
		if (begins_otherwise(p, text, len))
			continue;
		start = *p;
		start.len = MIN(p->len, TELLTALE);
		escaped = p->escapers;
		do {
			m = pattern_match(&start, escaped, text, len, &end);
			if (m == MATCH_PARTIAL ||
			    (m == MATCH_WHOLE &&
				could_go_on(text + end, len - end,
				    p->len - start.len, p->wraps)))
				return (1);
			escaped = (escaped - 1) & p->escapers;
		} while (escaped != p->escapers);
	}
	return (0);
}

static inline int
pairs_have(const struct pairs *pairs, const unsigned char *two)
{
	unsigned int i = two[0] | two[1] << 8;

	return (pairs->bits[i / 64] >> i % 64 & 1);
}

static inline int
may_start(const struct scrub *scrub, const unsigned char *text, size_t len)
{
	return (len == 1 || pairs_have(&scrub->starts, text));
}

static void
scrub_mask(const struct scrub *scrub, const unsigned char *text,
    unsigned char *copy, size_t len)
{
	size_t at = 0, known = 0, end, i;

	/* Any match from at covers end.  The pairs before known may match. */
	for (; len - at >= scrub->shortest; known = end) {
		end = at + scrub->shortest - 1;
		known = MAX(known, at);
		for (i = end;
		     i > known && pairs_have(&scrub->inside, text + i - 1); i--)
			continue;
		if (i > known) {
			at = i;
			continue;
		}
		if (may_start(scrub, text + at, len - at))
			scrub_try(scrub, text + at, copy + at, len - at);
		at++;
	}
}

size_t
scrub_reach(const struct scrub *scrub)
{
	size_t longest = 0;

	for (; scrub != NULL; scrub = scrub->base)
		longest = MAX(longest, scrub->longest);
	return (longest * (ESCAPE_MAX + BREAK_MAX));
}

static size_t
scrub_scan_own(const struct scrub *scrub, const unsigned char *text,
    unsigned char *copy, size_t len, int last)
{
	size_t reach = scrub->longest * (ESCAPE_MAX + BREAK_MAX);

	scrub_mask(scrub, text, copy, len);
	for (size_t at = len - MIN(len, reach); !last && at < len; at++)
		if (may_start(scrub, text + at, len - at) &&
		    scrub_is_open(scrub, text + at, len - at))
			return (at);
	return (len);
}

size_t
scrub_scan(const struct scrub *scrub, const unsigned char *text,
    unsigned char *copy, size_t len, int last)
{
	size_t settled = len, own;

	for (; scrub != NULL; scrub = scrub->base) {
		own = scrub_scan_own(scrub, text, copy, len, last);
		settled = MIN(settled, own);
	}
	return (settled);
}

static void
pairs_add(struct pairs *pairs, unsigned char a, unsigned char b)
{
	unsigned int i = a | b << 8;

	pairs->bits[i / 64] |= (uint64_t)1 << i % 64;
}

/* The bytes with which one step of a pattern can begin, or end. */
struct edge {
	unsigned char v[4 * SPELLINGS_MAX];
	size_t n;
};

static void
edge_add(struct edge *edge, unsigned char c)
{
	if (memchr(edge->v, c, edge->n) == NULL)
		edge->v[edge->n++] = c;
}

static void
pairs_join(struct pairs *pairs, const struct edge *a, const struct edge *b)
{
	for (size_t i = 0; i < a->n; i++)
		for (size_t j = 0; j < b->n; j++)
			pairs_add(pairs, a->v[i], b->v[j]);
}

/* Add the pairs within the spellings, and note their first and last bytes. */
static void
pairs_spell(struct pairs *pairs, const struct spellings *s, struct edge *first,
    struct edge *last)
{
	const unsigned char *p;

	for (size_t i = 0; i < s->n; i++) {
		p = (const unsigned char *)s->v[i];
		edge_add(first, *p);
		for (; p[1] != '\0'; p++)
			for (int upper = 0; upper < 4; upper++)
				pairs_add(pairs,
				    upper & 1 ? toupper(p[0]) : p[0],
				    upper & 2 ? toupper(p[1]) : p[1]);
		edge_add(last, *p);
		edge_add(last, toupper(*p));
	}
}

static void
scrub_index(struct scrub *scrub, const struct pattern *p)
{
	struct edge before = { 0 }, first, last, break_first = { 0 },
		    break_last = { 0 };
	struct spellings s;

	if (p->wraps)
		pairs_spell(
		    &scrub->inside, &line_breaks, &break_first, &break_last);
	for (size_t k = 0; k < p->len; k++) {
		first = last = (struct edge){ { p->text[k] }, 1 };
		spell(&s, p->text[k]);
		pairs_spell(&scrub->inside, &s, &first, &last);
		pairs_join(&scrub->inside, &before, &first);
		if (k == 0)
			pairs_spell(&scrub->starts, &s, &first, &last);
		if (k == 1)
			pairs_join(&scrub->starts, &before, &first);
		if (k >= WRAP_AFTER) {
			pairs_join(&scrub->inside, &before, &break_first);
			pairs_join(&scrub->inside, &break_last, &first);
		}
		before = last;
	}
	if (p->len == 1)
		memset(&scrub->starts, 0xff, sizeof(scrub->starts));
}

static void
scrub_pattern(struct scrub *scrub, const void *text, size_t len, int wraps)
{
	struct pattern *p;

	for (size_t i = 0; i < scrub->npatterns; i++)
		if (scrub->patterns[i].len == len &&
		    memcmp(scrub->patterns[i].text, text, len) == 0)
			return;
	scrub->patterns = xreallocarray(
	    scrub->patterns, scrub->npatterns + 1, sizeof(*scrub->patterns));
	p = &scrub->patterns[scrub->npatterns++];
	*p = (struct pattern){ memcpy(xcalloc(len, 1), text, len), len, wraps };
	for (size_t k = 0; k < len; k++)
		p->escapers |= escaper_bit(p->text[k]);
	scrub->shortest = MIN(scrub->shortest, len);
	scrub->longest = MAX(scrub->longest, len);
	scrub_index(scrub, p);
}

/* The characters that the secret alone decides, when it follows skip bytes. */
static void
scrub_base64(
    struct scrub *scrub, const struct value *v, size_t skip, struct buf *work)
{
	size_t first = howmany(skip * 8, 6), end = (skip + v->len) * 8 / 6;
	unsigned char *shifted = xcalloc(skip + v->len, 1), *core;

	memcpy(shifted + skip, v->secret, v->len);
	base64_add(work, shifted, skip + v->len);
	core = work->data + first;
	for (int url = 0; url < 2 && end >= first + ENCODED_MIN; url++) {
		scrub_pattern(scrub, core, end - first, 1);
		if (end - first >= WRAP_AFTER + TAIL_MIN)
			scrub_pattern(scrub, core + WRAP_AFTER - 1,
			    end - first - (WRAP_AFTER - 1), 1);
		for (size_t i = 0; i < end - first; i++)
			if (core[i] == '+' || core[i] == '/')
				core[i] = core[i] == '+' ? '-' : '_';
	}
	buf_drop(work, work->len);
	explicit_bzero(shifted, skip + v->len);
	free(shifted);
}

static void
add_hex(struct buf *work, const char *before, unsigned int n, int width,
    const char *digits)
{
	buf_add_text(work, before);
	while (width-- > 0)
		buf_add(work, &digits[n >> 4 * width & 0xf], 1);
}

/* As JSON has it when kept to ASCII: whole characters, not their bytes. */
static void
add_json(struct buf *work, const struct value *v, const char *digits)
{
	unsigned int c;
	size_t more;

	for (size_t i = 0; i < v->len;) {
		if ((c = v->secret[i++]) < 0xc0) {
			buf_add(work, &v->secret[i - 1], 1);
			continue;
		}
		more = c < 0xe0 ? 1 : c < 0xf0 ? 2 : 3;
		for (c &= 0x3f >> more; more > 0 && i < v->len; more--)
			c = c << 6 | (v->secret[i++] & 0x3f);
		if (c > 0xffff) {
			add_hex(work, "\\u", 0xd7c0 + (c >> 10), 4, digits);
			c = 0xdc00 | (c & 0x3ff);
		}
		add_hex(work, "\\u", c, 4, digits);
	}
}

/* Servers fold the case of host names, media types and header names. */
static void
add_folded(struct buf *work, const struct value *v, int (*fold)(int))
{
	for (size_t i = 0; i < v->len; i++)
		buf_add(work, &(unsigned char){ fold(v->secret[i]) }, 1);
}

static void
scrub_take(struct scrub *scrub, struct buf *work)
{
	scrub_pattern(scrub, work->data, work->len, 0);
	buf_drop(work, work->len);
}

static void
scrub_value(struct scrub *scrub, const struct value *v)
{
	static const char *const digits[] = { "0123456789abcdef",
		"0123456789ABCDEF" };
	struct buf work = { 0 };

	/*
	 * Room for the longest form, so that no copy is left behind by growth.
	 */
	buf_reserve(&work, 6 * v->len + 16);
	scrub_pattern(scrub, v->secret, v->len, 0);
	for (size_t skip = 0; skip < 3; skip++)
		scrub_base64(scrub, v, skip, &work);
	for (size_t upper = 0; upper < nitems(digits); upper++) {
		add_json(&work, v, digits[upper]);
		scrub_take(scrub, &work);
		if (v->len >= FOLDED_MIN) {
			add_folded(&work, v, upper ? toupper : tolower);
			scrub_take(scrub, &work);
		}
		if (v->len < ENCODED_MIN)
			continue;
		for (size_t i = 0; i < v->len; i++)
			add_hex(&work, "", v->secret[i], 2, digits[upper]);
		scrub_take(scrub, &work);
	}
	buf_wipe(&work);
}

static void
scrub_clear(struct scrub *scrub)
{
	for (size_t i = 0; i < scrub->npatterns; i++) {
		explicit_bzero(scrub->patterns[i].text, scrub->patterns[i].len);
		free(scrub->patterns[i].text);
	}
	scrub->npatterns = scrub->longest = 0;
	scrub->shortest = SIZE_MAX;
	explicit_bzero(&scrub->inside, sizeof(scrub->inside));
	explicit_bzero(&scrub->starts, sizeof(scrub->starts));
}

static void
scrub_forget(struct scrub *scrub, size_t i)
{
	struct value *v = &scrub->values[i];

	explicit_bzero(v->secret, v->len);
	free(v->secret);
	free(v->name);
	memmove(v, v + 1, (--scrub->nvalues - i) * sizeof(*v));
}

struct scrub *
scrub_new(void)
{
	struct scrub *scrub = xcalloc(1, sizeof(*scrub));

	scrub->shortest = SIZE_MAX;
	return (scrub);
}

struct scrub *
scrub_new_over(const struct scrub *base)
{
	struct scrub *scrub = scrub_new();

	scrub->base = base;
	return (scrub);
}

void
scrub_free(struct scrub *scrub)
{
	if (scrub == NULL)
		return;
	scrub_clear(scrub);
	while (scrub->nvalues > 0)
		scrub_forget(scrub, scrub->nvalues - 1);
	free(scrub->patterns);
	free(scrub->values);
	free(scrub);
}

void
scrub_add(struct scrub *scrub, const char *name, const void *secret, size_t len)
{
	struct value *v;
	size_t kept = 1;
	int dropped = 0;

	if (len == 0)
		return;
	for (size_t i = scrub->nvalues; i-- > 0;) {
		v = &scrub->values[i];
		if (strcmp(v->name, name) != 0)
			continue;
		if (v->len == len && memcmp(v->secret, secret, len) == 0) {
			if (kept == 1)
				return;
			scrub_forget(scrub, i);
		} else if (++kept > SCRUB_KEPT) {
			scrub_forget(scrub, i);
			dropped = 1;
		}
	}
	scrub->values = xreallocarray(
	    scrub->values, scrub->nvalues + 1, sizeof(*scrub->values));
	scrub->values[scrub->nvalues++] = (struct value){ xstrdup(name),
		memcpy(xcalloc(len, 1), secret, len), len };
	if (dropped)
		scrub_clear(scrub);
	for (size_t i = dropped ? 0 : scrub->nvalues - 1; i < scrub->nvalues;
	     i++)
		scrub_value(scrub, &scrub->values[i]);
}

void
scrub_add_original(
    struct scrub *scrub, const char *name, const void *secret, size_t len)
{
	/* No credential has a space in its name. */
	char *other = xasprintf("original %s", name);

	scrub_add(scrub, other, secret, len);
	free(other);
}

int
scrub_is_empty(const struct scrub *scrub)
{
	while (scrub != NULL && scrub->npatterns == 0)
		scrub = scrub->base;
	return (scrub == NULL);
}
