/*
 * Damaged chunks.  One is marked rather than deleted: the fault may pass, or
 * the store's keeper mend it.  So a mark is only a suspicion.  It is enough to
 * keep a chunk from being shared, but a snapshot is called damaged only once
 * the chunk has been read again.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "bucket.h"
#include "chunk.h"
#include "damage.h"
#include "jobs.h"
#include "trouble.h"

/* The chunks that have been read back in this round, and were sound. */
static struct names proven;
static uint64_t proven_round;

struct reading {
	const struct manifest *manifest;
	struct buf sound, damaged; /* chunks' ids */
	char *why;		   /* of the first that is damaged */
};

int
damage_list(struct names *marks)
{
	return (names_list(marks, MARKS, CHUNK_SHAPE));
}

int
damage_mark(const struct names *marks, const struct buf *ids)
{
	struct s3_call c;

	for (size_t at = 0; at < ids->len; at += HASH_SIZE) {
		if (names_find(marks, ids->data + at) != NULL)
			continue;
		bucket_aim_id(&c, S3_PUT, MARKS, (void *)(ids->data + at));
		seal(&c.body, c.name, "", 0);
		if (bucket_do(&c) == -1)
			return (-1);
	}
	return (0);
}

static int
is_sound(const struct chunk *chunk, const struct s3_call *c)
{
	struct buf plain = { 0 };
	int opens = chunk_open_index(chunk, c, &plain) == 0 &&
	    chunk_open_pages(chunk, c, &plain) == 0;

	buf_free(&plain);
	return (opens);
}

/* Returns 1 if it is sound after all, and then takes its mark away. */
static int
read_again(const struct chunk *chunk)
{
	struct s3_call c;
	int opens;

	chunk_aim(&c, chunk, CHUNK_WHOLE);
	if (bucket_ask(&c) == -1)
		return (-1);
	opens = is_sound(chunk, &c);
	buf_free(&c.body);
	if (!opens)
		return (0);
	bucket_aim_id(&c, S3_DELETE, MARKS, &chunk->id);
	return (bucket_do(&c) == -1 ? -1 : 1);
}

int
damage_examine(const struct names *marks, const char *id, struct manifest *m)
{
	int rv = bucket_stored(id, m);

	for (size_t i = 0; rv == 1 && i < m->head.nchunks; i++)
		if (names_find(marks, &m->chunks[i].id) != NULL)
			rv = read_again(&m->chunks[i]);
	return (rv);
}

int
job_survey(uint64_t *digest)
{
	struct names marks;
	int rv = damage_list(&marks);

	*digest = marks.digest;
	free(marks.v);
	return (rv);
}

static int
ask_chunk(void *arg, size_t i, struct s3_call *c)
{
	const struct reading *r = arg;
	const struct chunk *chunk = &r->manifest->chunks[i];

	chunk_aim(c, chunk, CHUNK_WHOLE);
	return (proven.n == 0 || names_find(&proven, &chunk->id) == NULL);
}

static int
on_chunk(void *arg, size_t i, struct s3_call *c)
{
	struct reading *r = arg;
	const struct chunk *chunk = &r->manifest->chunks[i];
	int opens = is_sound(chunk, c);

	if (!opens && r->why == NULL)
		r->why = xstrdup(trouble_text());
	buf_add(opens ? &r->sound : &r->damaged, &chunk->id, HASH_SIZE);
	return (0);
}

static void
add_proven(const struct buf *ids)
{
	proven.v = xreallocarray(
	    proven.v, proven.n + ids->len / HASH_SIZE + 1, sizeof(*proven.v));
	for (size_t at = 0; at < ids->len; at += HASH_SIZE)
		memcpy(&proven.v[proven.n++].id, ids->data + at, HASH_SIZE);
	qsort(proven.v, proven.n, sizeof(*proven.v), names_compare);
}

/* Returns 1 if all its chunks are sound, or 0 with the others marked, or -1. */
static int
read_back(const struct names *marks, const struct manifest *m, uint64_t round)
{
	struct reading r = { m };
	int rv = 1;

	if (round != proven_round)
		proven.n = 0;
	proven_round = round;
	if (s3_batch(m->head.nchunks, ask_chunk, on_chunk, &r) == -1 ||
	    damage_mark(marks, &r.damaged) == -1)
		rv = -1;
	else if (r.why != NULL) {
		trouble("%s", r.why);
		rv = 0;
	}
	add_proven(&r.sound);
	buf_free(&r.sound);
	buf_free(&r.damaged);
	free(r.why);
	return (rv);
}

int
job_check(const char *id, uint64_t round)
{
	struct manifest m = { 0 };
	struct names marks;
	int rv = -1;

	if (damage_list(&marks) == 0)
		rv = damage_examine(&marks, id, &m);
	if (rv == 1 && round != 0)
		rv = read_back(&marks, &m, round);
	if (rv == 0)
		trouble_blame(BLAME_DAMAGE);
	manifest_free(&m);
	free(marks.v);
	return (rv == 1 ? 0 : -1);
}
