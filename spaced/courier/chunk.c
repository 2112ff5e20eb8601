/* Chunks as the store has them.  Nothing is used before it is unsealed. */

#include <stdio.h>

#include "base/util.h"
#include "bucket.h"
#include "chunk.h"
#include "trouble.h"

/* So that neither part can pass for the other. */
#define INDEX_NAME "%s#index"

/* More than compression ever adds. */
#define PACKING_SLACK (64 * KIB)

static size_t
index_size(const struct chunk *chunk)
{
	return (chunk->pages * sizeof(struct hash) + SEAL_OVERHEAD);
}

static size_t
pages_size(const struct chunk *chunk)
{
	return ((size_t)chunk->pages * PAGE);
}

void
chunk_make(struct s3_call *c, const struct chunk *chunk,
    const struct hash *hashes, const void *pages)
{
	char name[sizeof(c->name) + sizeof(INDEX_NAME)];

	bucket_aim_id(c, S3_PUT, CHUNKS, &chunk->id);
	snprintf(name, sizeof(name), INDEX_NAME, c->name);
	seal(&c->body, name, hashes, chunk->pages * sizeof(*hashes));
	seal_packed(&c->body, c->name, pages, pages_size(chunk));
}

void
chunk_aim(struct s3_call *c, const struct chunk *chunk, enum chunk_reach reach)
{
	bucket_aim_id(c, S3_GET, CHUNKS, &chunk->id);
	c->tolerant = 1;
	c->partial = reach == CHUNK_INDEX;
	c->max = index_size(chunk);
	if (reach == CHUNK_WHOLE)
		c->max += pages_size(chunk) + PACKING_SLACK;
}

static int
check_answer(const struct chunk *chunk, const struct s3_call *c)
{
	if (c->broken)
		return (-1);
	if (c->absent)
		return (trouble("%s is missing from the store", c->name));
	if (c->body.len < index_size(chunk))
		return (trouble(
		    "%s in the store is damaged: it is cut short", c->name));
	return (0);
}

int
chunk_open_index(
    const struct chunk *chunk, const struct s3_call *c, struct buf *out)
{
	char name[sizeof(c->name) + sizeof(INDEX_NAME)];

	if (check_answer(chunk, c) == -1)
		return (-1);
	snprintf(name, sizeof(name), INDEX_NAME, c->name);
	return (unseal(out, name, c->body.data, index_size(chunk)));
}

int
chunk_open_pages(
    const struct chunk *chunk, const struct s3_call *c, struct buf *out)
{
	size_t skip = index_size(chunk), before = out->len;

	if (check_answer(chunk, c) == -1 ||
	    unseal_packed(out, c->name, c->body.data + skip, c->body.len - skip,
		pages_size(chunk)) == -1)
		return (-1);
	if (out->len - before != pages_size(chunk))
		return (trouble("%s in the store is invalid", c->name));
	return (0);
}
