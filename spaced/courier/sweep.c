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

#include "bucket.h"
#include "damage.h"
#include "jobs.h"

struct sweep {
	struct names chunks, marks, snapshots; /* listed in this order */
	struct walk claims;
	uint64_t nclaims;
	int has_returned; /* so the rest of this page will be listed again */
};

/* Its sender has given up, or died. */
static int
has_expired(const struct sweep *s, const struct listed *claim)
{
	char text[ID_SIZE];
	struct hash id;

	claim_snapshot(claim->key, text);
	id = names_id(text);
	return (s->chunks.date - claim->modified > CLAIM_LIFE &&
	    names_find(&s->snapshots, &id) == NULL);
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

static void
keep(const struct names *names, const void *id)
{
	struct name *name = names_find(names, id);

	if (name != NULL)
		name->is_claimed = 1;
}

static int
on_claim(void *arg, size_t i, struct s3_call *c)
{
	struct sweep *s = arg;
	struct buf ids = { 0 };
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
	for (size_t at = 0; at + HASH_SIZE <= ids.len; at += HASH_SIZE) {
		keep(&s->chunks, ids.data + at);
		keep(&s->marks, ids.data + at);
	}
	buf_free(&ids);
	return (rv);
}

static int
read_claims(struct sweep *s)
{
	int rv;

	while ((rv = walk_next(&s->claims)) == 1) {
		s->has_returned = 0;
		if (s3_batch(s->claims.page.n, ask_claim, on_claim, s) == -1)
			return (-1);
	}
	return (rv);
}

/* The chunks, and then the marks. */
static int
delete_unclaimed(void *arg, size_t i, struct s3_call *c)
{
	const struct sweep *s = arg;
	const struct name *name = i < s->chunks.n ?
	    &s->chunks.v[i] :
	    &s->marks.v[i - s->chunks.n];

	bucket_aim_id(
	    c, S3_DELETE, i < s->chunks.n ? CHUNKS : MARKS, &name->id);
	return (!name->is_claimed);
}

int
job_sweep(uint64_t *claims)
{
	struct sweep s = { .claims = { CLAIMS, CLAIM_SHAPE } };
	int rv = -1;

	if (names_list(&s.chunks, CHUNKS, CHUNK_SHAPE) == 0 &&
	    damage_list(&s.marks) == 0 &&
	    names_list(&s.snapshots, SNAPSHOTS, ID_SHAPE) == 0 &&
	    read_claims(&s) == 0)
		rv = s3_batch(
		    s.chunks.n + s.marks.n, delete_unclaimed, NULL, &s);
	*claims = s.nclaims;
	listing_free(&s.claims.page);
	free(s.chunks.v);
	free(s.marks.v);
	free(s.snapshots.v);
	return (rv);
}
