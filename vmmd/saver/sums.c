/* Hashing files by the chunk, at the cost of their data and not their holes. */

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/sparse.h"
#include "base/util.h"
#include "sums.h"

uint64_t
sum_chunk(const char chunk[CHUNK_SIZE])
{
	uint64_t sum;

	if (sparse_is_zero(chunk, CHUNK_SIZE))
		return (0);
	sum = XXH3_64bits(chunk, CHUNK_SIZE);
	return (sum != 0 ? sum : 1);
}

struct sums
sums_new(uint64_t size)
{
	size_t n = size / CHUNK_SIZE;

	return ((struct sums){ xcalloc(n, sizeof(uint64_t)), n });
}

int
sums_read(struct sums *sums, int fd)
{
	off_t size = sums->n * sizeof(*sums->v), data, hole = 0;

	while ((data = lseek(fd, hole, SEEK_DATA)) != -1 && data < size) {
		if ((hole = lseek(fd, data, SEEK_HOLE)) == -1 ||
		    read_at(fd, (char *)sums->v + data,
			(hole < size ? hole : size) - data, data) == -1)
			return (-1);
	}
	return (data == -1 && errno != ENXIO ? -1 : 0);
}

int
sums_write(const struct sums *sums, int fd)
{
	size_t size = sums->n * sizeof(*sums->v);

	if (ftruncate(fd, size) == -1)
		return (-1);
	return (sparse_write(fd, sums->v, size, 0));
}

int
sums_compute(
    struct sums *sums, int fd, const struct sums *old, const char *stale)
{
	static char chunk[CHUNK_SIZE];
	off_t data, hole;
	size_t i = 0;

	while ((data = lseek(fd, i * CHUNK_SIZE, SEEK_DATA)) != -1) {
		if ((hole = lseek(fd, data, SEEK_HOLE)) == -1)
			return (-1);
		for (i = data / CHUNK_SIZE; i * CHUNK_SIZE < (uint64_t)hole;
		     i++) {
			if (i >= sums->n)
				return (0);
			if (stale != NULL && !stale[i])
				sums->v[i] = old->v[i];
			else if (read_at(fd, chunk, CHUNK_SIZE,
				     i * CHUNK_SIZE) == 0)
				sums->v[i] = sum_chunk(chunk);
			else
				return (-1);
		}
	}
	return (errno == ENXIO ? 0 : -1);
}
