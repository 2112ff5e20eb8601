/* Small helpers that the C library lacks. */

#include <sys/syscall.h>
#include <linux/openat2.h>

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"

static void *
allocated(void *p)
{
	if (p == NULL)
		fatalx("out of memory");
	return (p);
}

void *
xcalloc(size_t n, size_t size)
{
	return (allocated(calloc(n > 0 ? n : 1, size)));
}

void *
xreallocarray(void *p, size_t n, size_t size)
{
	return (allocated(reallocarray(p, n > 0 ? n : 1, size)));
}

char *
xstrdup(const char *s)
{
	return (allocated(strdup(s)));
}

char *
xasprintf(const char *fmt, ...)
{
	va_list ap;
	char *s;

	va_start(ap, fmt);
	if (vasprintf(&s, fmt, ap) == -1)
		s = NULL;
	va_end(ap);
	return (allocated(s));
}

void
fd_close(int *fd)
{
	int saved_errno = errno;

	if (*fd != -1)
		close(*fd);
	*fd = -1;
	errno = saved_errno;
}

int
fd_nonblock(int fd)
{
	int flags;

	if ((flags = fcntl(fd, F_GETFL)) == -1)
		return (-1);
	return (fcntl(fd, F_SETFL, flags | O_NONBLOCK));
}

int
write_all(int fd, const void *data, size_t len)
{
	const char *p = data;
	ssize_t n;

	while (len > 0) {
		if ((n = write(fd, p, len)) == -1) {
			if (errno == EINTR)
				continue;
			return (-1);
		}
		p += n;
		len -= n;
	}
	return (0);
}

int
file_write(int dirfd, const char *path, const char *fmt, ...)
{
	char buf[256];
	va_list ap;
	int fd, len, rv;

	va_start(ap, fmt);
	len = vsnprintf(buf, sizeof(buf), fmt, ap);
	va_end(ap);
	if (len < 0 || (size_t)len >= sizeof(buf)) {
		errno = EOVERFLOW;
		return (-1);
	}
	if ((fd = openat(dirfd, path, O_WRONLY | O_CLOEXEC)) == -1)
		return (-1);
	rv = write_all(fd, buf, len);
	fd_close(&fd);
	return (rv);
}

int
file_read(int dirfd, const char *path, char *buf, size_t size)
{
	ssize_t n;
	int fd;

	if ((fd = openat(dirfd, path, O_RDONLY | O_CLOEXEC)) == -1)
		return (-1);
	n = read(fd, buf, size - 1);
	fd_close(&fd);
	if (n == -1)
		return (-1);
	buf[n] = '\0';
	return (0);
}

int
open_beneath(int dirfd, const char *path, int flags, unsigned int mode)
{
	struct open_how how = {
		.flags = flags | O_CLOEXEC,
		.mode = mode,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};

	return (syscall(SYS_openat2, dirfd, path, &how, sizeof(how)));
}

static int64_t
clock_ms(clockid_t clock)
{
	struct timespec ts;

	clock_gettime(clock, &ts);
	return ((int64_t)ts.tv_sec * 1000 + ts.tv_nsec / 1000000);
}

int64_t
wall_ms(void)
{
	return (clock_ms(CLOCK_REALTIME));
}

int64_t
monotonic_ms(void)
{
	return (clock_ms(CLOCK_MONOTONIC));
}
