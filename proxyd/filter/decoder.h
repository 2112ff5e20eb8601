#ifndef DECODER_H
#define DECODER_H

#include "filter.h"

struct decoder;
struct splice;

struct decoder *decoder_new(enum coding coding);
void decoder_free(struct decoder *decoder);

/* The caller holds this much of the stream, which counts as its memory. */
void decoder_keeps(struct decoder *decoder, size_t len);

/*
 * As filter_run(), adding FILTER_PIECE bytes at most, or setting *error.  It
 * stops at the end of each block.
 */
enum filter_status decoder_run(struct decoder *decoder, struct buf *in,
    int last, struct buf *out, const char **error);

/* Whether it failed because the stream is not compressed at all. */
int decoder_is_mislabelled(const struct decoder *decoder);

enum decoder_place {
	DECODER_BUSY,	  /* the input so far may hold more than has come out */
	DECODER_DRAINED,  /* it holds no more, but ends within a block */
	DECODER_BOUNDARY, /* it ends with a block, but for splice->nbits */
};

/* Where the last run stopped, how much has come out, and how to go on there. */
enum decoder_place decoder_place(
    const struct decoder *decoder, uint64_t *given, struct splice *splice);

#endif
