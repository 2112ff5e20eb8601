/*
 * Saving a restored guest's memory from its VMM.  A page that the guest has
 * written is no longer backed by the snapshot's file, so the VMM's page table
 * names them all, those that devices wrote included.  A kernel with soft-dirty
 * bits also tells which of them were written since the last save.
 *
 * A page that the guest has given back is the file's again.  The guest will
 * write it before it relies on it, so a snapshot may hold anything there.  If
 * an earlier save has such a page, this one covers it with zeros, and its space
 * can be freed.
 */

#include <sys/param.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/sparse.h"
#include "base/util.h"
#include "maps.h"
#include "peek.h"
#include "untouched.h"

#define MAPS_MAX (16 * MIB)
#define WINDOW	 ((size_t)2048) /* pages, for each read of the pagemap */

#define RUN_MAX ((size_t)32) /* pages, for each read of the memory */

#define PAGE_PRESENT	(1ULL << 63)
#define PAGE_SWAPPED	(1ULL << 62)
#define PAGE_OF_FILE	(1ULL << 61)
#define PAGE_SOFT_DIRTY (1ULL << 55)

#define CLEAR_SOFT_DIRTY "4"

static int has_soft_dirty;

/* A kernel without the bits accepts their clearing, and shows them all clear.
 */
void
peek_init(void)
{
	int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	uint64_t page = 0; /* which is on a page that was just written */

	has_soft_dirty = read_at(fd, &page, sizeof(page),
			     (uintptr_t)&page / BLOCK_SIZE * sizeof(page)) ==
		0 &&
	    (page & PAGE_SOFT_DIRTY);
	fd_close(&fd);
}

static int
was_written(uint64_t page, uint64_t also)
{
	return ((page & also) == also &&
	    ((page & PAGE_SWAPPED) ||
		(page & (PAGE_PRESENT | PAGE_OF_FILE)) == PAGE_PRESENT));
}

/* Flag those of the n pages for which the highest own layers show data. */
static void
find_saved(
    const struct stack *s, size_t own, uint64_t block, size_t n, char *is_saved)
{
	const struct layer_files *l, *end = s->layers + s->depth;
	const struct layer_extent *e;
	uint64_t from, to;

	memset(is_saved, 0, n);
	for (l = end - MIN(own, s->depth); l < end; l++)
		for (e = l->extents + layer_search(l, block);
		     e < l->extents + l->header->nextents &&
		     e->block < block + n;
		     e++) {
			from = MAX(e->block, block);
			to = MIN(e->block + e->count, block + n);
			memset(
			    is_saved + (from - block), !e->is_zeros, to - from);
		}
}

static int
peek_window(struct writer *w, const int files[SAVER_FILES],
    const struct saver_job *job, uint64_t address, uint64_t block, size_t n)
{
	static char data[RUN_MAX * BLOCK_SIZE], is_saved[WINDOW];
	static uint64_t pages[WINDOW];
	uint64_t also = 0;
	size_t run;

	if (has_soft_dirty && !(job->flags & SAVER_IN_DOUBT))
		also = PAGE_SOFT_DIRTY;
	find_saved(w->base, job->own_layers, block, n, is_saved);
	if (memchr(is_saved, 1, n) == NULL &&
	    is_untouched(files[SAVER_PAGEMAP], address, n * BLOCK_SIZE))
		return (0);
	if (read_at(files[SAVER_PAGEMAP], pages, n * sizeof(*pages),
		address / BLOCK_SIZE * sizeof(*pages)) == -1)
		return (-1);
	for (size_t i = 0; i < n; i += MAX(run, 1)) {
		if (is_saved[i] && !was_written(pages[i], 0))
			writer_erase(w, block + i, 1);
		for (run = 0; run < MIN(n - i, RUN_MAX); run++)
			if (!was_written(pages[i + run], also))
				break;
		if (run > 0 &&
		    (read_at(files[SAVER_SOURCE], data, run * BLOCK_SIZE,
			 address + i * BLOCK_SIZE) == -1 ||
			writer_add(w, block + i, run, data) == -1))
			return (-1);
	}
	return (0);
}

static int
read_maps(int fd, struct buf *text)
{
	ssize_t n;

	while ((n = read(fd, buf_reserve(text, BLOCK_SIZE), BLOCK_SIZE)) > 0)
		if ((text->len += n) > MAPS_MAX) {
			errno = EFBIG;
			return (-1);
		}
	buf_add(text, "", 1);
	return (n);
}

int
peek_memory(
    struct writer *w, const int files[SAVER_FILES], const struct saver_job *job)
{
	uint64_t done = 0;
	struct buf text = { 0 };
	struct mapping m;
	char *line, *rest;
	int rv = -1;

	if (read_maps(files[SAVER_MAPS], &text) == -1)
		goto out;
	for (rest = (char *)text.data; (line = strsep(&rest, "\n")) != NULL;) {
		if (!maps_parse(line, &m) || m.inode != job->inode ||
		    m.offset != done || m.len % BLOCK_SIZE != 0 ||
		    m.len > job->size - done)
			continue;
		for (uint64_t at = 0; at < m.len; at += WINDOW * BLOCK_SIZE)
			if (peek_window(w, files, job, m.address + at,
				(done + at) / BLOCK_SIZE,
				MIN(WINDOW, (m.len - at) / BLOCK_SIZE)) == -1)
				goto out;
		done += m.len;
	}
	if (done != job->size)
		errno = EFAULT;
	else if (has_soft_dirty)
		rv = write_all(files[SAVER_CLEAR_REFS], CLEAR_SOFT_DIRTY,
		    strlen(CLEAR_SOFT_DIRTY));
	else
		rv = 0;
out:
	buf_free(&text);
	return (rv);
}
