/* Reading a layer's index.  The saver that wrote it is not trusted. */

#include <sys/param.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/sparse.h"
#include "base/util.h"
#include "layer/layer.h"

_Static_assert(sizeof(struct layer_header) == 40 &&
	sizeof(struct layer_extent) == 16 && BYTE_ORDER == LITTLE_ENDIAN,
    "this would be a new format");

/* The block's number is part of it, so a block in the wrong place fails. */
uint64_t
layer_sum(const char *data, uint64_t block)
{
	uint64_t sum = XXH3_64bits(data, BLOCK_SIZE) ^ block;

	return (sum != 0 ? sum : 1);
}

static size_t
sums_offset(const struct layer_header *h)
{
	return (sizeof(*h) + h->nextents * sizeof(struct layer_extent));
}

uint64_t
layer_hash(const struct layer_header *h)
{
	return (XXH3_64bits((const char *)h + sizeof(h->hash),
	    sums_offset(h) - sizeof(h->hash)));
}

static int
damaged(void)
{
	errno = EBADMSG;
	return (-1);
}

static int
count_slots(struct layer_files *l)
{
	const struct layer_header *h = l->header;
	const struct layer_extent *e;
	uint64_t end = 0;

	l->slots = xcalloc(h->nextents + 1, sizeof(*l->slots));
	for (size_t i = 0; i < h->nextents; i++) {
		e = &l->extents[i];
		if (e->block < end || e->block >= h->blocks || e->count == 0 ||
		    e->count > h->blocks - e->block || e->is_zeros > 1)
			return (-1);
		end = e->block + e->count;
		l->slots[i] = l->nslots;
		l->nslots += e->is_zeros ? 0 : e->count;
	}
	return (0);
}

int
layer_load(struct layer_files *l)
{
	off_t index_size, data_size;
	struct layer_header h;
	uint64_t stored;

	if ((index_size = lseek(l->index, 0, SEEK_END)) == -1 ||
	    (data_size = lseek(l->data, 0, SEEK_END)) == -1)
		return (-1);
	if ((size_t)index_size < sizeof(h))
		return (damaged());
	if (read_at(l->index, &h, sizeof(h), 0) == -1)
		return (-1);
	if (memcmp(h.magic, LAYER_MAGIC, sizeof(h.magic)) != 0 ||
	    (h.flags & ~LAYER_IN_PLACE) != 0 || h.blocks > BLOCKS_MAX ||
	    h.nextents > h.blocks || sums_offset(&h) > (size_t)index_size)
		return (damaged());

	if ((l->header = malloc(sums_offset(&h))) == NULL)
		return (-1);
	*l->header = h;
	l->extents = (const struct layer_extent *)(l->header + 1);
	if (read_at(l->index, l->header + 1, sums_offset(&h) - sizeof(h),
		sizeof(h)) == -1)
		return (-1);
	if (h.hash != layer_hash(l->header) || count_slots(l) == -1)
		return (damaged());

	stored = h.flags & LAYER_IN_PLACE ? h.blocks : l->nslots;
	if ((uint64_t)data_size != stored * BLOCK_SIZE ||
	    (uint64_t)index_size !=
		sums_offset(&h) + l->nslots * sizeof(uint64_t))
		return (damaged());
	return (0);
}

void
layer_close(struct layer_files *l)
{
	fd_close(&l->data);
	fd_close(&l->index);
	free(l->header);
	free(l->slots);
	*l = (struct layer_files){ -1, -1 };
}

const char *
layer_strerror(int error)
{
	return (
	    error == EBADMSG ? "its contents have changed" : strerror(error));
}

size_t
layer_search(const struct layer_files *l, uint64_t block)
{
	size_t low = 0, high = l->header->nextents, middle;

	while (low < high) {
		middle = low + (high - low) / 2;
		if (l->extents[middle].block + l->extents[middle].count > block)
			high = middle;
		else
			low = middle + 1;
	}
	return (low);
}

uint64_t
layer_offset(const struct layer_files *l, uint64_t block, uint64_t slot)
{
	return (
	    (l->header->flags & LAYER_IN_PLACE ? block : slot) * BLOCK_SIZE);
}

int
layer_read_sums(
    const struct layer_files *l, uint64_t slot, size_t n, uint64_t *sums)
{
	return (read_at(l->index, sums, n * sizeof(*sums),
	    sums_offset(l->header) + slot * sizeof(*sums)));
}
