/* The writable top of a disk.  top.h has the rules that keep it whole. */

#include <sys/param.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "layer/top.h"

#define MARKS_MAX ((size_t)4096) /* that are handled at once */

/* Where the next data or hole is, in units, or limit if that comes first. */
static int
seek(int fd, int whence, size_t unit, uint64_t from, uint64_t limit,
    uint64_t *found)
{
	off_t at = from < limit ? lseek(fd, from * unit, whence) : 0;

	if (at == -1 && errno != ENXIO)
		return (-1);
	if (at == -1 || from >= limit)
		*found = limit;
	else if (whence == SEEK_DATA)
		*found = MIN(at / unit, limit);
	else
		*found = MIN(MAX(howmany(at, unit), from + 1), limit);
	return (0);
}

/* Move the walk to the first marks before limit.  Its count is 0 if none. */
static int
next_marks(const struct top *t, struct walk *w, uint64_t limit)
{
	char marks[MARKS_MAX];
	size_t n, i;

	while (t->marks != -1 && w->block < limit) {
		if (seek(t->marks, SEEK_DATA, 1, w->block, limit, &w->block) ==
		    -1)
			return (-1);
		n = MIN(sizeof(marks), limit - w->block);
		if (read_at(t->marks, marks, n, w->block) == -1)
			return (-1);
		for (i = 0; i < n && marks[i] == 0; i++)
			w->block++;
		for (; i < n && marks[i] != 0 && w->count < BATCH; i++)
			w->count++;
		if (w->count > 0)
			break;
	}
	return (0);
}

int
top_next(const struct top *t, struct walk *w)
{
	uint64_t data;

	w->block += w->count;
	w->count = 0;
	if (w->block >= w->hole) {
		if (seek(t->data, SEEK_DATA, BLOCK_SIZE, w->block, t->blocks,
			&data) == -1 ||
		    next_marks(t, w, data) == -1)
			return (-1);
		if (w->count > 0)
			return (0);
		w->block = data;
		if (seek(t->data, SEEK_HOLE, BLOCK_SIZE, data, t->blocks,
			&w->hole) == -1)
			return (-1);
	}
	w->count = MIN(BATCH, w->hole - w->block);
	return (0);
}

/* Returns 1 if the data file is more than a hole there, 0 if not, or -1. */
static int
has_data(const struct top *t, uint64_t block, uint64_t n)
{
	uint64_t data;

	if (seek(t->data, SEEK_DATA, BLOCK_SIZE, block, block + n, &data) == -1)
		return (-1);
	return (data < block + n);
}

int
top_peek(const struct top *t, uint64_t block, size_t n, char *data, char *has)
{
	int rv;

	if (t->marks == -1)
		memset(has, 1, n);
	else if (read_at(t->marks, has, n, block) == -1)
		return (-1);

	/* To read a hole would fill the host's cache with zeros. */
	if ((rv = has_data(t, block, n)) != 1) {
		memset(data, 0, n * BLOCK_SIZE);
		return (rv);
	}
	if (read_at(t->data, data, n * BLOCK_SIZE, block * BLOCK_SIZE) == -1)
		return (-1);
	for (size_t i = 0; i < n; i++)
		has[i] = has[i] != 0 ||
		    !sparse_is_zero(data + i * BLOCK_SIZE, BLOCK_SIZE);
	return (0);
}

/* How many of the n flags, from the first on, are set or clear as it is. */
static size_t
alike(const char *flags, size_t n)
{
	size_t i = 1;

	while (i < n && !flags[i] == !flags[0])
		i++;
	return (i);
}

static int
read_blocks(const struct top *t, struct stack *base, uint64_t block, size_t n,
    char *data)
{
	char has[BATCH];
	size_t run;

	if (top_peek(t, block, n, data, has) == -1)
		return (-1);
	for (size_t i = 0; i < n; i += run) {
		run = alike(has + i, n - i);
		if (!has[i] &&
		    stack_read(base, block + i, run, data + i * BLOCK_SIZE) ==
			-1)
			return (-1);
	}
	return (0);
}

/* The bytes to handle next: part of one block, or up to most whole ones. */
static size_t
next_step(uint64_t len, uint64_t at, size_t most)
{
	if (at % BLOCK_SIZE != 0 || len < BLOCK_SIZE)
		return (MIN(len, BLOCK_SIZE - at % BLOCK_SIZE));
	return (MIN(len / BLOCK_SIZE, most) * BLOCK_SIZE);
}

int
top_read(const struct top *t, struct stack *base, char *data, size_t len,
    uint64_t at)
{
	char one[BLOCK_SIZE];
	size_t step;

	for (; len > 0; data += step, at += step, len -= step) {
		step = next_step(len, at, BATCH);
		if (read_blocks(t, base, at / BLOCK_SIZE,
			howmany(step, BLOCK_SIZE),
			step < BLOCK_SIZE ? one : data) == -1)
			return (-1);
		if (step < BLOCK_SIZE)
			memcpy(data, one + at % BLOCK_SIZE, step);
	}
	return (0);
}

