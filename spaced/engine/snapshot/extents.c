/*
 * Where two disks may differ: wherever a layer has a block that lies above
 * their common base.  This goes by which blocks were written, and not by their
 * sums, which a guest can forge.
 */

#include <sys/param.h>

#include <fcntl.h>
#include <stdlib.h>

#include "base/sparse.h"
#include "base/util.h"
#include "layer/layer.h"
#include "proto/agent.h"
#include "snapshot/extents.h"

/* The engine waits for these to be read and sorted. */
#define EXTENTS_MAX 262144

struct ranges {
	struct block_range *v;
	size_t n;
};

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

	if (rv == 0)
		r->v = xreallocarray(
		    r->v, r->n + files.header->nextents + 1, sizeof(*r->v));
	for (size_t i = 0; rv == 0 && i < files.header->nextents; i++) {
		e = &files.extents[i];
		r->v[r->n++] = (struct block_range){ e->block,
			e->block + e->count };
	}
	layer_close(&files);
	return (rv);
}

static size_t
height(const struct layer *l)
{
	return (l != NULL ? layer_depth(l, PART_DISK) : 0);
}

static int
by_first(const void *a, const void *b)
{
	const struct block_range *x = a, *y = b;

	return ((x->first > y->first) - (x->first < y->first));
}

/* Join the sorted ranges that are no more than gap apart. */
static void
join(struct ranges *r, uint64_t gap)
{
	size_t n = 0;

	for (size_t i = 0; i < r->n; i++) {
		if (n > 0 && r->v[i].first <= r->v[n - 1].end + gap)
			r->v[n - 1].end = MAX(r->v[n - 1].end, r->v[i].end);
		else
			r->v[n++] = r->v[i];
	}
	r->n = n;
}

void
extents_between(struct layer *a, struct layer *b, struct buf *out)
{
	static const struct block_range everything = { 0, BLOCKS_MAX };
	struct ranges r = { 0 };
	struct layer **higher;

	while (a != b) {
		higher = height(a) > height(b) ? &a : &b;
		if (add_layer(&r, *higher) == -1)
			break;
		*higher = (*higher)->base;
	}
	if (a != b)
		buf_add(out, &everything, sizeof(everything));
	else if (r.n > 0) {
		qsort(r.v, r.n, sizeof(*r.v), by_first);
		join(&r, 0);
		for (uint64_t gap = 1; r.n > EXTENTS_RANGES_MAX; gap *= 2)
			join(&r, gap);
		buf_add(out, r.v, r.n * sizeof(*r.v));
	}
	free(r.v);
}
