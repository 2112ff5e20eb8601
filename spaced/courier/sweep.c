/*
 * Deleting the chunks that no claim names.  Any node may, at any time and with
 * no lock, because a chunk that is unclaimed stays so for ever:
 *
 * - A chunk's name is random, and is claimed before it is written.
 * - A claim takes over chunks only from claims that still exist once it does.
 *
 * A listing is not of one moment, and could miss both a claim that goes and the
 * one that comes in its place.  So a claim's name sorts after those that it
 * takes from: wherever the listing finds one gone, the heir is ahead of it.
 */

#include <stdlib.h>
#include <string.h>

#include "bucket.h"
#include "jobs.h"
#include "trouble.h"
#include "util.h"

#define OBJECTS_MAX ((size_t)1 << 26) /* in one folder */

struct name {
	struct hash id;
	char is_claimed;
};

struct names {
	struct name *v; /* sorted */
	size_t n;
};

struct sweep {
	struct names chunks, snapshots;
	int64_t date; /* the store's, from before those were listed */
	struct walk claims;
	uint64_t nclaims;
	int has_returned; /* so the rest of this page will be listed again */
};

static struct hash
from_hex(const char *text)
{
	struct hash id = { 0 };

	for (size_t i = 0; text[2 * i] != '\0'; i++)
		id.bytes[i] = strtoul(
		    (char[]){ text[2 * i], text[2 * i + 1], '\0' }, NULL, 16);
	return (id);
}

static int
compare_names(const void *a, const void *b)
{
	return (memcmp(a, b, sizeof(struct hash)));
}

static struct name *
find(const struct names *names, const void *id)
{
	return (
	    bsearch(id, names->v, names->n, sizeof(*names->v), compare_names));
}

static int
gather(
    struct sweep *s, struct names *names, const char *folder, const char *shape)
{
	struct walk w = { folder, shape };
	int rv;

	while ((rv = walk_next(&w)) == 1 && names->n <= OBJECTS_MAX) {
		if (s->date == 0)
			s->date = w.date;
		names->v = xreallocarray(
		    names->v, names->n + w.page.n + 1, sizeof(*names->v));
		for (size_t i = 0; i < w.page.n; i++)
			names->v[names->n++] = (struct name){ from_hex(
			    w.page.v[i].key) };
	}
	listing_free(&w.page);
	return (rv == 1 ? trouble("%s has too many objects", folder) : rv);
}

/* Its sender has given up, or died. */
static int
has_expired(const struct sweep *s, const struct listed *claim)
{
	char text[ID_SIZE];
	struct hash id;

	claim_snapshot(claim->key, text);
	id = from_hex(text);
	return (s->date - claim->modified > CLAIM_LIFE &&
	    find(&s->snapshots, &id) == NULL);
}

static int
ask_claim(void *arg, size_t i, struct s3_call *c)
{
	const struct sweep *s = arg;
	const struct listed *claim = &s->claims.page.v[i];

	bucket_aim(
	    c, has_expired(s, claim) ? S3_DELETE : S3_GET, CLAIMS, claim->key);
	c->max = CLAIM_MAX;
	return (!s->has_returned);
}

static int
on_claim(void *arg, size_t i, struct s3_call *c)
{
	struct sweep *s = arg;
	struct buf ids = { 0 };
	struct name *chunk;
	int rv;

	if (s->has_returned)
		return (0);
	if (c->absent || c->verb == S3_DELETE) {
		walk_return(&s->claims, s->claims.page.v[i].key);
		s->has_returned = 1;
		return (0);
	}
	s->nclaims++;
	rv = unseal_packed(&ids, c->name, c->body.data, c->body.len, CLAIM_MAX);
	for (size_t at = 0; at + HASH_SIZE <= ids.len; at += HASH_SIZE)
		if ((chunk = find(&s->chunks, ids.data + at)) != NULL)
			chunk->is_claimed = 1;
	buf_free(&ids);
	return (rv);
}

static int
mark(struct sweep *s)
{
	int rv;

	while ((rv = walk_next(&s->claims)) == 1) {
		s->has_returned = 0;
		if (s3_batch(s->claims.page.n, ask_claim, on_claim, s) == -1)
			return (-1);
	}
	return (rv);
}

static int
delete_unclaimed(void *arg, size_t i, struct s3_call *c)
{
	const struct name *chunk = &((struct sweep *)arg)->chunks.v[i];

	bucket_aim_chunk(c, S3_DELETE, &chunk->id);
	return (!chunk->is_claimed);
}

int
job_sweep(uint64_t *claims)
{
	struct sweep s = { .claims = { CLAIMS, CLAIM_SHAPE } };
	int rv = -1;

	if (gather(&s, &s.chunks, CHUNKS, CHUNK_SHAPE) == 0 &&
	    gather(&s, &s.snapshots, SNAPSHOTS, ID_SHAPE) == 0 && mark(&s) == 0)
		rv = s3_batch(s.chunks.n, delete_unclaimed, NULL, &s);
	*claims = s.nclaims;
	listing_free(&s.claims.page);
	free(s.chunks.v);
	free(s.snapshots.v);
	return (rv);
}
