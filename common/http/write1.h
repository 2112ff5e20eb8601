#ifndef WRITE1_H
#define WRITE1_H

/* Writing HTTP/1.1, from parts that have been checked. */

#include "http/http.h"

void write1_number(struct buf *out, uint64_t n, unsigned int base);

/*
 * All of a head after its first line.  The hop-by-hop fields are made from its
 * length and flags, and from chunked.
 */
void write1_fields(struct buf *out, const struct head *head, int chunked);

void write1_data(struct buf *out, int chunked, const void *data, size_t len);
void write1_last_chunk(struct buf *out, const struct fields *trailers);

#endif
