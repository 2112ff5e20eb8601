/* Reading through layers.  No block leaves here without matching its sum. */

#include <sys/param.h>

#include <errno.h>
#include <string.h>

#include "base/sparse.h"
#include "base/util.h"
#include "layer/stack.h"

int
stack_add(struct stack *s, int fd)
{
	if (s->depth > 0 && s->layers[s->depth - 1].index == -1)
		s->layers[s->depth - 1].index = fd;
	else if (s->depth < DEPTH_MAX)
		s->layers[s->depth++] = (struct layer_files){ fd, -1 };
	else {
		fd_close(&fd);
		errno = E2BIG;
		return (-1);
	}
	return (0);
}

static int
blame(struct stack *s, size_t layer)
{
	s->culprit = layer + 1;
	s->error = errno;
	return (-1);
}

int
stack_load(struct stack *s)
{
	for (size_t i = 0; i < s->depth; i++)
		if (s->layers[i].header == NULL &&
		    layer_load(&s->layers[i]) == -1)
			return (blame(s, i));
	return (0);
}

void
stack_close(struct stack *s)
{
	while (s->depth > 0)
		layer_close(&s->layers[--s->depth]);
	s->culprit = 0;
}

struct run
stack_find(const struct stack *s, uint64_t block, uint64_t most)
{
	const struct layer_files *l;
	const struct layer_extent *e;
	size_t at;

	for (size_t i = s->depth; i-- > 0;) {
		l = &s->layers[i];
		if ((at = layer_search(l, block)) == l->header->nextents)
			continue;
		e = &l->extents[at];
		if (e->block <= block)
			return ((struct run){
			    MIN(most, e->block + e->count - block),
			    e->is_zeros ? RUN_ZEROS : RUN_DATA, i,
			    l->slots[at] + (block - e->block) });

		/* Lower layers show only as far as this one's next extent. */
		most = MIN(most, e->block - block);
	}
	return ((struct run){ most, RUN_ABSENT });
}

int
stack_has_data(const struct stack *s, uint64_t block, uint64_t n)
{
	struct run run;

	for (uint64_t i = 0; i < n; i += run.count)
		if ((run = stack_find(s, block + i, n - i)).kind == RUN_DATA)
			return (1);
	return (0);
}

static int
read_run(
    const struct layer_files *l, uint64_t block, struct run run, char *data)
{
	uint64_t sums[BATCH];

	if (layer_read_sums(l, run.slot, run.count, sums) == -1 ||
	    read_at(l->data, data, run.count * BLOCK_SIZE,
		layer_offset(l, block, run.slot)) == -1)
		return (-1);
	for (size_t i = 0; i < run.count; i++)
		if (sums[i] != layer_sum(data + i * BLOCK_SIZE, block + i)) {
			errno = EBADMSG;
			return (-1);
		}
	return (0);
}

int
stack_read(struct stack *s, uint64_t block, size_t n, char *data)
{
	struct run run;

	for (size_t i = 0; i < n; i += run.count) {
		run = stack_find(s, block + i, MIN(n - i, BATCH));
		if (run.kind != RUN_DATA)
			memset(
			    data + i * BLOCK_SIZE, 0, run.count * BLOCK_SIZE);
		else if (read_run(&s->layers[run.layer], block + i, run,
			     data + i * BLOCK_SIZE) == -1)
			return (blame(s, run.layer));
	}
	return (0);
}

int
stack_sums(struct stack *s, uint64_t block, size_t n, uint64_t *sums)
{
	struct run run;

	for (size_t i = 0; i < n; i += run.count) {
		run = stack_find(s, block + i, n - i);
		if (run.kind != RUN_DATA)
			memset(sums + i, 0, run.count * sizeof(*sums));
		else if (layer_read_sums(&s->layers[run.layer], run.slot,
			     run.count, sums + i) == -1)
			return (blame(s, run.layer));
	}
	return (0);
}
