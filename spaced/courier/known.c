/* What the store says of a snapshot's pages.  It has been authenticated. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "bucket.h"
#include "chunk.h"
#include "known.h"

static int
ask_index(void *arg, size_t i, struct s3_call *c)
{
	const struct known *k = arg;

	chunk_aim(c, &k->manifest.chunks[i], CHUNK_INDEX);
	return (1);
}

/* The sender meets a damaged chunk again, and marks it then. */
static int
on_index(void *arg, size_t i, struct s3_call *c)
{
	struct known *k = arg;

	if (chunk_open_index(&k->manifest.chunks[i], c, &k->indexes[i]) == -1)
		buf_free(&k->indexes[i]);
	return (0);
}

int
known_fetch(struct known *k, const char *id)
{
	int rv;

	if ((rv = bucket_stored(id, &k->manifest)) != 1) {
		manifest_free(&k->manifest);
		return (rv);
	}
	k->indexes = xcalloc(k->manifest.head.nchunks + 1, sizeof(*k->indexes));
	return (s3_batch(k->manifest.head.nchunks, ask_index, on_index, k));
}

void
known_free(struct known *k)
{
	for (size_t i = 0; i < k->manifest.head.nchunks; i++)
		buf_free(&k->indexes[i]);
	free(k->indexes);
	manifest_free(&k->manifest);
}

const struct hash *
known_page(struct known *k, uint32_t file, uint32_t page)
{
	const struct extent *e;

	for (; k->extent < k->manifest.head.nextents; k->extent++) {
		e = &k->manifest.extents[k->extent];
		if (e->file < file ||
		    (e->file == file && (uint64_t)e->page + e->count <= page))
			continue;
		if (e->file > file || e->page > page ||
		    k->indexes[e->chunk].len == 0)
			break;
		return ((const struct hash *)k->indexes[e->chunk].data +
		    e->slot + (page - e->page));
	}
	return (NULL);
}

const struct hash *
known_index(struct known *k, const struct chunk *chunk)
{
	for (; k->chunk < k->manifest.head.nchunks; k->chunk++)
		if (memcmp(&k->manifest.chunks[k->chunk], chunk,
			sizeof(*chunk)) == 0)
			return ((const struct hash *)k->indexes[k->chunk].data);
	return (NULL);
}