/* Unlike write_at(), this may use the reserve, which is there for guests. */
static int
write_fully(int fd, const char *data, size_t len, uint64_t at)
{
	ssize_t n;

	for (size_t done = 0; done < len; done += n)
		if ((n = pwrite(fd, data + done, len - done, at + done)) == -1)
			return (-1);
	return (0);
}

static int
sync_marks(struct top *t)
{
	if (t->marks_unsynced && fdatasync(t->marks) == -1)
		return (-1);
	t->marks_unsynced = 0;
	return (0);
}

/* Prepare for up to MARKS_MAX blocks of the data file to become zeros. */
static int
set_marks(struct top *t, const struct stack *base, uint64_t block, size_t n)
{
	char marks[MARKS_MAX];
	int replaces_data;

	if ((replaces_data = has_data(t, block, n)) == -1)
		return (-1);
	if (!replaces_data && !stack_has_data(base, block, n))
		return (0);
	if (read_at(t->marks, marks, n, block) == -1)
		return (-1);
	if (memchr(marks, 0, n) != NULL) {
		t->marks_unsynced = 1;
		if (write_fully(t->marks, memset(marks, 1, n), n, block) == -1)
			return (-1);
	}
	return (replaces_data ? sync_marks(t) : 0);
}

static int
write_blocks(struct top *t, const struct stack *base, uint64_t block, size_t n,
    const char *data)
{
	char is_zero[BATCH];
	size_t run;

	for (size_t i = 0; i < n; i++)
		is_zero[i] = sparse_is_zero(data + i * BLOCK_SIZE, BLOCK_SIZE);
	for (size_t i = 0; i < n; i += run) {
		run = alike(is_zero + i, n - i);
		if (is_zero[i] && set_marks(t, base, block + i, run) == -1)
			return (-1);
	}
	return (write_fully(t->data, data, n * BLOCK_SIZE, block * BLOCK_SIZE));
}

int
top_write(struct top *t, struct stack *base, const char *data, size_t len,
    uint64_t at)
{
	char one[BLOCK_SIZE];
	size_t step;

	for (; len > 0; data += step, at += step, len -= step) {
		if ((step = next_step(len, at, BATCH)) < BLOCK_SIZE) {
			if (read_blocks(t, base, at / BLOCK_SIZE, 1, one) == -1)
				return (-1);
			memcpy(one + at % BLOCK_SIZE, data, step);
		}
		if (write_blocks(t, base, at / BLOCK_SIZE,
			howmany(step, BLOCK_SIZE),
			step < BLOCK_SIZE ? one : data) == -1)
			return (-1);
	}
	return (0);
}

int
top_discard(struct top *t, struct stack *base, uint64_t len, uint64_t at)
{
	static const char zeros[BLOCK_SIZE];
	size_t step;

	for (; len > 0; at += step, len -= step) {
		if ((step = next_step(len, at, MARKS_MAX)) < BLOCK_SIZE) {
			if (top_write(t, base, zeros, step, at) == -1)
				return (-1);
		} else if (set_marks(t, base, at / BLOCK_SIZE,
			       step / BLOCK_SIZE) == -1 ||
		    sparse_punch(t->data, step, at) == -1)
			return (-1);
	}
	return (0);
}

int
top_flush(struct top *t)
{
	return (sync_marks(t) == -1 ? -1 : fdatasync(t->data));
}

/* The marks go first, or a power cut could leave one over a punched block. */
static int
drop_blocks(struct top *t, uint64_t block, size_t n)
{
	char marks[BATCH];
	int rv;

	if (read_at(t->marks, marks, n, block) == -1)
		return (-1);
	if (!sparse_is_zero(marks, n)) {
		t->marks_unsynced = 1;
		if (write_fully(t->marks, memset(marks, 0, n), n, block) == -1)
			return (-1);
	}
	if ((rv = has_data(t, block, n)) != 1)
		return (rv);
	if (sync_marks(t) == -1)
		return (-1);
	return (sparse_punch(t->data, n * BLOCK_SIZE, block * BLOCK_SIZE));
}

int
top_shed(struct top *t, struct stack *base, struct walk *w)
{
	static char own[BATCH][BLOCK_SIZE], beneath[BATCH][BLOCK_SIZE];
	char has[BATCH], is_spare[BATCH];
	size_t run;

	if (top_next(t, w) == -1 ||
	    top_peek(t, w->block, w->count, *own, has) == -1 ||
	    stack_read(base, w->block, w->count, *beneath) == -1)
		return (-1);
	for (size_t i = 0; i < w->count; i++)
		is_spare[i] = !has[i] ||
		    memcmp(own[i], beneath[i], BLOCK_SIZE) == 0;
	for (size_t i = 0; i < w->count; i += run) {
		run = alike(is_spare + i, w->count - i);
		if (is_spare[i] && drop_blocks(t, w->block + i, run) == -1)
			return (-1);
	}
	return (0);
}
