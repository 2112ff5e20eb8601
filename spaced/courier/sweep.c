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
 *
 * A faulty store may leave names out of a listing.  So a sweep first writes an
 * empty claim that sorts last, and deletes no chunk unless it is listed; and it
 * reads the manifest of each snapshot whose claim was not.
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "bucket.h"
#include "damage.h"
#include "jobs.h"
#include "trouble.h"

#define LAST_GENERATION UINT64_C(0xffffffffffff)

struct sweep {
	struct names chunks, marks, snapshots; /* listed in this order */
	struct walk claims;
	uint64_t nclaims;
	int has_returned; /* so the rest of this page will be listed again */
	char sentinel[CLAIM_SIZE];
	int awaits_sentinel;
};

static int
came_short(const char *folder, const char *name)
{
	return (trouble(
	    "the store's listing of %s lacks %s, which exists", folder, name));
}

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

/* That a listing lacks its manifest is not enough to delete a claim. */
static int
confirm_expiries(const struct sweep *s)
{
	char id[ID_SIZE];
	int rv;

	for (size_t i = 0; i < s->claims.page.n; i++) {
		if (!has_expired(s, &s->claims.page.v[i]))
			continue;
		claim_snapshot(s->claims.page.v[i].key, id);
		if ((rv = bucket_lacks(SNAPSHOTS, id)) != 1)
			return (rv == 0 ? came_short(SNAPSHOTS, id) : -1);
	}
	return (0);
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
	const char *claim = s->claims.page.v[i].key;
	struct buf ids = { 0 };
	char snapshot[ID_SIZE];
	int rv;

	if (s->has_returned)
		return (0);
	if (c->absent || c->verb == S3_DELETE) {
		walk_return(&s->claims, claim);
		s->has_returned = 1;
		return (0);
	}
	if (strcmp(claim, s->sentinel) == 0) {
		s->awaits_sentinel = 0;
		return (0);
	}
	s->nclaims++;
	claim_snapshot(claim, snapshot);
	keep(&s->snapshots, (struct hash[]){ names_id(snapshot) });
	rv = unseal_packed(&ids, c->name, c->body.data, c->body.len, CLAIM_MAX);
	for (size_t at = 0; at + HASH_SIZE <= ids.len; at += HASH_SIZE) {
		keep(&s->chunks, ids.data + at);
		keep(&s->marks, ids.data + at);
	}
	buf_free(&ids);
	return (rv);
}

/* A store that is full refuses it, and only a sweep makes room there. */
static int
put_sentinel(struct sweep *s)
{
	uint64_t token;

	arc4random_buf(&token, sizeof(token));
	snprintf(s->sentinel, sizeof(s->sentinel), CLAIM_FORMAT,
	    LAST_GENERATION, UINT64_C(0), "000000000000", token);
	if (bucket_put(CLAIMS, s->sentinel, &(struct buf){ 0 }) == 0)
		s->awaits_sentinel = 1;
	else if (trouble_blamed() == BLAME_OUTAGE)
		return (-1);
	return (0);
}

static int
walk_claims(struct sweep *s)
{
	int rv;

	while ((rv = walk_next(&s->claims)) == 1) {
		s->has_returned = 0;
		if (confirm_expiries(s) == -1 ||
		    s3_batch(s->claims.page.n, ask_claim, on_claim, s) == -1)
			return (-1);
	}
	return (rv);
}

static int
read_claims(struct sweep *s)
{
	int rv;

	if (put_sentinel(s) == -1)
		return (-1);
	if ((rv = walk_claims(s)) == 0 && s->awaits_sentinel)
		rv = came_short(CLAIMS, s->sentinel);

	/* One that stays behind expires. */
	bucket_delete(CLAIMS, s->sentinel);
	return (rv);
}

/* It has been removed meanwhile, or its claim is lost, or was left out. */
static int
read_unclaimed(const struct sweep *s, const struct name *snapshot)
{
	struct manifest m;
	char id[ID_SIZE];
	int rv;

	for (size_t i = 0; i < strlen(ID_SHAPE) / 2; i++)
		snprintf(id + 2 * i, 3, "%02x", snapshot->id.bytes[i]);
	if ((rv = bucket_manifest(id, &m)) == 0)
		return (bucket_lacks(SNAPSHOTS, id) == 1 ? 0 : -1);
	if (rv == 1 && (rv = bucket_lacks(CLAIMS, m.head.claim)) == 0)
		rv = came_short(CLAIMS, m.head.claim);
	for (size_t i = 0; i < m.head.nchunks; i++) {
		keep(&s->chunks, &m.chunks[i].id);
		keep(&s->marks, &m.chunks[i].id);
	}
	manifest_free(&m);
	return (rv == 1 ? 0 : -1);
}

static int
read_manifests(const struct sweep *s)
{
	for (size_t i = 0; i < s->snapshots.n; i++)
		if (!s->snapshots.v[i].is_claimed &&
		    read_unclaimed(s, &s->snapshots.v[i]) == -1)
			return (-1);
	return (0);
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
	    read_claims(&s) == 0 && read_manifests(&s) == 0)
		rv = s3_batch(
		    s.chunks.n + s.marks.n, delete_unclaimed, NULL, &s);
	*claims = s.nclaims;
	listing_free(&s.claims.page);
	free(s.chunks.v);
	free(s.marks.v);
	free(s.snapshots.v);
	return (rv);
}
