/* Decompression.  This runs in uplink, on a server's untrusted bytes. */

#include <sys/param.h>

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include <brotli/decode.h>
#include <zlib.h>
#include <zstd.h>

#include "base/util.h"
#include "decoder.h"
#include "splice.h"

/* In a z_stream's data_type. */
#define ZLIB_SPARE_BITS 7
#define ZLIB_LAST_BLOCK 64
#define ZLIB_BLOCK_END	128

#define ZSTD_WINDOW_BITS 23 /* RFC 9659 */
#define ZSTD_HEAD_MAX	 18
#define ZSTD_CHECKSUM	 0x04 /* in a frame's fifth byte */
#define ZSTD_RLE	 1    /* a type of block, which holds one byte */

/* Past the allowance, no more than deflate can do at its very best. */
#define EXPANSION_FREE	(64 * MIB)
#define EXPANSION_RATIO 1040

/*
 * For all of a process's zstd and Brotli windows, and what callers keep.
 * zlib's state is small and of one size, so the number of streams bounds that.
 */
#define BUDGET (64 * MIB)

struct decoder {
	enum coding coding;
	int unfinished; /* within a member or frame */
	int full;	/* the last run filled its output */
	int broken;
	enum decoder_place place;
	struct splice splice;
	uint64_t taken, given;
	size_t kept, charged;
	unsigned char magic[2]; /* the stream's first bytes */
	size_t magic_len;

	z_stream zlib;
	int zlib_open;

	/* libzstd does not say where blocks end, so their heads are read here.
	 */
	ZSTD_DStream *zstd;
	enum { AT_FRAME_HEAD, AT_BLOCK_HEAD, IN_BLOCK, IN_LAST_BLOCK } part;
	unsigned char head[ZSTD_HEAD_MAX];
	size_t head_len, block_left;

	BrotliDecoderState *brotli;
	size_t brotli_size;
};

static size_t spent;

struct decoder *
decoder_new(enum coding coding)
{
	struct decoder *decoder = xcalloc(1, sizeof(*decoder));

	decoder->coding = coding;
	if (coding != CODING_BROTLI)
		decoder->splice.coding = coding;
	return (decoder);
}

void
decoder_free(struct decoder *decoder)
{
	if (decoder == NULL)
		return;
	if (decoder->zlib_open)
		inflateEnd(&decoder->zlib);
	ZSTD_freeDStream(decoder->zstd);
	BrotliDecoderDestroyInstance(decoder->brotli);
	spent -= decoder->charged;
	free(decoder);
}

void
decoder_keeps(struct decoder *decoder, size_t len)
{
	decoder->kept = len;
}

static int
decoder_charge(struct decoder *d)
{
	size_t before = d->charged;

	d->charged = d->kept + ZSTD_sizeof_DStream(d->zstd) + d->brotli_size;
	spent = spent - before + d->charged;
	return (d->charged > before && spent > BUDGET ? -1 : 0);
}

/*
 * Some servers send "deflate" without zlib's wrapper, which this byte begins.
 */
