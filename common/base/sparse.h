#ifndef SPARSE_H
#define SPARSE_H

#include <sys/types.h>

#include <stdint.h>

/*
 * All of it, or -1.  Writing fails with ENOSPC once half of the file system's
 * reserve (space.h) is gone, so that no copy takes a running guest's room.
 */
int read_at(int fd, void *data, size_t len, off_t at);
int write_at(int fd, const char *data, size_t len, off_t at);

/* As write_at(), but passing over blocks of zeros. */
int sparse_write(int fd, const void *data, size_t len, off_t at);
int sparse_is_zero(const char *data, size_t len);

/* Make those bytes a hole, unless they are one.  len may be 0. */
int sparse_punch(int fd, uint64_t len, off_t at);

/* Copy the first size bytes of from to an empty file, with holes for zeros. */
int sparse_copy(int from, int to, uint64_t size);

#endif
