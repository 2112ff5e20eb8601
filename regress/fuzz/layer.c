/* Layers' indexes: an accepted one leads to no block outside its own files. */

#include <sys/mman.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "layer/stack.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

/* Give it the hash and the data file that it asks for, or little would pass. */
static uint64_t
oblige(struct layer_header *h, size_t len)
{
	const struct layer_extent *e = (struct layer_extent *)(h + 1);
	uint64_t stored = 0;

	if (len < sizeof(*h) || h->nextents > (len - sizeof(*h)) / sizeof(*e))
		return (0);
	h->hash = layer_hash(h);
	for (size_t i = 0; i < h->nextents; i++)
		stored += e[i].is_zeros ? 0 : e[i].count;
	return ((h->flags & LAYER_IN_PLACE ? h->blocks : stored) % BLOCKS_MAX);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static struct stack stack;
	void *copy = memcpy(xcalloc(1, len + 1), data, len);
	int blocks = memfd_create("data", 0), index = memfd_create("index", 0);
	char block[BLOCK_SIZE];
	struct run run;
	int is_sound;

	if (ftruncate(blocks, oblige(copy, len) * BLOCK_SIZE) == -1 ||
	    write_all(index, copy, len) == -1)
		abort();
	stack_add(&stack, blocks);
	stack_add(&stack, index);
	is_sound = stack_load(&stack) == 0;
	for (uint64_t at = 0; is_sound && at < BLOCKS_MAX; at += run.count)
		if ((run = stack_find(&stack, at, BLOCKS_MAX - at)).count ==
			0 ||
		    (stack_read(&stack, at + run.count - 1, 1, block) == -1 &&
			errno != EBADMSG))
			abort();
	stack_close(&stack);
	free(copy);
	return (0);
}
