/* Copying, checking and freeing the blocks of layers. */

#include <sys/param.h>

#include <errno.h>
#include <string.h>

#include "base/sparse.h"
#include "base/util.h"
#include "blocks.h"

static char batch[BATCH][BLOCK_SIZE];

int
blocks_from_top(struct writer *w, const struct top *top)
{
	struct walk walk = { 0 };
	char has[BATCH];
	size_t end;

	do {
		if (top_next(top, &walk) == -1 ||
		    top_peek(top, walk.block, walk.count, *batch, has) == -1)
			return (-1);
		for (size_t i = 0; i < walk.count; i = end + 1) {
			for (end = i; end < walk.count && has[end]; end++)
				continue;
			if (writer_add(w, walk.block + i, end - i, batch[i]) ==
			    -1)
				return (-1);
		}
	} while (walk.count > 0);
	return (0);
}

int
blocks_from_image(struct writer *w, const struct top *image)
{
	struct walk walk = { 0 };
	char has[BATCH];
	uint64_t hole;

	do {
		hole = walk.block + walk.count;
		if (top_next(image, &walk) == -1)
			return (-1);
		writer_erase(w, hole, walk.block - hole);
		if (top_peek(image, walk.block, walk.count, *batch, has) ==
			-1 ||
		    writer_add(w, walk.block, walk.count, *batch) == -1)
			return (-1);
	} while (walk.count > 0);
	return (0);
}

/* Without a writer, it only reads them. */
static int
read_stack(struct writer *w, struct stack *s, uint64_t blocks)
{
	struct run run;

	for (uint64_t block = 0; block < blocks; block += run.count) {
		run = stack_find(s, block, blocks - block);
		if (run.kind == RUN_ABSENT ||
		    (run.kind == RUN_ZEROS && w == NULL))
			continue;
		run.count = MIN(run.count, BATCH);
		if (stack_read(s, block, run.count, *batch) == -1 ||
		    (w != NULL &&
			writer_add(w, block, run.count, *batch) == -1))
			return (-1);
	}
	return (0);
}

int
blocks_from_stack(struct writer *w, struct stack *s)
{
	return (read_stack(w, s, w->blocks));
}

/* A VMM may map such a file itself, so what its index omits must be zeros. */
static int
check_image(struct stack *s)
{
	struct top file = { s->layers[0].data, -1,
		s->layers[0].header->blocks };
	struct walk walk = { 0 };
	char has[BATCH];

	s->culprit = 1;
	do {
		if (top_next(&file, &walk) == -1)
			return (-1);
		for (uint64_t b = walk.block; b < walk.block + walk.count;
		     b++) {
			if (stack_has_data(s, b, 1))
				continue;
			if (top_peek(&file, b, 1, *batch, has) == -1)
				return (-1);
			if (!sparse_is_zero(*batch, BLOCK_SIZE)) {
				errno = EBADMSG;
				return (-1);
			}
		}
	} while (walk.count > 0);
	s->culprit = 0;
	return (0);
}

int
blocks_check(struct stack *s)
{
	if (s->depth == 1 && (s->layers[0].header->flags & LAYER_IN_PLACE) &&
	    check_image(s) == -1)
		return (-1);
	return (read_stack(NULL, s, BLOCKS_MAX));
}

void
blocks_note_seen(struct buf *seen, const struct stack *s)
{
	const struct layer_files *l = &s->layers[0];
	size_t size = howmany(l->nslots, NBBY);
	const struct layer_extent *e;
	struct run run;

	while (seen->len < size)
		buf_add(seen, "", 1);
	for (e = l->extents; e < l->extents + l->header->nextents; e++)
		for (uint64_t at = 0; at < e->count; at += run.count) {
			run = stack_find(s, e->block + at, e->count - at);
			if (run.layer != 0 || run.kind != RUN_DATA)
				continue;
			for (uint64_t i = 0; i < run.count; i++)
				setbit(seen->data, run.slot + i);
		}
}

static int
is_seen(const struct buf *seen, uint64_t slot)
{
	return (slot / NBBY < seen->len && isset(seen->data, slot));
}

/* A layer that is in place may also have zeros to free, amid its data. */
int
blocks_trim(const struct buf *seen, const struct layer_files *l, int fd)
{
	const struct layer_extent *e;
	uint64_t unseen = 0, at;

	for (size_t i = 0; i < l->header->nextents; i++) {
		e = &l->extents[i];
		for (uint64_t n = 0; n < e->count && !e->is_zeros; n++) {
			if (!is_seen(seen, l->slots[i] + n))
				continue;
			at = layer_offset(l, e->block + n, l->slots[i] + n);
			if (at > unseen &&
			    sparse_punch(fd, at - unseen, unseen) == -1)
				return (-1);
			unseen = at + BLOCK_SIZE;
		}
	}
	at = layer_offset(l, l->header->blocks, l->nslots);
	return (sparse_punch(fd, at - unseen, unseen));
}
