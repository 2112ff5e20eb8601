/* Reading a log file.  Unprivileged; anything may have been done to the file.
 */

#include <sys/param.h>
#include <sys/stat.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "line.h"
#include "logfile.h"

struct logfile *
logfile_new(int fd)
{
	struct logfile *file = xcalloc(1, sizeof(*file));

	file->fd = fd;
	logfile_measure(file);
	return (logfile_hold(file));
}

struct logfile *
logfile_hold(struct logfile *file)
{
	file->refs++;
	return (file);
}

void
logfile_release(struct logfile *file)
{
	struct logfile *next;

	for (; file != NULL && --file->refs == 0; file = next) {
		next = file->next;
		close(file->fd);
		free(file);
	}
}

int
logfile_measure(struct logfile *file)
{
	struct stat st;

	if (fstat(file->fd, &st) == -1)
		return (-1);
	if (st.st_size < file->size)
		file->shrunk++;
	file->size = st.st_size;
	return (S_ISREG(st.st_mode) && st.st_nlink > 0 ? 0 : -1);
}

int
logfile_scan(const struct logfile *file, off_t *offset, off_t end,
    int (*fn)(void *, const char *, size_t), void *arg)
{
	size_t want, len;
	char *chunk, *newline;
	ssize_t n;
	int rv;

	if (*offset >= end)
		return (0);
	want = MIN(end - *offset, AUDIT_LINES_MAX);
	chunk = xreallocarray(NULL, want, 1);
	n = pread(file->fd, chunk, want, *offset);
	rv = n > 0 ? 1 : n;
	for (ssize_t at = 0; rv == 1 && at < n; at += len) {
		newline = memchr(chunk + at, '\n', n - at);
		if (newline == NULL && at > 0)
			break;
		len = newline != NULL ? newline + 1 - (chunk + at) : n;
		if (fn(arg, chunk + at, len) != 0)
			rv = 0;
		else
			*offset += len;
	}
	free(chunk);
	return (rv == 1 ? *offset < end : rv);
}

static int
find_seq(void *arg, const char *text, size_t len)
{
	struct line line;

	if (line_parse(&line, text, len) == -1)
		return (0);
	*(uint64_t *)arg = line.seq;
	return (1);
}

off_t
logfile_seek(const struct logfile *file, uint64_t seq)
{
	off_t low = 0, high = file->size, middle, at;
	uint64_t found;

	while (seq > 0 && high - low > AUDIT_LINES_MAX) {
		at = middle = low + (high - low) / 2;
		found = UINT64_MAX;
		logfile_scan(file, &at, high, find_seq, &found);
		if (found <= seq && found != UINT64_MAX)
			low = at;
		else
			high = middle;
	}
	return (low);
}