static int
decoder_window(const struct decoder *d, unsigned char first)
{
	if (d->coding == CODING_GZIP)
		return (16 + MAX_WBITS);
	return ((first & 0x8f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS);
}

static int
decoder_zlib(struct decoder *d, struct buf *in, struct buf *out)
{
	struct splice *s = &d->splice;
	z_stream *z = &d->zlib;
	size_t len = MIN(in->len, FILTER_PIECE);
	int rv, window;

	if (!d->zlib_open) {
		window = decoder_window(d, in->data[0]);
		if (inflateInit2(z, window) != Z_OK)
			return (-1);
		d->zlib_open = 1;
		s->checked = window > 0;
	} else if (!d->unfinished &&
	    (d->coding != CODING_GZIP || inflateReset(z) != Z_OK)) {
		return (-1);
	}
	z->next_in = in->data;
	z->avail_in = len;
	z->next_out = buf_reserve(out, FILTER_PIECE);
	z->avail_out = FILTER_PIECE;
	rv = inflate(z, Z_BLOCK);
	if ((len -= z->avail_in) > 0)
		s->bits = in->data[len - 1];
	buf_drop(in, len);
	out->len += FILTER_PIECE - z->avail_out;
	d->unfinished = rv != Z_STREAM_END;

	/* After the last block, another run reaches the stream's end. */
	d->full = z->avail_out == 0 || (z->data_type & ZLIB_BLOCK_END);
	d->place = d->full ? DECODER_BUSY : DECODER_DRAINED;
	if ((z->data_type & (ZLIB_BLOCK_END | ZLIB_LAST_BLOCK)) ==
	    ZLIB_BLOCK_END) {
		d->place = DECODER_BOUNDARY;
		s->nbits = (8 - (z->data_type & ZLIB_SPARE_BITS)) % 8;
		s->check = z->adler;
		s->size = z->total_out;
	}
	return (rv == Z_OK || rv == Z_STREAM_END || rv == Z_BUF_ERROR ? 0 : -1);
}

/* Follow one more byte of a frame's head, or of a block's. */
static int
zstd_follow_head(struct decoder *d, unsigned char c)
{
	struct splice *s = &d->splice;
	uint32_t word;

	if (d->head_len == sizeof(d->head))
		return (-1);
	d->head[d->head_len++] = c;
	word = d->head[0] | d->head[1] << 8 | d->head[2] << 16;
	if (d->part == AT_FRAME_HEAD) {
		s->promised = ZSTD_getFrameContentSize(d->head, d->head_len);
		if (s->promised == ZSTD_CONTENTSIZE_ERROR)
			return (0);
		s->checked = (d->head[4] & ZSTD_CHECKSUM) != 0;
		s->size = 0;
		XXH64_reset(&s->hash, 0);
		/* A frame of any other kind is skipped, and has no blocks. */
		d->part = word == (ZSTD_MAGICNUMBER & 0xffffff) ?
		    AT_BLOCK_HEAD :
		    IN_LAST_BLOCK;
	} else if (d->head_len == 3) {
		d->block_left = (word >> 1 & 3) == ZSTD_RLE ? 1 : word >> 3;
		d->part = word & 1 ? IN_LAST_BLOCK : IN_BLOCK;
	} else
		return (0);
	d->head_len = 0;
	return (0);
}

/* Give libzstd no more than the part of the frame that it is in. */
static int
zstd_step(struct decoder *d, struct buf *in, ZSTD_outBuffer *to)
{
	ZSTD_inBuffer from = { in->data, in->len, 0 };
	size_t rv, start = to->pos;

	if (d->part == IN_BLOCK)
		from.size = MIN(from.size, d->block_left);
	else if (d->part != IN_LAST_BLOCK)
		from.size = MIN(from.size, 1);
	if (ZSTD_isError(rv = ZSTD_decompressStream(d->zstd, to, &from)))
		return (-1);
	d->splice.size += to->pos - start;
	if (d->splice.checked)
		XXH64_update(&d->splice.hash, (const char *)to->dst + start,
		    to->pos - start);
	if (d->part == IN_BLOCK)
		d->block_left -= from.pos;
	else if (d->part != IN_LAST_BLOCK && from.pos > 0 &&
	    zstd_follow_head(d, in->data[0]) == -1)
		return (-1);
	buf_drop(in, from.pos);

	d->full = to->pos == to->size;
	if (!(d->unfinished = rv != 0))
		d->part = AT_FRAME_HEAD;
	else if (d->part == IN_BLOCK && d->block_left == 0 && !d->full) {
		d->part = AT_BLOCK_HEAD;
		d->place = DECODER_BOUNDARY;
	}
	return (0);
}

static int
decoder_zstd(struct decoder *d, struct buf *in, struct buf *out)
{
	ZSTD_outBuffer to = { buf_reserve(out, FILTER_PIECE), FILTER_PIECE, 0 };

	if (d->zstd == NULL &&
	    ((d->zstd = ZSTD_createDStream()) == NULL ||
		ZSTD_isError(ZSTD_DCtx_setParameter(
		    d->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS))))
		return (-1);
	/* A part of a block shows its literals before libzstd gives any. */
	d->place = DECODER_BUSY;
	do
		if (zstd_step(d, in, &to) == -1)
			return (-1);
	while (in->len > 0 && d->unfinished && !d->full &&
	    d->place == DECODER_BUSY);
	out->len += to.pos;
	return (0);
}

static void *
brotli_alloc(void *arg, size_t size)
{
	struct decoder *d = arg;
	void *p = malloc(size);

	d->brotli_size += malloc_usable_size(p);
	return (p);
}

static void
brotli_free(void *arg, void *p)
{
	struct decoder *d = arg;

	d->brotli_size -= malloc_usable_size(p);
	free(p);
}

/* libbrotli does not say where blocks end, so any pause stands for that. */
static int
decoder_brotli(struct decoder *d, struct buf *in, struct buf *out)
{
	size_t len = MIN(in->len, FILTER_PIECE), left = len;
	size_t room = FILTER_PIECE;
	const uint8_t *from = in->data;
	uint8_t *to = buf_reserve(out, room);
	BrotliDecoderResult rv;

	if (d->brotli != NULL && !d->unfinished)
		return (-1);
	if (d->brotli == NULL &&
	    (d->brotli = BrotliDecoderCreateInstance(
		 brotli_alloc, brotli_free, d)) == NULL)
		return (-1);
	rv = BrotliDecoderDecompressStream(
	    d->brotli, &left, &from, &room, &to, NULL);
	buf_drop(in, len - left);
	out->len += FILTER_PIECE - room;
	d->unfinished = rv != BROTLI_DECODER_RESULT_SUCCESS;
	d->full = room == 0 || BrotliDecoderHasMoreOutput(d->brotli);
	d->place = d->full ? DECODER_BUSY : DECODER_BOUNDARY;
	return (rv == BROTLI_DECODER_RESULT_ERROR ? -1 : 0);
}

static int
decoder_step(struct decoder *d, struct buf *in, struct buf *out)
{
	/* Clients overlook padding after a stream's end. */
	while (!d->unfinished && d->taken > 0 && in->len > 0 &&
	    strchr("\r\n", in->data[0]) != NULL)
		buf_drop(in, 1);
	if (in->len == 0 && !(d->unfinished && d->full))
		return (0);
	if (d->coding == CODING_BROTLI)
		return (decoder_brotli(d, in, out));
	if (d->coding == CODING_ZSTD)
		return (decoder_zstd(d, in, out));
	return (decoder_zlib(d, in, out));
}

enum filter_status
decoder_run(struct decoder *d, struct buf *in, int last, struct buf *out,
    const char **error)
{
	size_t had = in->len, start = out->len;

	while (d->magic_len < MIN(sizeof(d->magic), d->taken + in->len)) {
		d->magic[d->magic_len] = in->data[d->magic_len - d->taken];
		d->magic_len++;
	}
	d->broken = decoder_step(d, in, out) == -1;
	d->taken += had - in->len;
	d->given += out->len - start;

	if (d->broken)
		*error = "the compressed reply is corrupt";
	else if (decoder_charge(d) == -1)
		*error = "too many compressed replies are under way at once";
	else if (d->given > EXPANSION_FREE + d->taken * EXPANSION_RATIO)
		*error = "the compressed reply expands too far";
	else if (in->len > 0 || (d->unfinished && d->full))
		return (FILTER_MORE);
	else if ((d->broken = last && d->unfinished))
		*error = "the compressed reply ends early";
	else
		return (last ? FILTER_DONE : FILTER_HUNGRY);
	return (FILTER_FAILED);
}

/*
 * Clients decode more than we do: curl takes zlib's format for gzip, and zstd
 * with a larger window.  Brotli has no magic number to go by.
 */
static int
may_be_compressed(const struct decoder *d)
{
	unsigned int word = d->magic[0] << 8 | d->magic[1];
	int is_gzip = d->magic[0] == 0x1f;
	int is_zlib = (d->magic[0] & 0x8f) == Z_DEFLATED &&
	    (d->magic_len == 1 || word % 31 == 0);
	int is_zstd = word == 0x28b5 || (word & 0xf0ff) == 0x502a;

	return (is_gzip || is_zlib || is_zstd || d->coding == CODING_BROTLI);
}

int
decoder_is_mislabelled(const struct decoder *d)
{
	return (d->broken && d->given == 0 && !may_be_compressed(d));
}

enum decoder_place
decoder_place(const struct decoder *d, uint64_t *given, struct splice *splice)
{
	*given = d->given;
	*splice = (struct splice){ d->splice.coding };
	if (!d->unfinished)
		return (DECODER_BOUNDARY);
	if (d->place != DECODER_BOUNDARY) {
		splice->coding = CODING_IDENTITY;
		return (d->place);
	}
	*splice = d->splice;
	splice->open = 1;
	splice->bits &= (1U << splice->nbits) - 1;
	return (DECODER_BOUNDARY);
}
