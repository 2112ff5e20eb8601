/*
 * Laying a diff over a memory file.  A hole in the diff is a page that has not
 * changed; anything else replaces the old page, even if it is all zeros.
 */

#include <sys/param.h>

#include <errno.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "merge.h"

/* The first data at or after at, as [*data, *hole); empty at size if none. */
static int
find_data(int fd, off_t at, off_t size, off_t *data, off_t *hole)
{
	if ((*data = lseek(fd, at, SEEK_DATA)) == -1 && errno != ENXIO)
		return (-1);
	if (*data == -1 || *data >= size) {
		*data = *hole = size;
		return (0);
	}
	if ((*hole = lseek(fd, *data, SEEK_HOLE)) == -1)
		return (-1);

	/* Only a VMM that is changing the file could bring this about. */
	errno = EAGAIN;
	return (*hole > *data ? 0 : -1);
}

int
merge_diff(int diff, int target, struct sums *sums)
{
	static char chunk[CHUNK_SIZE];
	off_t size = sums->n * CHUNK_SIZE, data, hole, start, end, stop;
	uint64_t sum, *old;

	if (find_data(diff, 0, size, &data, &hole) == -1)
		return (-1);
	while (data < size) {
		start = data - data % CHUNK_SIZE;
		end = start + CHUNK_SIZE;
		if ((data > start || hole < end) &&
		    read_at(target, chunk, CHUNK_SIZE, start) == -1)
			return (-1);
		while (data < end) {
			stop = MIN(hole, end);
			if (read_at(diff, chunk + (data - start), stop - data,
				data) == -1 ||
			    ((data = stop) == hole &&
				find_data(diff, stop, size, &data, &hole) ==
				    -1))
				return (-1);
		}

		/* What changed before the target's own snapshot is there. */
		old = &sums->v[start / CHUNK_SIZE];
		if ((sum = sum_chunk(chunk)) != *old &&
		    write_at(target, chunk, CHUNK_SIZE, start) == -1)
			return (-1);
		*old = sum;
	}
	return (0);
}
