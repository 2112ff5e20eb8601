/*
 * A reply's way through uplink: decoder, frames, mask.  The reply is untrusted.
 *
 * A compressed body begins verbatim.  At the first byte that has to be masked,
 * it starts again decoded if its head still waits, and is spliced otherwise.
 */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "decoder.h"
#include "filter.h"
#include "frames.h"
#include "mask.h"
#include "verbatim.h"

/* So that a margin does not tell a server how long a secret is. */
#define MARGIN_STEP 4096

struct filter {
	struct decoder *decoder; /* or NULL */
	struct frames *frames;	 /* or NULL */
	struct mask mask;
	const char *error;

	enum coding coding;
	struct verbatim *verbatim; /* or NULL */
	int spliced;
	int excuses, excused;
	enum filter_head head;
	int sized;	  /* the head gives the body's length, or will */
	struct buf again; /* input to be filtered anew, ahead of any other */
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
	verbatim_free(filter->verbatim);
	buf_free(&filter->again);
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

struct margin
filter_margin(const struct filter *filter)
{
	int64_t reach = roundup(scrub_reach(filter->mask.scrub), MARGIN_STEP);

	/* What a redaction matches can depend on all that precedes it. */
	if (filter->mask.npatterns > 0 || filter->mask.blanker != NULL)
		return ((struct margin){ RANGE_FAR, reach + MASK_HOLD_MAX });
	return ((struct margin){ reach, reach });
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

static struct frames *
frames_new(enum framing framing)
{
	struct frames *frames;

	if (framing == FRAMING_NONE)
		return (NULL);
	frames = xcalloc(1, sizeof(*frames));
	frames->framing = framing;
	return (frames);
}

void
filter_body(struct filter *filter, enum coding coding, enum framing framing)
{
	filter->frames = frames_new(framing);
	if ((filter->coding = coding) == CODING_IDENTITY)
		return;
	filter->decoder = decoder_new(coding);
	filter->verbatim = verbatim_new(filter->mask.scrub, coding);
	filter->mask.compares = 1;
}

void
filter_excuse_coding(struct filter *filter)
{
	filter->excuses = 1;
}

int
filter_has_excused(const struct filter *filter)
{
	return (filter->excused);
}

void
filter_hold(struct filter *filter, int keep_length)
{
	filter->head = FILTER_HEAD_WAITS;
	filter->sized = keep_length;
}

static void
settle_head(struct filter *f, enum filter_head head)
{
	if (f->head == FILTER_HEAD_WAITS)
		f->head = head;
}

void
filter_release(struct filter *filter)
{
	settle_head(
	    filter, filter->sized ? FILTER_HEAD_SAME : FILTER_HEAD_UNSIZED);
}

enum filter_head
filter_head(const struct filter *filter)
{
	return (filter->head);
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

/* Add a piece to out, decoded and masked. */
static enum filter_status
filter_step(struct filter *f, struct buf *in, int last, struct buf *out)
{
	struct buf decoded = { 0 }, *plain = in;
	enum filter_status status;
	const char *error;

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

/* Take all that has not been sent as new input, to be decoded or not. */
static enum filter_status
filter_again(struct filter *f, int decode)
{
	enum framing framing = decode && f->frames != NULL ?
	    f->frames->framing :
	    FRAMING_NONE;

	f->again = f->verbatim->raw;
	f->verbatim->raw = (struct buf){ 0 };
	verbatim_free(f->verbatim);
	f->verbatim = NULL;
	decoder_free(f->decoder);
	f->decoder = decode ? decoder_new(f->coding) : NULL;
	if (f->decoder != NULL)
		decoder_keeps(f->decoder, f->again.len);
	frames_free(f->frames);
	f->frames = frames_new(framing);
	mask_restart(&f->mask);
	f->error = NULL;
	settle_head(f, decode ? FILTER_HEAD_DECODED : FILTER_HEAD_SAME);
	return (FILTER_MORE);
}

static enum filter_status
filter_found(struct filter *f)
{
	if (f->head == FILTER_HEAD_WAITS)
		return (filter_again(f, 1));
	if (f->sized || f->verbatim->splice.coding == CODING_IDENTITY) {
		f->error = "the compressed reply holds a secret too far in to "
			   "be masked; ask for it uncompressed";
		return (FILTER_FAILED);
	}
	f->spliced = 1;
	return (FILTER_MORE);
}

static enum filter_status
filter_verbatim(struct filter *f, struct buf *in, int last, struct buf *out)
{
	struct verbatim *v = f->verbatim;
	struct buf before = *in, plain = { 0 };
	enum filter_status status;
	int found;

	if (f->head != FILTER_HEAD_WAITS && v->cleared > 0) {
		verbatim_send(v, out);
		return (FILTER_MORE);
	}
	status = filter_step(f, in, last, &plain);
	found = verbatim_add(v, before.data, before.len - in->len, &plain) ==
	    -1;
	buf_free(&plain);
	if (status == FILTER_FAILED) {
		f->excused = f->excuses && decoder_is_mislabelled(f->decoder);
		return (f->excused ? filter_again(f, 0) : FILTER_FAILED);
	}
	if (found || f->mask.changed)
		return (filter_found(f));

	verbatim_clear(v, f->decoder);
	if (status == FILTER_DONE)
		settle_head(f, FILTER_HEAD_SAME);
	else if (verbatim_is_full(v))
		filter_release(f);
	if (f->head != FILTER_HEAD_WAITS && v->cleared > 0)
		return (FILTER_MORE);
	return (status);
}

static enum filter_status
filter_spliced(struct filter *f, struct buf *in, int last, struct buf *out)
{
	struct verbatim *v = f->verbatim;
	enum filter_status status = FILTER_MORE;

	if (v->plain.len == 0)
		status = filter_step(f, in, last, &v->plain);
	verbatim_splice(v, out);
	if (status != FILTER_FAILED && v->plain.len > 0)
		return (FILTER_MORE);
	if (status == FILTER_DONE)
		splice_end(&v->splice, out);
	return (status);
}

enum filter_status
filter_run(struct filter *f, struct buf *in, int last, struct buf *out)
{
	if (f->error != NULL)
		return (FILTER_FAILED);
	if (f->verbatim != NULL)
		return ((f->spliced ? filter_spliced : filter_verbatim)(
		    f, in, last, out));
	if (f->again.len == 0)
		return (filter_step(f, in, last, out));
	if (filter_step(f, &f->again, 0, out) == FILTER_FAILED)
		return (FILTER_FAILED);
	if (f->again.len == 0) {
		buf_free(&f->again);
		if (f->decoder != NULL)
			decoder_keeps(f->decoder, 0);
	}
	return (FILTER_MORE);
}

const char *
filter_error(const struct filter *filter)
{
	return (filter->error);
}
