/* Deciding which of a server's compressed bytes may go on to the guest. */

#include <sys/param.h>

#include <stdlib.h>

#include "base/util.h"
#include "verbatim.h"

/* What one reply may hold, until all of them together hold too much. */
#define HOLD_MAX   (4 * MIB)
#define HOLD_TOTAL (16 * MIB)
#define HOLD_MIN   (32 * KIB)

/* zlib's partial flush ends this far past a block, and within another. */
#define PARTIAL_FLUSH 2

static size_t total;

static void
count(struct verbatim *v)
{
	if (v->raw.len == 0)
		buf_free(&v->raw);
	if (v->plain.len == 0)
		buf_free(&v->plain);
	total -= v->counted;
	v->counted = v->raw.len + v->plain.len;
	total += v->counted;
}

static size_t
hold_max(void)
{
	return (total > HOLD_TOTAL ? HOLD_MIN : HOLD_MAX);
}

struct verbatim *
verbatim_new(const struct scrub *scrub, enum coding coding)
{
	struct verbatim *v = xcalloc(1, sizeof(*v));

	if (coding != CODING_BROTLI)
		v->splice.coding = coding;
	mask_init(&v->mask, scrub, NULL);
	v->mask.compares = 1;
	return (v);
}

void
verbatim_free(struct verbatim *v)
{
	if (v == NULL)
		return;
	total -= v->counted;
	buf_free(&v->raw);
	buf_free(&v->plain);
	mask_clear(&v->mask);
	free(v);
}

int
verbatim_add(struct verbatim *v, const unsigned char *raw, size_t len,
    const struct buf *plain)
{
	struct buf unused = { 0 };
	const char *error = mask_run(&v->mask, raw, len, 0, &unused);

	buf_free(&unused);
	buf_add(&v->raw, raw, len);
	buf_add(&v->plain, plain->data, plain->len);
	v->searched += plain->len;
	count(v);
	return (error != NULL || v->mask.changed ? -1 : 0);
}

static void
reach_mark(struct verbatim *v)
{
	if (!v->mark.set || v->searched < v->mark.searched)
		return;
	v->mark.set = 0;
	v->cleared = v->mark.raw;
	v->splice = v->mark.splice;
	buf_drop(&v->plain, v->plain.len - (v->searched - v->mark.searched));
}

/* Whether the bytes of a block that has not ended must go nonetheless. */
static int
cannot_wait(const struct verbatim *v)
{
	size_t waiting = v->raw.len - v->cleared;

	return (waiting > hold_max() ||
	    (v->splice.nbits > 0 && waiting <= PARTIAL_FLUSH));
}

void
verbatim_clear(struct verbatim *v, struct decoder *decoder)
{
	enum decoder_place place;

	reach_mark(v);
	if (!v->mark.set) {
		place = decoder_place(
		    decoder, &v->mark.searched, &v->mark.splice);
		v->mark.set = place == DECODER_BOUNDARY ||
		    (place == DECODER_DRAINED && cannot_wait(v));
		/* A byte that the next block shares waits for that block. */
		v->mark.raw = v->raw.len - (v->mark.splice.nbits > 0);
		reach_mark(v);
	}
	if (v->plain.len > hold_max())
		v->splice.coding = CODING_IDENTITY;
	if (v->splice.coding == CODING_IDENTITY)
		buf_drop(&v->plain, v->plain.len);
	count(v);
	decoder_keeps(decoder, v->counted);
}

int
verbatim_is_full(const struct verbatim *v)
{
	return (v->raw.len > hold_max());
}

void
verbatim_send(struct verbatim *v, struct buf *out)
{
	size_t len = MIN(v->cleared, FILTER_PIECE);

	buf_add(out, v->raw.data, len);
	buf_drop(&v->raw, len);
	v->cleared -= len;
	if (v->mark.set)
		v->mark.raw -= len;
	count(v);
}

void
verbatim_splice(struct verbatim *v, struct buf *out)
{
	size_t len = MIN(v->plain.len, FILTER_PIECE);

	splice_add(&v->splice, v->plain.data, len, out);
	buf_drop(&v->plain, len);
	buf_free(&v->raw);
	count(v);
}
