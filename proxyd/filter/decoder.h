#ifndef DECODER_H
#define DECODER_H

#include "filter.h"

struct decoder;

struct decoder *decoder_new(enum coding coding);
void decoder_free(struct decoder *decoder);

/* The caller holds this much of its output, which counts as its memory. */
void decoder_keeps(struct decoder *decoder, size_t len);

/* As filter_run(), adding FILTER_PIECE bytes at most, or setting *error. */
enum filter_status decoder_run(struct decoder *decoder, struct buf *in,
    int last, struct buf *out, const char **error);

#endif
