/*
 * Saving a restored guest's memory.  A page that it has written is no longer
 * backed by the snapshot's file, so the VMM's page table names them all, those
 * that devices wrote included.
 */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/sparse.h"
#include "base/util.h"
#include "maps.h"
#include "patch.h"

#define MAPS_MAX	(16 * MIB)
#define PAGE		4096
#define PAGES_PER_CHUNK (CHUNK_SIZE / PAGE)
#define WINDOW		(32 * MIB) /* of memory, for each read of the pagemap */

#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_OF_FILE (1ULL << 61)

static int
was_written(const uint64_t pages[PAGES_PER_CHUNK])
{
	for (size_t i = 0; i < PAGES_PER_CHUNK; i++)
		if ((pages[i] & PAGE_SWAPPED) ||
		    (pages[i] & (PAGE_PRESENT | PAGE_OF_FILE)) == PAGE_PRESENT)
			return (1);
	return (0);
}

/* What was written before the target's own snapshot is there already. */
static int
patch_chunk(const int files[SAVER_FILES], struct sums *sums, uint64_t address,
    uint64_t offset)
{
	static char chunk[CHUNK_SIZE];
	uint64_t sum, *old = &sums->v[offset / CHUNK_SIZE];

	if (read_at(files[SAVER_SOURCE], chunk, CHUNK_SIZE, address) == -1)
		return (-1);
	if ((sum = sum_chunk(chunk)) == *old)
		return (0);
	*old = sum;
	return (write_at(files[SAVER_TARGET], chunk, CHUNK_SIZE, offset));
}

static int
patch_mapping(
    const int files[SAVER_FILES], struct sums *sums, const struct mapping *m)
{
	static uint64_t pages[WINDOW / PAGE];

	for (uint64_t at = 0; at < m->len; at += CHUNK_SIZE) {
		if (at % WINDOW == 0 &&
		    read_at(files[SAVER_PAGEMAP], pages,
			MIN(WINDOW, m->len - at) / PAGE * sizeof(*pages),
			(m->address + at) / PAGE * sizeof(*pages)) == -1)
			return (-1);
		if (was_written(&pages[at % WINDOW / PAGE]) &&
		    patch_chunk(files, sums, m->address + at, m->offset + at) ==
			-1)
			return (-1);
	}
	return (0);
}

static int
read_maps(int fd, struct buf *text)
{
	ssize_t n;

	while ((n = read(fd, buf_reserve(text, PAGE), PAGE)) > 0)
		if ((text->len += n) > MAPS_MAX) {
			errno = EFBIG;
			return (-1);
		}
	buf_add(text, "", 1);
	return (n);
}

int
patch_memory(const int files[SAVER_FILES], struct sums *sums)
{
	uint64_t size = sums->n * CHUNK_SIZE, done = 0;
	struct buf text = { 0 };
	struct mapping m;
	struct stat st;
	char *line, *rest;
	int rv = -1;

	if (fstat(files[SAVER_OLD], &st) == -1 ||
	    read_maps(files[SAVER_MAPS], &text) == -1)
		goto out;
	for (rest = (char *)text.data; (line = strsep(&rest, "\n")) != NULL;) {
		if (!maps_parse(line, &m) || m.inode != st.st_ino ||
		    m.offset != done || m.len % CHUNK_SIZE != 0 ||
		    m.len > size - done)
			continue;
		if (patch_mapping(files, sums, &m) == -1)
			goto out;
		done += m.len;
	}
	errno = EFAULT;
	rv = done == size ? 0 : -1;
out:
	buf_free(&text);
	return (rv);
}
