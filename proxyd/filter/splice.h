#ifndef SPLICE_H
#define SPLICE_H

/*
 * Going on with a compressed stream from the end of one of its blocks, with
 * other content than the server's.  The new blocks are stored, not compressed.
 */

#include <stdint.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/buf.h"
#include "coding.h"

/* All zeros but for the coding is the start of a stream. */
struct splice {
	enum coding coding; /* CODING_IDENTITY where a stream cannot go on */
	int open;	    /* within a member or frame */
	int checked;	    /* which ends with a checksum */
	uint64_t size;	    /* of its content so far */

	/* gzip and deflate, whose blocks may end within a byte. */
	unsigned int bits, nbits;
	uint32_t check;

	/* zstd */
	uint64_t promised; /* in the frame's header, or UINT64_MAX */
	XXH64_state_t hash;
};

void splice_add(
    struct splice *s, const unsigned char *data, size_t len, struct buf *out);
void splice_end(struct splice *s, struct buf *out);

#endif
