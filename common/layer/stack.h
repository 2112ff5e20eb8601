#ifndef STACK_H
#define STACK_H

/*
 * Layers on top of each other, read as one disk or memory.  The highest layer
 * that has a block decides, and a block that none has is zeros.  All zeros is
 * an empty stack.  Functions that can fail return 0 or -1.
 */

#include "layer/layer.h"
#include "proto/machine.h"

struct stack {
	struct layer_files layers[DEPTH_MAX]; /* lowest first */
	size_t depth;
	size_t culprit; /* 1 + the layer that last failed, or 0 */
	int error;	/* and how */
};

/* Blocks in a row that come from one place. */
struct run {
	uint64_t count;
	enum { RUN_ABSENT, RUN_ZEROS, RUN_DATA } kind;
	size_t layer;  /* unless they are absent */
	uint64_t slot; /* if they are data */
};

/* Give it each layer's data and then its index.  It owns fd even on failure. */
int stack_add(struct stack *stack, int fd);
int stack_load(struct stack *stack);
void stack_close(struct stack *stack);

/* The run that starts at block, cut to most blocks. */
struct run stack_find(const struct stack *stack, uint64_t block, uint64_t most);
int stack_has_data(const struct stack *stack, uint64_t block, uint64_t n);

/* Each block is checked against its sum, and fails with EBADMSG. */
int stack_read(struct stack *stack, uint64_t block, size_t n, char *data);

/* A block of zeros has the sum 0. */
int stack_sums(struct stack *stack, uint64_t block, size_t n, uint64_t *sums);

#endif
