#ifndef CHUNK_H
#define CHUNK_H

/* A chunk is two sealed parts: an index of hashes, and then the pages. */

#include "manifest.h"
#include "s3.h"

enum chunk_reach { CHUNK_INDEX, CHUNK_WHOLE };

/* Make a PUT of it, or a GET. */
void chunk_make(struct s3_call *call, const struct chunk *chunk,
    const struct hash *hashes, const void *pages);
void chunk_aim(
    struct s3_call *call, const struct chunk *chunk, enum chunk_reach reach);

/* From the answer to that.  These add to out, and fail only for damage. */
int chunk_open_index(
    const struct chunk *chunk, const struct s3_call *call, struct buf *out);
int chunk_open_pages(
    const struct chunk *chunk, const struct s3_call *call, struct buf *out);

#endif
