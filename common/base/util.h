#ifndef UTIL_H
#define UTIL_H

#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

#define nitems(a) (sizeof(a) / sizeof((a)[0]))
#define UNUSED	  __attribute__((unused))

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Every size is bounded before it gets here, so running out is fatal. */
void *xcalloc(size_t n, size_t size);
void *xreallocarray(void *p, size_t n, size_t size);
char *xstrdup(const char *s);
char *xasprintf(const char *fmt, ...) PRINTF_LIKE(1, 2);

/* Close *fd unless it is -1, and set it to -1.  Keeps errno. */
void fd_close(int *fd);
int fd_nonblock(int fd);
int write_all(int fd, const void *data, size_t len);

/* For /proc, /sys and the like: one write, or one read that is terminated. */
int file_write(int dirfd, const char *path, const char *fmt, ...)
    PRINTF_LIKE(3, 4);
int file_read(int dirfd, const char *path, char *buf, size_t size);

/* Open a path that neither leaves dirfd nor crosses a symbolic link. */
int open_beneath(int dirfd, const char *path, int flags, unsigned int mode);

int64_t wall_ms(void);
int64_t monotonic_ms(void);

#endif
