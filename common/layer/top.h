#ifndef TOP_H
#define TOP_H

/*
 * The top of a running VM's disk: what the guest has written since the stack
 * beneath was made.  It is two sparse files.  The data file has each block in
 * its own place, and the marks file a byte for each block.  A block reads as:
 *
 *	what the data file has, unless that is all zeros
 *	otherwise zeros, if its mark is set
 *	otherwise what the stack has
 *
 * So an ordinary write changes one file, a flush syncs one, and there is no
 * state in memory to lose.  After a power cut a block has its last flushed
 * contents or later ones, because marks are synced before any data that they
 * replace is zeroed or punched.
 *
 * Functions that can fail return 0 or -1.
 */

#include "layer/stack.h"

struct top {
	int data;
	int marks; /* or -1, to read a plain sparse file with top_next() */
	uint64_t blocks;
	int marks_unsynced;
};

/* A walk over the blocks that a top may have.  It starts as all zeros. */
struct walk {
	uint64_t block;
	size_t count;  /* at most BATCH, and 0 at the end */
	uint64_t hole; /* where the data that it is in ends */
};

int top_next(const struct top *top, struct walk *walk);

/*
 * Read up to BATCH blocks of the top alone, and set has[i] if it has block i.
 * Without marks it has them all.
 */
int top_peek(
    const struct top *top, uint64_t block, size_t n, char *data, char *has);

/* Bytes, of any number and alignment, that lie within the disk. */
int top_read(const struct top *top, struct stack *base, char *data, size_t len,
    uint64_t at);
int top_write(struct top *top, struct stack *base, const char *data, size_t len,
    uint64_t at);
int top_discard(struct top *top, struct stack *base, uint64_t len, uint64_t at);
int top_flush(struct top *top);

/*
 * Take the walk's next step, and free the blocks there that base has too.  What
 * the disk reads as stays the same, so it can be used between steps.
 */
int top_shed(struct top *top, struct stack *base, struct walk *walk);

#endif
