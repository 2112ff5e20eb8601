/*
 * Damaged chunks.  One is marked rather than deleted: the fault may pass, or
 * the store's keeper mend it.  So a mark is only a suspicion.  It is enough to
 * keep a chunk from being shared, but a snapshot is called damaged only once
 * the chunk has been read again.
 */

#include <stdlib.h>

#include "bucket.h"
#include "chunk.h"
#include "damage.h"
#include "jobs.h"
#include "trouble.h"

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

/* Returns 1 if it is sound after all, and then takes its mark away. */
static int
read_again(const struct chunk *chunk)
{
	struct buf plain = { 0 };
	struct s3_call c;
	int is_sound;

	chunk_aim(&c, chunk, CHUNK_WHOLE);
	if (bucket_ask(&c) == -1)
		return (-1);
	is_sound = chunk_open_index(chunk, &c, &plain) == 0 &&
	    chunk_open_pages(chunk, &c, &plain) == 0;
	buf_free(&plain);
	buf_free(&c.body);
	if (!is_sound)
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

int
job_check(const char *id)
{
	struct manifest m = { 0 };
	struct names marks;
	int rv;

	if ((rv = damage_list(&marks)) == 0 &&
	    (rv = damage_examine(&marks, id, &m)) == 0)
		trouble_blame(BLAME_DAMAGE);
	manifest_free(&m);
	free(marks.v);
	return (rv == 1 ? 0 : -1);
}
