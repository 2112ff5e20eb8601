#ifndef WRITER_H
#define WRITER_H

/* Writing a layer.  Functions that can fail return 0 or -1. */

#include "base/buf.h"
#include "layer/stack.h"

/* Set the first six members, and leave the rest zeros. */
struct writer {
	int data; /* or -1 to index blocks that are in place already */
	int index;
	uint64_t blocks;
	int in_place;
	struct stack
	    *base;    /* blocks that equal its own are left out; or NULL */
	int is_exact; /* compare their bytes too, since sums can be forged */

	struct buf extents, sums;
	struct buf pending; /* data, which belongs at pending_at */
	uint64_t pending_at;
};

/* Add up to BATCH blocks, which come after all that were added before. */
int writer_add(struct writer *w, uint64_t block, size_t n, const char *data);

/* Likewise for any number of blocks of zeros.  The writer must have a base. */
void writer_erase(struct writer *w, uint64_t block, uint64_t n);

int writer_finish(struct writer *w);
void writer_free(struct writer *w);

#endif
