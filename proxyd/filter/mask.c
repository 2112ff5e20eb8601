/* Masking a server's untrusted bytes as they stream through uplink. */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/util.h"
#include "blanker.h"
#include "mask.h"

#define PATTERN_STEPS_MAX 2000000 /* from one starting point */
#define PATTERN_HEAP_KIB  (16 << 10)

void
mask_init(
    struct mask *mask, const struct scrub *scrub, const struct verdict *verdict)
{
	struct redact *redact;

	mask->scrub = scrub;
	for (size_t i = 0; verdict != NULL && i < verdict->nrules; i++) {
		if ((redact = verdict->rules[i]->redact) == NULL)
			continue;
		mask->redacts[mask->nredacts++] = redact_hold(redact);
		mask->npatterns += redact->patterns.n;
		if (redact->json_fields.n > 0 && mask->blanker == NULL)
			mask->blanker = xcalloc(1, sizeof(*mask->blanker));
	}
	if (mask->npatterns > 0)
		mask->resume = xcalloc(mask->npatterns, sizeof(*mask->resume));
}

void
mask_clear(struct mask *mask)
{
	while (mask->nredacts > 0)
		redact_release(mask->redacts[--mask->nredacts]);
	free(mask->blanker);
	free(mask->resume);
	buf_free(&mask->seen);
	buf_free(&mask->held);
}

void
mask_restart(struct mask *mask)
{
	buf_free(&mask->seen);
	buf_free(&mask->held);
	for (size_t i = 0; i < mask->npatterns; i++)
		mask->resume[i] = 0;
	if (mask->blanker != NULL)
		memset(mask->blanker, 0, sizeof(*mask->blanker));
}

/*
 * Mask the matches from *at on, and leave *at where the next could begin.  copy
 * lacks the first context bytes of text.
 */
static int
pattern_scan(const pcre2_code *code, const unsigned char *text, size_t context,
    unsigned char *copy, size_t len, int last, size_t *at)
{
	static pcre2_match_data *match;
	static pcre2_match_context *limits;
	const PCRE2_SIZE *span;
	int rv;

	if (match == NULL) {
		if ((match = pcre2_match_data_create(1, NULL)) == NULL ||
		    (limits = pcre2_match_context_create(NULL)) == NULL)
			fatalx("out of memory");
		pcre2_set_match_limit(limits, PATTERN_STEPS_MAX);
		pcre2_set_heap_limit(limits, PATTERN_HEAP_KIB);
	}
	span = pcre2_get_ovector_pointer(match);
	while (*at < len) {
		rv = pcre2_match(code, text, len, *at,
		    PCRE2_NOTEMPTY | (last ? 0 : PCRE2_PARTIAL_HARD), match,
		    limits);
		if (rv == PCRE2_ERROR_NOMATCH) {
			*at = len;
		} else if (rv == PCRE2_ERROR_PARTIAL) {
			*at = MAX(*at, span[0]);
			break;
		} else if (rv < 0 || span[0] < *at || span[1] <= span[0]) {
			return (-1);
		} else {
			memset(copy + (span[0] - context), SCRUB_MASK,
			    span[1] - span[0]);
			*at = span[1];
		}
	}
	return (0);
}

/* Returns how much of copy is settled, or -1. */
static ssize_t
mask_scan(const struct mask *mask, size_t *resume, const unsigned char *text,
    size_t context, unsigned char *copy, size_t len, int last)
{
	size_t settled, from_start;
	size_t *at;

	settled = scrub_scan(mask->scrub, text + context, copy, len, last);
	for (size_t i = 0; i < mask->nredacts; i++)
		for (size_t j = 0; j < mask->redacts[i]->patterns.n; j++) {
			from_start = 0;
			at = resume != NULL ? resume++ : &from_start;
			if (pattern_scan(mask->redacts[i]->compiled[j], text,
				context, copy, context + len, last, at) == -1)
				return (-1);
			settled = MIN(settled, *at - context);
		}
	return ((ssize_t)settled);
}

/* Forget the first n bytes of text, which is either seen or new to it. */
static void
mask_advance(struct mask *mask, const unsigned char *text, size_t len, size_t n)
{
	if (mask->seen.len > 0)
		buf_drop(&mask->seen, n);
	else
		buf_add(&mask->seen, text + n, len - n);
	for (size_t i = 0; i < mask->npatterns; i++)
		mask->resume[i] -= n;
}

const char *
mask_run(struct mask *mask, const unsigned char *data, size_t len, int last,
    struct buf *out)
{
	size_t context = mask->seen.len - mask->held.len, keep = 0;
	size_t total = mask->held.len + len;
	const unsigned char *text = len > 0 ? data : (const unsigned char *)"";
	unsigned char *copy = buf_reserve(out, total);
	ssize_t settled;

	if (mask->held.len > 0)
		memcpy(copy, mask->held.data, mask->held.len);
	memcpy(copy + mask->held.len, text, len);
	if (mask->blanker != NULL)
		blanker_scan(mask->blanker, mask->redacts, mask->nredacts, text,
		    copy + mask->held.len, len);
	if (mask->seen.len > 0) {
		buf_add(&mask->seen, text, len);
		text = mask->seen.data;
	}
	settled = mask_scan(
	    mask, mask->resume, text, context, copy, total, last);
	if (settled == -1)
		return ("a redaction pattern takes too long on this reply");
	if (mask->compares && memcmp(copy, text + context, total) != 0)
		mask->changed = 1;
	out->len += settled;
	if (total - settled > MASK_HOLD_MAX)
		return ("a redaction pattern's match is too long");

	buf_drop(&mask->held, mask->held.len);
	buf_add(&mask->held, copy + settled, total - settled);
	if (mask->npatterns > 0 && !last)
		keep = MIN(context + settled, PATTERN_CONTEXT);
	mask_advance(mask, text, context + total, context + settled - keep);
	if (last && mask->blanker != NULL)
		memset(mask->blanker, 0, sizeof(*mask->blanker));
	return (NULL);
}

void
mask_text(const struct mask *mask, unsigned char *text, size_t len)
{
	static struct buf sent;

	if (len == 0 || (mask->npatterns == 0 && scrub_is_empty(mask->scrub)))
		return;
	buf_add(&sent, text, len);
	if (mask_scan(mask, NULL, sent.data, 0, text, len, 1) == -1)
		memset(text, SCRUB_MASK, len);
	buf_drop(&sent, len);
}
