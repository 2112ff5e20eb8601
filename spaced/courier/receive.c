/* Fetching a snapshot.  Only what has been authenticated is written. */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bucket.h"
#include "jobs.h"
#include "pages.h"
#include "sparse.h"
#include "trouble.h"
#include "util.h"

/* More than compression ever adds. */
#define PACKING_SLACK (64 * KIB)

struct receiving {
	const char *id;
	const int *files;
	struct manifest manifest; /* only the wanted extents, by chunk */
	size_t asked, written;	  /* of those */
};

static int
load(const char *id, struct manifest *m)
{
	int rv = bucket_manifest(id, m);

	if (rv == 0)
		trouble("it is not in the store");
	return (rv == 1 ? 0 : -1);
}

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

	if (load(id, &m) == -1)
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
	const struct chunk *chunk = &r->manifest.chunks[i];

	if (!is_from(&r->manifest, r->asked, i))
		return (0);
	while (is_from(&r->manifest, r->asked, i))
		r->asked++;
	bucket_aim_chunk(c, S3_GET, &chunk->id);
	c->max = chunk_index_size(chunk) + chunk->pages * PAGE + PACKING_SLACK;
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

static int
on_chunk(void *arg, size_t i, struct s3_call *c)
{
	struct receiving *r = arg;
	const struct manifest *m = &r->manifest;
	size_t size = m->chunks[i].pages * PAGE;
	size_t skip = MIN(chunk_index_size(&m->chunks[i]), c->body.len);
	struct buf pages = { 0 };
	int rv;

	if (c->absent)
		return (bucket_has(SNAPSHOTS, r->id) == 0 ?
			trouble("it has just been removed from the store") :
			trouble("%s is missing from the store", c->name));
	buf_drop(&c->body, skip);
	rv = unseal_packed(&pages, c->name, c->body.data, c->body.len, size);
	if (rv == 0 && pages.len != size)
		rv = trouble("%s in the store is invalid", c->name);
	while (rv == 0 && is_from(m, r->written, i))
		rv = write_extent(r, &m->extents[r->written++], pages.data);
	buf_free(&pages);
	return (rv);
}

int
job_receive(const char *id, const int files[CARGO_FILES])
{
	struct receiving r = { id, files };
	struct manifest *m = &r.manifest;
	size_t wanted = 0;
	int rv;

	if (load(id, m) == -1)
		return (-1);
	for (size_t i = 0; i < m->head.nextents; i++)
		if (files[m->extents[i].file] != -1)
			m->extents[wanted++] = m->extents[i];
	m->head.nextents = wanted;
	qsort(m->extents, wanted, sizeof(*m->extents), compare_extents);
	rv = s3_batch(m->head.nchunks, ask_chunk, on_chunk, &r);
	for (enum cargo file = 0; file < CARGO_FILES && rv == 0; file++)
		if (files[file] != -1 &&
		    (ftruncate(files[file], m->head.sizes[file]) == -1 ||
			fsync(files[file]) == -1))
			rv = unwritable();
	manifest_free(m);
	return (rv);
}
