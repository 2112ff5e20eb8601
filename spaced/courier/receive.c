/* Fetching a snapshot.  Only what has been authenticated is written. */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "bucket.h"
#include "chunk.h"
#include "damage.h"
#include "jobs.h"
#include "pages.h"
#include "trouble.h"

#define DAMAGED_MAX 32 /* chunks that one fetch goes on to find */

struct receiving {
	const int *files;
	struct manifest manifest; /* only the wanted extents, by chunk */
	size_t asked, written;	  /* of those */
	struct buf damaged;	  /* chunks' ids */
	char *why;		  /* of the first */
};

static int
is_copy(const struct manifest *m, enum cargo file, int fd)
{
	struct pages pages;
	struct stat st;

	if (fstat(fd, &st) == -1 ||
	    (uint64_t)st.st_size != m->head.sizes[file] ||
	    pages_hash(&pages, fd, 1) == -1)
		return (0);
	free(pages.v);
	return (memcmp(&pages.digest, &m->head.digests[file], HASH_SIZE) == 0);
}

int
job_describe(
    const char *id, const struct offer *offers, size_t n, struct buf *answer)
{
	struct courier_found found = { 0 };
	struct manifest m;

	if (bucket_manifest(id, &m) != 1)
		return (-1);
	for (enum cargo file = CARGO_IMAGE; file < CARGO_FILES; file++)
		for (size_t i = 0; i < n && found.pins[file] == 0; i++)
			if (is_copy(&m, file, offers[i].fd))
				found.pins[file] = offers[i].number;
	buf_add(answer, &found, sizeof(found));
	buf_add(answer, m.record, m.head.record_len);
	manifest_free(&m);
	return (0);
}

static int
unwritable(void)
{
	return (trouble("cannot write it to state_dir: %s", strerror(errno)));
}

static int
compare_extents(const void *va, const void *vb)
{
	const struct extent *a = va, *b = vb;

	if (a->chunk != b->chunk)
		return (a->chunk < b->chunk ? -1 : 1);
	return (a->slot - b->slot);
}

static int
is_from(const struct manifest *m, size_t extent, size_t chunk)
{
	return (extent < m->head.nextents && m->extents[extent].chunk == chunk);
}

static int
ask_chunk(void *arg, size_t i, struct s3_call *c)
{
	struct receiving *r = arg;

	if (!is_from(&r->manifest, r->asked, i))
		return (0);
	while (is_from(&r->manifest, r->asked, i))
		r->asked++;
	chunk_aim(c, &r->manifest.chunks[i], CHUNK_WHOLE);
	return (1);
}

static int
write_extent(const struct receiving *r, const struct extent *e, void *pages)
{
	uint64_t at = (uint64_t)e->page * PAGE;
	size_t len = MIN(
	    (size_t)e->count * PAGE, r->manifest.head.sizes[e->file] - at);

	if (write_at(r->files[e->file], (char *)pages + e->slot * PAGE, len,
		at) == -1)
		return (unwritable());
	return (0);
}

/* Damage seldom comes alone, and what is found at once is mended at once. */
static int
on_chunk(void *arg, size_t i, struct s3_call *c)
{
	struct receiving *r = arg;
	const struct manifest *m = &r->manifest;
	struct buf pages = { 0 };
	int rv = 0;

	if (chunk_open_pages(&m->chunks[i], c, &pages) == -1) {
		if (r->why == NULL)
			r->why = xstrdup(trouble_text());
		buf_add(&r->damaged, &m->chunks[i].id, HASH_SIZE);
	}
	while (r->why == NULL && rv == 0 && is_from(m, r->written, i))
		rv = write_extent(r, &m->extents[r->written++], pages.data);
	buf_free(&pages);
	return (r->damaged.len / HASH_SIZE < DAMAGED_MAX ? rv : -1);
}

/* Returns 0 if the manifest has been replaced meanwhile, or else -1. */
static int
report_damage(const struct receiving *r, const char *id)
{
	struct names marks = { 0 };
	struct manifest now;
	int is_replaced;

	if (bucket_manifest(id, &now) != 1)
		return (-1);
	is_replaced = strcmp(now.head.claim, r->manifest.head.claim) != 0;
	manifest_free(&now);
	if (!is_replaced &&
	    (damage_list(&marks) == -1 ||
		damage_mark(&marks, &r->damaged) == -1))
		log_warnx("cannot mark a chunk as damaged: %s", trouble_text());
	free(marks.v);
	trouble("%s", r->why);
	return (is_replaced ? 0 : -1);
}

/* Returns 1, or 0 if another try may do better, or -1. */
static int
fill(const char *id, const int files[CARGO_FILES])
{
	struct receiving r = { files };
	struct manifest *m = &r.manifest;
	size_t wanted = 0;
	int rv;

	if (bucket_manifest(id, m) != 1)
		return (-1);
	for (size_t i = 0; i < m->head.nextents; i++)
		if (files[m->extents[i].file] != -1)
			m->extents[wanted++] = m->extents[i];
	m->head.nextents = wanted;
	qsort(m->extents, wanted, sizeof(*m->extents), compare_extents);
	rv = s3_batch(m->head.nchunks, ask_chunk, on_chunk, &r) == -1 ? -1 : 1;
	if (r.why != NULL)
		rv = report_damage(&r, id);
	for (enum cargo file = 0; file < CARGO_FILES && rv == 1; file++)
		if (files[file] != -1 &&
		    (ftruncate(files[file], m->head.sizes[file]) == -1 ||
			fsync(files[file]) == -1))
			rv = unwritable();
	manifest_free(m);
	buf_free(&r.damaged);
	free(r.why);
	return (rv);
}

/* A snapshot that is mended has the same bytes, so what is written can stay. */
int
job_receive(const char *id, const int files[CARGO_FILES])
{
	int rv;

	if ((rv = fill(id, files)) == 0)
		rv = fill(id, files);
	return (rv == 1 ? 0 : -1);
}
