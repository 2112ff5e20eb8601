/* Sending a tree, to a receiver that is not trusted. */

#include <sys/param.h>
#include <sys/socket.h>

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/tree_copy.h"

#define NANO 1000000000

/* Whether the message at hand is the receiver's TREE_READY. */
static int
hear_ready(struct copy *c)
{
	if (c->msg.type != TREE_READY || c->sends_holes)
		return (0);
	return (c->sends_holes = 1);
}

static int
last_word(struct copy *c)
{
	if (copy_next(c) == -1)
		return (-1);
	return (hear_ready(c) ? copy_next(c) : 0);
}

static int
flush(struct copy *c)
{
	struct iovec iov;
	ssize_t n = 0;
	char byte;

	/* Once it is ready, a receiver speaks early only to give up. */
	while (recv(c->sock, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != -1) {
		if (copy_next(c) == -1)
			return (-1);
		if (!hear_ready(c))
			return (copy_malformed(c));
	}
	while (n != -1 && c->out.len > 0) {
		iov = (struct iovec){ c->out.data, c->out.len };
		if ((n = msg_send_bytes(c->sock, &iov, 1, -1, 0)) != -1)
			buf_drop(&c->out, n);
	}
	if (n != -1)
		return (0);
	return (last_word(c) == -1 ? -1 : copy_malformed(c));
}

static int
queue(struct copy *c, uint32_t type, const void *data, size_t len)
{
	struct msg_header header = { len, type };

	if (c->out.len >= AGENT_DATA_MAX && flush(c) == -1)
		return (-1);
	buf_add(&c->out, &header, sizeof(header));
	buf_add(&c->out, data, len);
	return (0);
}

static int
queue_entry(struct copy *c, uint32_t type, const char *name,
    const struct stat *st, const char *target)
{
	struct buf body = { 0 };
	int rv;

	attr_add_string(&body, A_NAME, name);
	attr_add_number(&body, A_MODE, st->st_mode & ALLPERMS);
	attr_add_number(&body, A_TIME,
	    (uint64_t)st->st_mtim.tv_sec * NANO + st->st_mtim.tv_nsec);
	if (target != NULL)
		attr_add_string(&body, A_TARGET, target);
	rv = queue(c, type, body.data, body.len);
	buf_free(&body);
	return (rv);
}

static const char *
path_from_top(const struct copy *c)
{
	const char *path = (char *)c->path.data + c->top_len;

	return (path + (*path == '/'));
}

/* The path, from the top, under which this file was sent before, or NULL. */
static const char *
earlier_name(struct copy *c, const struct stat *st)
{
	const struct inode *inode;

	if (st->st_nlink < 2)
		return (NULL);
	if ((inode = copy_find_inode(c, st)) != NULL)
		return (inode->path);
	copy_remember_inode(c, st, path_from_top(c));
	return (NULL);
}

static int
send_hole(struct copy *c, uint64_t len)
{
	static char zeros[AGENT_DATA_MAX];
	struct buf body = { 0 };
	size_t step;
	int rv;

	copy_advance(c, len);
	for (; len > 0 && !c->sends_holes; len -= step)
		if (queue(c, TREE_DATA, zeros,
			step = MIN(len, sizeof(zeros))) == -1)
			return (-1);
	if (len == 0)
		return (0);
	attr_add_number(&body, A_SIZE, len);
	rv = queue(c, TREE_HOLE, body.data, body.len);
	buf_free(&body);
	return (rv);
}

/* Send so many bytes from the file's position, or fewer if it ends. */
static int
send_data(struct copy *c, int fd, uint64_t len)
{
	static char data[AGENT_DATA_MAX];
	ssize_t n;

	for (; len > 0 && (n = read(fd, data, MIN(len, sizeof(data)))) != 0;
	     len -= n) {
		if (n == -1)
			return (copy_fail(c));
		if (queue(c, TREE_DATA, data, n) == -1)
			return (-1);
		copy_advance(c, n);
	}
	return (0);
}

static int
send_sparse(struct copy *c, int fd, off_t size)
{
	off_t at = 0, data, hole;

	for (; (data = lseek(fd, at, SEEK_DATA)) != -1; at = hole) {
		if ((hole = lseek(fd, data, SEEK_HOLE)) == -1 ||
		    lseek(fd, data, SEEK_SET) == -1)
			return (copy_fail(c));
		if (send_hole(c, data - at) == -1 ||
		    send_data(c, fd, hole - data) == -1)
			return (-1);
	}
	return (
	    errno == ENXIO ? send_hole(c, size - MIN(at, size)) : copy_fail(c));
}

/* A file in /proc or /sys has a size that says nothing, and no holes. */
static int
has_holes(int fd, const struct stat *st)
{
	off_t hole;

	if (st->st_blocks * S_BLKSIZE >= st->st_size ||
	    (hole = lseek(fd, 0, SEEK_HOLE)) == -1)
		return (0);
	lseek(fd, 0, SEEK_SET);
	return (hole < st->st_size);
}

static int
send_file(struct copy *c, int dir, const char *path, const char *name,
    const struct stat *st)
{
	int fd, rv;

	/* It may have become a pipe since we looked. */
	if ((fd = openat(dir, path,
		 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) == -1)
		return (copy_fail(c));
	rv = queue_entry(c, TREE_FILE, name, st, earlier_name(c, st));
	if (rv == 0)
		rv = has_holes(fd, st) ? send_sparse(c, fd, st->st_size) :
					 send_data(c, fd, UINT64_MAX);
	close(fd);
	return (rv == -1 ? -1 : queue(c, TREE_END, NULL, 0));
}

static int
send_symlink(struct copy *c, int dir, const char *path, const char *name,
    const struct stat *st)
{
	char *target = buf_reserve(&c->store, PATH_MAX + 1);
	ssize_t n;

	if ((n = readlinkat(dir, path, target, PATH_MAX)) == -1)
		return (copy_fail(c));
	target[n] = '\0';
	return (queue_entry(c, TREE_SYMLINK, name, st, target));
}

static int send_entry(struct copy *, int, const char *, const char *, int);

static int
send_folder(struct copy *c, int dir, const char *path, const char *name,
    const struct stat *st, int depth)
{
	struct dirent *d;
	DIR *folder;
	size_t len;
	int fd, rv;

	if (depth >= TREE_DEPTH_MAX)
		return (copy_too_deep(c));
	if ((fd = openat(dir, path, OPEN_FOLDER)) == -1 ||
	    (folder = fdopendir(fd)) == NULL) {
		fd_close(&fd);
		return (copy_fail(c));
	}
	rv = queue_entry(c, TREE_FOLDER, name, st, NULL);
	while (rv == 0) {
		errno = 0;
		if ((d = readdir(folder)) == NULL) {
			rv = errno != 0 ? copy_fail(c) :
					  queue(c, TREE_END, NULL, 0);
			break;
		}
		if (copy_is_dots(d->d_name))
			continue;
		len = copy_push(c, d->d_name);
		if (c->options->leaves_out == NULL ||
		    !c->options->leaves_out(path_from_top(c)))
			rv = send_entry(c, fd, d->d_name, d->d_name, depth + 1);
		copy_pop(c, len);
	}
	closedir(folder);
	return (rv);
}

static int
send_entry(
    struct copy *c, int dir, const char *path, const char *name, int depth)
{
	struct stat st;

	if (fstatat(dir, path, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return (copy_fail(c));
	if (S_ISDIR(st.st_mode))
		return (send_folder(c, dir, path, name, &st, depth));
	if (S_ISREG(st.st_mode))
		return (send_file(c, dir, path, name, &st));
	if (S_ISLNK(st.st_mode))
		return (send_symlink(c, dir, path, name, &st));
	if (depth == 0)
		return (
		    copy_refuse(c, EINVAL, "not a file, a folder or a link"));
	copy_warn_skipped(c);
	return (queue_entry(c, TREE_SKIPPED, name, &st, NULL));
}

int
tree_send(int sock, const char *path, const struct tree_options *options,
    char why[TREE_WHY_SIZE])
{
	struct copy c = { sock, options, why,
		.sends_holes = options->in_guest };
	char *name = copy_top_name(path);
	int rv = 0;

	copy_push(&c, path);
	c.top_len = c.path.len;
	if (send_entry(&c, AT_FDCWD, path, name, 0) == -1 || flush(&c) == -1 ||
	    last_word(&c) == -1)
		rv = -1;
	else if (c.msg.type != AGENT_OK)
		rv = copy_malformed(&c);
	free(name);
	return (copy_finish(&c, rv));
}
