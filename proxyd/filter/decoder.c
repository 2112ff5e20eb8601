/* Decompression.  This runs in uplink, on a server's untrusted bytes. */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#include <zlib.h>
#include <zstd.h>

#include "decoder.h"
#include "util.h"

#define ZSTD_WINDOW_BITS 23 /* RFC 9659 */

/* Past the allowance, no more than deflate can do at its very best. */
#define EXPANSION_FREE	(64 * MIB)
#define EXPANSION_RATIO 1040

/*
 * For all of a process's zstd windows and whole messages.  zlib's state is
 * small and of one size, so the number of streams bounds that.
 */
#define BUDGET (64 * MIB)

struct decoder {
	enum coding coding;
	z_stream zlib;
	int zlib_open;
	ZSTD_DStream *zstd;
	int unfinished; /* within a member or frame */
	uint64_t taken, given;
	size_t kept, charged;
};

static size_t spent;

struct decoder *
decoder_new(enum coding coding)
{
	struct decoder *decoder = xcalloc(1, sizeof(*decoder));

	decoder->coding = coding;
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

	d->charged = d->kept + ZSTD_sizeof_DStream(d->zstd);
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
	z_stream *z = &d->zlib;
	int rv;

	if (!d->zlib_open) {
		if (inflateInit2(z, decoder_window(d, in->data[0])) != Z_OK)
			return (-1);
		d->zlib_open = 1;
	} else if (!d->unfinished &&
	    (d->coding != CODING_GZIP || inflateReset(z) != Z_OK)) {
		return (-1);
	}
	z->next_in = in->data;
	z->avail_in = MIN(in->len, FILTER_PIECE);
	z->next_out = buf_reserve(out, FILTER_PIECE);
	z->avail_out = FILTER_PIECE;
	rv = inflate(z, Z_SYNC_FLUSH);
	buf_drop(in, MIN(in->len, FILTER_PIECE) - z->avail_in);
	out->len += FILTER_PIECE - z->avail_out;
	d->unfinished = rv != Z_STREAM_END;
	return (rv == Z_OK || rv == Z_STREAM_END || rv == Z_BUF_ERROR ? 0 : -1);
}

static int
decoder_zstd(struct decoder *d, struct buf *in, struct buf *out)
{
	ZSTD_inBuffer from = { in->data, in->len, 0 };
	ZSTD_outBuffer to = { buf_reserve(out, FILTER_PIECE), FILTER_PIECE, 0 };
	size_t rv;

	if (d->zstd == NULL &&
	    ((d->zstd = ZSTD_createDStream()) == NULL ||
		ZSTD_isError(ZSTD_DCtx_setParameter(
		    d->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS))))
		return (-1);
	if (ZSTD_isError(rv = ZSTD_decompressStream(d->zstd, &to, &from)))
		return (-1);
	buf_drop(in, from.pos);
	out->len += to.pos;
	d->unfinished = rv != 0;
	return (0);
}

enum filter_status
decoder_run(struct decoder *d, struct buf *in, int last, struct buf *out,
    const char **error)
{
	size_t had = in->len, start = out->len;
	int rv = 0;

	if (d->coding == CODING_UNKNOWN) {
		*error = "the reply's content coding cannot be scanned";
		return (FILTER_FAILED);
	}
	if (in->len > 0 || d->unfinished)
		rv = d->coding == CODING_ZSTD ? decoder_zstd(d, in, out) :
						decoder_zlib(d, in, out);
	d->taken += had - in->len;
	d->given += out->len - start;

	if (rv == -1)
		*error = "the compressed reply is corrupt";
	else if (decoder_charge(d) == -1)
		*error = "too many compressed replies are under way at once";
	else if (d->given > EXPANSION_FREE + d->taken * EXPANSION_RATIO)
		*error = "the compressed reply expands too far";
	else if (in->len > 0 || out->len - start == FILTER_PIECE)
		return (FILTER_MORE);
	else if (last && d->unfinished)
		*error = "the compressed reply ends early";
	else
		return (last ? FILTER_DONE : FILTER_HUNGRY);
	return (FILTER_FAILED);
}
