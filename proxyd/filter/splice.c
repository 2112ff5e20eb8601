/* Writing stored blocks, as in RFCs 1950, 1951, 1952 and 8878. */

#include <sys/param.h>

#include <zlib.h>

#include "splice.h"

#define DEFLATE_BLOCK_MAX 0xffff
#define ZSTD_BLOCK_MAX	  1024 /* the smallest window that a frame may have */

static void
add_little(struct buf *out, uint64_t n, int width)
{
	for (; width > 0; width--, n >>= 8)
		buf_add(out, &(unsigned char){ n & 0xff }, 1);
}

static void
splice_open(struct splice *s, struct buf *out)
{
	*s = (struct splice){ s->coding, .open = 1,
		.checked = s->coding != CODING_ZSTD,
		.check = s->coding == CODING_DEFLATE, .promised = UINT64_MAX };
	if (s->coding == CODING_GZIP)
		buf_add(out, "\x1f\x8b\x08\0\0\0\0\0\0\xff", 10);
	else if (s->coding == CODING_DEFLATE)
		buf_add(out, "\x78\x01", 2);
	else
		buf_add(out, "\x28\xb5\x2f\xfd\0\0", 6);
}

static void
add_block_head(struct splice *s, int final, size_t len, struct buf *out)
{
	if (s->coding == CODING_ZSTD) {
		add_little(out, len << 3 | final, 3);
		return;
	}
	add_little(out, s->bits | final << s->nbits, howmany(s->nbits + 3, 8));
	s->bits = s->nbits = 0;
	add_little(out, len, 2);
	add_little(out, ~len, 2);
}

void
splice_add(
    struct splice *s, const unsigned char *data, size_t len, struct buf *out)
{
	size_t n;

	for (; len > 0; data += n, len -= n) {
		if (s->open && s->coding == CODING_ZSTD &&
		    s->size >= s->promised)
			splice_end(s, out);
		if (!s->open)
			splice_open(s, out);
		if (s->coding == CODING_ZSTD) {
			n = MIN(len, ZSTD_BLOCK_MAX);
			n = MIN(n, s->promised - s->size);
			XXH64_update(&s->hash, data, n);
		} else {
			n = MIN(len, DEFLATE_BLOCK_MAX);
			s->check = (s->coding == CODING_GZIP ? crc32 : adler32)(
			    s->check, data, n);
		}
		add_block_head(s, 0, n, out);
		buf_add(out, data, n);
		s->size += n;
	}
}

void
splice_end(struct splice *s, struct buf *out)
{
	if (!s->open)
		splice_open(s, out);
	s->open = 0;
	add_block_head(s, 1, 0, out);
	if (!s->checked)
		return;
	if (s->coding == CODING_GZIP)
		add_little(out, s->check | s->size << 32, 8);
	else if (s->coding == CODING_DEFLATE)
		add_little(out, __builtin_bswap32(s->check), 4);
	else
		add_little(out, XXH64_digest(&s->hash), 4);
}
