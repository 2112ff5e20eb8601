/*
 * A reply's way through uplink: decoder, frames, mask.  The reply is untrusted.
 */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "decoder.h"
#include "filter.h"
#include "frames.h"
#include "mask.h"
#include "util.h"

struct filter {
	struct decoder *decoder; /* or NULL */
	struct frames *frames;	 /* or NULL */
	struct mask mask;
	const char *error;
};

struct filter *
filter_new(const struct scrub *scrub, const struct verdict *verdict)
{
	struct filter *filter = xcalloc(1, sizeof(*filter));

	mask_init(&filter->mask, scrub, verdict);
	return (filter);
}

void
filter_free(struct filter *filter)
{
	if (filter == NULL)
		return;
	decoder_free(filter->decoder);
	frames_free(filter->frames);
	mask_clear(&filter->mask);
	free(filter);
}

int
filter_is_idle(const struct filter *filter)
{
	return (scrub_is_empty(filter->mask.scrub) &&
	    filter->mask.npatterns == 0 && filter->mask.blanker == NULL);
}

static int
strings_cover(const struct strings *have, const struct strings *want)
{
	for (size_t i = 0; i < want->n; i++)
		if (!strings_contain(have, want->v[i]))
			return (0);
	return (1);
}

static int
filter_has(const struct filter *filter, const struct redact *want)
{
	const struct redact *have;

	for (size_t i = 0; i < filter->mask.nredacts; i++) {
		have = filter->mask.redacts[i];
		if (strings_cover(&have->headers, &want->headers) &&
		    strings_cover(&have->json_fields, &want->json_fields) &&
		    strings_cover(&have->patterns, &want->patterns))
			return (1);
	}
	return (0);
}

int
filter_covers(const struct filter *filter, const struct verdict *verdict)
{
	for (size_t i = 0; i < verdict->nrules; i++)
		if (verdict->rules[i]->redact != NULL &&
		    !filter_has(filter, verdict->rules[i]->redact))
			return (0);
	return (1);
}

int
filter_drops(const struct filter *filter, const char *name, size_t len)
{
	const struct strings *names;

	for (size_t i = 0; i < filter->mask.nredacts; i++) {
		names = &filter->mask.redacts[i]->headers;
		for (size_t j = 0; j < names->n; j++)
			if (strlen(names->v[j]) == len &&
			    strncasecmp(names->v[j], name, len) == 0)
				return (1);
	}
	return (0);
}

void
filter_text(struct filter *filter, void *text, size_t len)
{
	mask_text(&filter->mask, text, len);
}

void
filter_body(struct filter *filter, enum coding coding, enum framing framing)
{
	if (coding != CODING_IDENTITY)
		filter->decoder = decoder_new(coding);
	if (framing != FRAMING_NONE) {
		filter->frames = xcalloc(1, sizeof(*filter->frames));
		filter->frames->framing = framing;
	}
}

/* Mask len bytes of plain, and take them from it. */
static const char *
filter_plain(
    struct filter *f, struct buf *plain, size_t len, int last, struct buf *out)
{
	const char *error;

	if (f->frames == NULL)
		error = mask_run(&f->mask, plain->data, len, last, out);
	else if ((error = frames_run(
		      f->frames, &f->mask, plain->data, len, out)) == NULL &&
	    last)
		error = frames_end(f->frames);
	buf_drop(plain, len);
	return (error);
}

enum filter_status
filter_run(struct filter *f, struct buf *in, int last, struct buf *out)
{
	struct buf decoded = { 0 }, *plain = in;
	enum filter_status status;
	const char *error;

	if (f->error != NULL)
		return (FILTER_FAILED);
	if (f->decoder != NULL) {
		plain = &decoded;
		status = decoder_run(f->decoder, in, last, plain, &f->error);
	} else if (in->len > FILTER_PIECE) {
		status = FILTER_MORE;
	} else {
		status = last ? FILTER_DONE : FILTER_HUNGRY;
	}
	error = filter_plain(f, plain, MIN(plain->len, FILTER_PIECE),
	    status == FILTER_DONE, out);
	buf_free(&decoded);
	if (f->error == NULL)
		f->error = error;
	return (f->error != NULL ? FILTER_FAILED : status);
}

const char *
filter_error(const struct filter *filter)
{
	return (filter->error);
}
