#ifndef BLOCKS_H
#define BLOCKS_H

/* The saver's work on layers.  Each function returns 0 or -1. */

#include "layer/top.h"
#include "writer.h"

/* Add all the blocks that a top, a sparse file or a stack has. */
int blocks_from_top(struct writer *w, const struct top *top);
int blocks_from_stack(struct writer *w, struct stack *stack);

/* Add a sparse file whose holes are zeros, whatever the writer's base has. */
int blocks_from_image(struct writer *w, const struct top *image);

/* Read all that the stack shows, and fail with EBADMSG if any is damaged. */
int blocks_check(struct stack *stack);

/*
 * Trimming the lowest layer of some stacks.  seen starts empty, and gets a bit
 * for each of that layer's slots.  Note what each stack shows of it, and then
 * punch the rest out of its data file, which fd can write.
 */
void blocks_note_seen(struct buf *seen, const struct stack *stack);
int blocks_trim(
    const struct buf *seen, const struct layer_files *layer, int fd);

#endif
