/*
 * Where two disks may differ: wherever a layer has a block that lies above
 * their common base.  This goes by which blocks were written, and not by their
 * sums, which a guest can forge.
 */

#include <fcntl.h>

#include "base/sparse.h"
#include "layer/layer.h"
#include "snapshot/extents.h"

/* The engine waits for these to be read and sorted. */
#define EXTENTS_MAX 262144
#define RANGES_MAX  8192 /* so that four sets fit in a message */

static int
load(struct layer_files *files, struct layer *l, size_t room)
{
	struct layer_header header;

	files->data = layer_open(l, part_name(PART_DISK), O_RDONLY);
	files->index = layer_open(l, index_name(PART_DISK), O_RDONLY);
	if (read_at(files->index, &header, sizeof(header), 0) == -1 ||
	    header.nextents > room)
		return (-1);
	return (layer_load(files));
}

static int
add_layer(struct ranges *r, struct layer *l)
{
	struct layer_files files = { -1, -1 };
	const struct layer_extent *e;
	int rv = load(&files, l, EXTENTS_MAX - r->n);

	for (size_t i = 0; rv == 0 && i < files.header->nextents; i++) {
		e = &files.extents[i];
		ranges_add(r, e->block, e->block + e->count);
	}
	layer_close(&files);
	return (rv);
}

static size_t
height(const struct layer *l)
{
	return (l != NULL ? layer_depth(l, PART_DISK) : 0);
}

void
extents_between(struct layer *a, struct layer *b, struct ranges *r)
{
	struct layer **higher;

	while (a != b) {
		higher = b == NULL || height(a) > height(b) ? &a : &b;
		if (add_layer(r, *higher) == -1) {
			ranges_add(r, 0, BLOCKS_MAX);
			break;
		}
		*higher = (*higher)->base;
	}
	ranges_join(r, 0);
	for (uint64_t gap = 1; r->n > RANGES_MAX; gap *= 2)
		ranges_join(r, gap);
}
