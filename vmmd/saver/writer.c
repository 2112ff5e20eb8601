/* Writing a layer: its data as it comes, and then its index. */

#include <sys/param.h>

#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "writer.h"

/* A saver lives for one snapshot, so it pays for each page that it touches. */
#define PENDING_MAX (128 * KIB)

static struct layer_header *
header_of(struct writer *w)
{
	struct layer_header h = { 0, LAYER_MAGIC,
		w->in_place ? LAYER_IN_PLACE : 0, w->blocks };

	if (w->extents.len == 0)
		buf_add(&w->extents, &h, sizeof(h));
	return ((struct layer_header *)w->extents.data);
}

static void
add_extent(struct writer *w, uint64_t block, uint32_t is_zeros)
{
	struct layer_header *h = header_of(w);
	struct layer_extent *last, next = { block, 1, is_zeros };

	if (h->nextents > 0) {
		last = (struct layer_extent *)(h + 1) + h->nextents - 1;
		if (last->block + last->count == block &&
		    last->is_zeros == is_zeros && last->count < UINT32_MAX) {
			last->count++;
			return;
		}
	}
	h->nextents++;
	buf_add(&w->extents, &next, sizeof(next));
}

static int
write_pending(struct writer *w)
{
	if (write_at(w->data, (char *)w->pending.data, w->pending.len,
		w->pending_at) == -1)
		return (-1);
	w->pending_at += w->pending.len;
	buf_drop(&w->pending, w->pending.len);
	return (0);
}

static int
add_data(struct writer *w, uint64_t block, const char *data)
{
	int is_apart = w->in_place &&
	    block * BLOCK_SIZE != w->pending_at + w->pending.len;

	if ((is_apart || w->pending.len == PENDING_MAX) &&
	    write_pending(w) == -1)
		return (-1);
	if (is_apart)
		w->pending_at = block * BLOCK_SIZE;
	buf_reserve(&w->pending, PENDING_MAX - w->pending.len);
	buf_add(&w->pending, data, BLOCK_SIZE);
	return (0);
}

/* For a block whose sum the base has.  A damaged one is written anew. */
static int
is_unchanged(struct writer *w, uint64_t block, const char *data)
{
	char old[BLOCK_SIZE];

	return (!w->is_exact ||
	    (stack_read(w->base, block, 1, old) == 0 &&
		memcmp(old, data, BLOCK_SIZE) == 0));
}

int
writer_add(struct writer *w, uint64_t block, size_t n, const char *data)
{
	int has_base = w->base != NULL;
	uint64_t old[BATCH], sum;

	if (has_base && stack_sums(w->base, block, n, old) == -1)
		return (-1);
	for (size_t i = 0; i < n; i++, block++, data += BLOCK_SIZE) {
		sum = sparse_is_zero(data, BLOCK_SIZE) ? 0 :
							 layer_sum(data, block);
		if (has_base && sum == old[i] &&
		    (sum == 0 || is_unchanged(w, block, data)))
			continue;
		add_extent(w, block, sum == 0);
		if (sum == 0)
			continue;
		buf_add(&w->sums, &sum, sizeof(sum));
		if (w->data != -1 && add_data(w, block, data) == -1)
			return (-1);
	}
	return (0);
}

void
writer_erase(struct writer *w, uint64_t block, uint64_t n)
{
	struct run run;

	for (; n > 0; block += run.count, n -= run.count)
		if ((run = stack_find(w->base, block, n)).kind == RUN_DATA)
			for (uint64_t i = 0; i < run.count; i++)
				add_extent(w, block + i, 1);
}

int
writer_finish(struct writer *w)
{
	struct layer_header *h = header_of(w);

	if (w->data != -1 &&
	    (write_pending(w) == -1 ||
		(w->in_place &&
		    ftruncate(w->data, w->blocks * BLOCK_SIZE) == -1)))
		return (-1);
	h->hash = layer_hash(h);
	if (write_at(w->index, (char *)h, w->extents.len, 0) == -1)
		return (-1);
	return (write_at(
	    w->index, (char *)w->sums.data, w->sums.len, w->extents.len));
}

void
writer_free(struct writer *w)
{
	buf_free(&w->extents);
	buf_free(&w->sums);
	buf_free(&w->pending);
}
