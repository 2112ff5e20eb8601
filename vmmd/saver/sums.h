#ifndef SUMS_H
#define SUMS_H

/*
 * A file's sums: 64 bits of XXH3 for each chunk, or 0 for one of zeros.  They
 * reveal damage, not forgery.  Functions that can fail return 0 or -1.
 */

#include <stddef.h>
#include <stdint.h>

#define CHUNK_SIZE ((uint64_t)64 << 10)

struct sums {
	uint64_t *v;
	size_t n;
};

uint64_t sum_chunk(const char chunk[CHUNK_SIZE]);

/* All 0, for a file of size bytes, a multiple of CHUNK_SIZE. */
struct sums sums_new(uint64_t size);
int sums_read(struct sums *sums, int fd);
int sums_write(const struct sums *sums, int fd);

/* Fill new sums in.  Chunks that are not stale, if that is given, are old's. */
int sums_compute(
    struct sums *sums, int fd, const struct sums *old, const char *stale);

#endif
