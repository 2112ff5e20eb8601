/*
 * Deduplication.  It is by the page, since a guest's writes are scattered, and
 * since what it writes to a file is in both its memory and its disk.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "plan.h"
#include "trouble.h"

#define NOWHERE UINT32_MAX

/* So many pages are sent again, to let go of chunks that are little used. */
#define REPACK_PAGES 1024
#define LITTLE_USED  4 /* less than one in so many */

static uint32_t *
cell_for(const struct plan *p, const struct hash *hash)
{
	uint64_t at;

	memcpy(&at, hash, sizeof(at));
	for (;; at++) {
		uint32_t *cell = &p->table[at & p->mask];

		if (*cell == 0 ||
		    memcmp(&p->places[*cell - 1].page.hash, hash,
			sizeof(*hash)) == 0)
			return (cell);
	}
}

static struct place *
first_with(const struct plan *p, const struct hash *hash)
{
	uint32_t n = *cell_for(p, hash);

	return (n != 0 ? &p->places[n - 1] : NULL);
}

int
plan_add(struct plan *p, enum cargo file, struct pages pages)
{
	if (p->nplaces + pages.n > PAGES_MAX) {
		free(pages.v);
		return (trouble("it is too large for the store"));
	}
	p->manifest.head.sizes[file] = pages.size;
	p->manifest.head.digests[file] = pages.digest;
	p->places = xreallocarray(
	    p->places, p->nplaces + pages.n + 1, sizeof(*p->places));
	for (size_t i = 0; i < pages.n; i++)
		p->places[p->nplaces++] = (struct place){ pages.v[i], NOWHERE,
			0, file };
	free(pages.v);
	return (0);
}

void
plan_begin(struct plan *p)
{
	uint32_t *cell;

	while (p->mask < 2 * p->nplaces)
		p->mask = 2 * p->mask + 1;
	p->table = xcalloc(p->mask + 1, sizeof(*p->table));
	for (size_t i = 0; i < p->nplaces; i++)
		if (*(cell = cell_for(p, &p->places[i].page.hash)) == 0)
			*cell = i + 1;
}

static struct chunk *
add_chunk(struct manifest *m, struct chunk chunk)
{
	m->chunks = xreallocarray(
	    m->chunks, m->head.nchunks + 1, sizeof(*m->chunks));
	m->chunks[m->head.nchunks] = chunk;
	return (&m->chunks[m->head.nchunks++]);
}

void
plan_offer(struct plan *p, const struct chunk *chunk, const struct hash *hashes)
{
	struct place *place;
	size_t used = 0;

	for (size_t i = 0; i < chunk->pages; i++)
		used += (place = first_with(p, &hashes[i])) != NULL &&
		    place->chunk == NOWHERE;
	if (used * LITTLE_USED < chunk->pages &&
	    p->repacked + used <= REPACK_PAGES) {
		p->repacked += used;
		return;
	}
	for (size_t i = 0; i < chunk->pages; i++)
		if ((place = first_with(p, &hashes[i])) != NULL &&
		    place->chunk == NOWHERE) {
			place->chunk = p->reused;
			place->slot = i;
		}
	add_chunk(&p->manifest, *chunk);
	p->reused++;
}

/* Each pin begins a chunk, for the nodes that lack only that one. */
static void
place_the_rest(struct plan *p)
{
	struct manifest *m = &p->manifest;
	struct chunk *open = NULL;
	struct place *place;
	size_t file = 0;

	for (place = p->places; place < p->places + p->nplaces; place++) {
		if (place->chunk != NOWHERE ||
		    first_with(p, &place->page.hash) != place)
			continue;
		if (open == NULL || open->pages == CHUNK_PAGES ||
		    (place->file != file && place->file >= CARGO_IMAGE)) {
			open = add_chunk(m, (struct chunk){ 0 });
			arc4random_buf(&open->id, sizeof(open->id));
			p->starts = xreallocarray(p->starts,
			    m->head.nchunks - p->reused, sizeof(*p->starts));
			p->starts[m->head.nchunks - p->reused - 1] = place -
			    p->places;
		}
		file = place->file;
		place->chunk = m->head.nchunks - 1;
		place->slot = open->pages++;
	}
}

void
plan_finish(struct plan *p)
{
	const struct place *place, *source;
	struct buf extents = { 0 };
	struct extent *last = NULL;

	place_the_rest(p);
	for (place = p->places; place < p->places + p->nplaces; place++) {
		source = first_with(p, &place->page.hash);
		if (last != NULL && last->file == place->file &&
		    last->page + last->count == place->page.number &&
		    last->chunk == source->chunk &&
		    last->slot + last->count == source->slot) {
			last->count++;
			continue;
		}
		last = buf_reserve(&extents, sizeof(*last));
		*last = (struct extent){ place->file, place->page.number,
			source->chunk, source->slot, 1 };
		extents.len += sizeof(*last);
	}
	p->manifest.extents = (struct extent *)extents.base;
	p->manifest.head.nextents = extents.len / sizeof(*last);
}

void
plan_free(struct plan *p)
{
	manifest_free(&p->manifest);
	free(p->places);
	free(p->starts);
	free(p->table);
	*p = (struct plan){ 0 };
}
