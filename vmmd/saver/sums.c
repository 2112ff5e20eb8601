/* The sums of format 1, which are read once, before its files are indexed. */

#include <sys/param.h>

#include <errno.h>

#include <xxhash.h>

#include "base/sparse.h"
#include "base/util.h"
#include "sums.h"

#define CHUNK_BLOCKS 16
#define SUMS_READ    ((size_t)512) /* at once */

static uint64_t
sum_of(const char *chunk, size_t len)
{
	uint64_t sum;

	if (sparse_is_zero(chunk, len))
		return (0);
	sum = XXH3_64bits(chunk, len);
	return (sum != 0 ? sum : 1);
}

int
sums_check(const struct top *file, int sums)
{
	static char chunk[CHUNK_BLOCKS * BLOCK_SIZE];
	struct walk walk = { 0 };
	uint64_t v[SUMS_READ], sum, at;
	size_t n = file->blocks / CHUNK_BLOCKS;

	for (size_t i = 0; i < n; i++) {
		if (i % SUMS_READ == 0 &&
		    read_at(sums, v, MIN(SUMS_READ, n - i) * sizeof(*v),
			i * sizeof(*v)) == -1)
			return (-1);
		at = i * CHUNK_BLOCKS;
		while (walk.block + walk.count <= at)
			if (top_next(file, &walk) == -1)
				return (-1);
		if (walk.block >= at + CHUNK_BLOCKS)
			sum = 0;
		else if (read_at(file->data, chunk, sizeof(chunk),
			     at * BLOCK_SIZE) == 0)
			sum = sum_of(chunk, sizeof(chunk));
		else
			return (-1);
		if (sum != v[i % SUMS_READ]) {
			errno = EBADMSG;
			return (-1);
		}
	}
	return (0);
}
