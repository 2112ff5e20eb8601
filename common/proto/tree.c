/*
 * Copying trees.  This runs as the user on the host and as root in a guest, and
 * neither end trusts what the other says.
 */

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "ipc/msg.h"
#include "proto/tree.h"

#define NANO	       1000000000
#define PATH_SHOWN     768	 /* of a longer path, errors show the end */
#define INODES_MAX     (8 * MIB) /* of memory; later hard links become copies */
#define TEMP_NAME_SIZE 32
#define OPEN_FOLDER    (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct copy {
	int sock;
	char *why;
	int error;
	struct buf path;  /* of the entry at hand, terminated */
	size_t top_len;	  /* how much of that is the top's */
	struct buf store; /* of msg */
	struct msg msg;
	struct attrs attrs;

	void *inodes; /* files that may get more names */
	size_t inodes_size;

	struct buf out; /* the sender's: small messages leave together */

	int top; /* the receiver's: the top folder */
	int on_host;
};

struct inode {
	dev_t dev;
	ino_t ino;
	char path[];
};

/* What a received entry becomes. */
struct node {
	int dir;
	char name[NAME_MAX + 1];
	mode_t mode;
	struct timespec times[2];
};

static size_t
path_push(struct copy *c, const char *name)
{
	size_t len = c->path.len;

	if (len > 0 && c->path.data[len - 1] != '/')
		buf_add(&c->path, "/", 1);
	buf_add(&c->path, name, strlen(name) + 1);
	c->path.len--;
	return (len);
}

static void
path_pop(struct copy *c, size_t len)
{
	c->path.data[c->path.len = len] = '\0';
}

static int
refuse(struct copy *c, int error, const char *cause)
{
	size_t cut = c->path.len > PATH_SHOWN ? c->path.len - PATH_SHOWN : 0;

	snprintf(c->why, TREE_WHY_SIZE, "%s%s: %s", cut > 0 ? "..." : "",
	    c->path.data + cut, cause);
	c->error = error;
	return (-1);
}

static int
fail(struct copy *c)
{
	return (refuse(c, errno, strerror(errno)));
}

static int
malformed(struct copy *c)
{
	return (refuse(c, EPROTO, "the other end broke the copy protocol"));
}

static int
too_deep(struct copy *c)
{
	return (refuse(c, ELOOP, "folders nest too deeply; copy an archive"));
}

static void
warn_skipped(const struct copy *c)
{
	log_warnx("%s: skipped a special file", c->path.data);
}

/* Read the next message, which fails if it is the other end's error. */
static int
next_message(struct copy *c)
{
	const char *text;
	int rv;

	rv = msg_read(c->sock, &c->msg, &c->store, AGENT_DATA_MAX);
	fd_close(&c->msg.fd);
	if (rv == -1 && errno == EMSGSIZE)
		return (malformed(c));
	if (rv != 1)
		return (refuse(c, ECONNRESET, "the copy was cut short"));
	if (c->msg.type != TREE_DATA &&
	    attrs_parse(&c->attrs, c->msg.data, c->msg.len) == -1)
		return (malformed(c));
	if (c->msg.type != AGENT_ERROR)
		return (0);
	if ((text = attrs_string(&c->attrs, A_TEXT)) == NULL)
		return (malformed(c));
	snprintf(c->why, TREE_WHY_SIZE, "%s", text);
	c->error = EREMOTEIO;
	return (-1);
}

/* Tell the other end of a failure, and free everything. */
static int
finish(struct copy *c, int rv)
{
	struct buf body = { 0 };

	if (rv == -1 && c->error != EREMOTEIO && c->error != ECONNRESET) {
		attr_add_number(&body, A_ERRNO, c->error);
		attr_add_string(&body, A_TEXT, c->why);
		msg_write(c->sock, AGENT_ERROR, 0, -1, body.data, body.len);
		buf_free(&body);
	}
	buf_free(&c->path);
	buf_free(&c->store);
	buf_free(&c->out);
	tdestroy(c->inodes, free);
	errno = c->error;
	return (rv);
}

/* The name that path has in a folder that it is copied to: "." to merge. */
static char *
top_name(const char *path)
{
	char *copy = xstrdup(path), *name = basename(copy);

	name = xstrdup(
	    strcmp(name, "..") == 0 || strcmp(name, "/") == 0 ? "." : name);
	free(copy);
	return (name);
}

static int
is_dots(const char *name)
{
	return (strcmp(name, ".") == 0 || strcmp(name, "..") == 0);
}

static int
flush(struct copy *c)
{
	struct iovec iov;
	ssize_t n = 0;
	char byte;

	/* A receiver speaks early only to give up. */
	if (recv(c->sock, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != -1)
		n = -1;
	while (n != -1 && c->out.len > 0) {
		iov = (struct iovec){ c->out.data, c->out.len };
		if ((n = msg_send_bytes(c->sock, &iov, 1, -1, 0)) != -1)
			buf_drop(&c->out, n);
	}
	if (n != -1)
		return (0);
	return (next_message(c) == -1 ? -1 : malformed(c));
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

static int
inode_compare(const void *left, const void *right)
{
	const struct inode *a = left, *b = right;

	if (a->dev != b->dev)
		return (a->dev < b->dev ? -1 : 1);
	return (a->ino < b->ino ? -1 : a->ino > b->ino);
}

static struct inode *
inode_find(const struct copy *c, const struct stat *st)
{
	struct inode key = { st->st_dev, st->st_ino }, **found;

	found = tfind(&key, &c->inodes, inode_compare);
	return (found != NULL ? *found : NULL);
}

static void
inode_remember(struct copy *c, const struct stat *st, const char *path)
{
	size_t size = strlen(path) + 1;
	struct inode *inode, **kept;

	if (size > PATH_MAX || c->inodes_size > INODES_MAX)
		return;
	inode = xcalloc(1, sizeof(*inode) + size);
	*inode = (struct inode){ st->st_dev, st->st_ino };
	memcpy(inode->path, path, size);
	c->inodes_size += sizeof(*inode) + size;
	if ((kept = tsearch(inode, &c->inodes, inode_compare)) == NULL ||
	    *kept != inode)
		free(inode);
}

static void
inode_forget(struct copy *c, const struct stat *st)
{
	struct inode *inode;

	if ((inode = inode_find(c, st)) != NULL)
		tdelete(inode, &c->inodes, inode_compare);
	free(inode);
}

/* The path, from the top, under which this file was sent before, or NULL. */
static const char *
earlier_name(struct copy *c, const struct stat *st)
{
	const char *path = (char *)c->path.data + c->top_len;
	const struct inode *inode;

	if (st->st_nlink < 2)
		return (NULL);
	if ((inode = inode_find(c, st)) != NULL)
		return (inode->path);
	inode_remember(c, st, path + (*path == '/'));
	return (NULL);
}

static int
send_file(struct copy *c, int dir, const char *path, const char *name,
    const struct stat *st)
{
	void *data;
	ssize_t n;
	int fd, rv;

	/* It may have become a pipe since we looked. */
	if ((fd = openat(dir, path,
		 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) == -1)
		return (fail(c));
	rv = queue_entry(c, TREE_FILE, name, st, earlier_name(c, st));
	data = buf_reserve(&c->store, AGENT_DATA_MAX);
	/* To its end, not its size: those in /proc have none. */
	while (rv == 0 && (n = read(fd, data, AGENT_DATA_MAX)) != 0)
		rv = n == -1 ? fail(c) : queue(c, TREE_DATA, data, n);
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
		return (fail(c));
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
		return (too_deep(c));
	if ((fd = openat(dir, path, OPEN_FOLDER)) == -1 ||
	    (folder = fdopendir(fd)) == NULL) {
		fd_close(&fd);
		return (fail(c));
	}
	rv = queue_entry(c, TREE_FOLDER, name, st, NULL);
	while (rv == 0) {
		errno = 0;
		if ((d = readdir(folder)) == NULL) {
			rv = errno != 0 ? fail(c) : queue(c, TREE_END, NULL, 0);
			break;
		}
		if (is_dots(d->d_name))
			continue;
		len = path_push(c, d->d_name);
		rv = send_entry(c, fd, d->d_name, d->d_name, depth + 1);
		path_pop(c, len);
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
		return (fail(c));
	if (S_ISDIR(st.st_mode))
		return (send_folder(c, dir, path, name, &st, depth));
	if (S_ISREG(st.st_mode))
		return (send_file(c, dir, path, name, &st));
	if (S_ISLNK(st.st_mode))
		return (send_symlink(c, dir, path, name, &st));
	if (depth == 0)
		return (refuse(c, EINVAL, "not a file, a folder or a link"));
	warn_skipped(c);
	return (queue_entry(c, TREE_SKIPPED, name, &st, NULL));
}

int
tree_send(int sock, const char *path, char why[TREE_WHY_SIZE])
{
	struct copy c = { .sock = sock, .why = why };
	char *name = top_name(path);
	int rv = 0;

	path_push(&c, path);
	c.top_len = c.path.len;
	if (send_entry(&c, AT_FDCWD, path, name, 0) == -1 || flush(&c) == -1 ||
	    next_message(&c) == -1)
		rv = -1;
	else if (c.msg.type != AGENT_OK)
		rv = malformed(&c);
	free(name);
	return (finish(&c, rv));
}

/* The sender's name for the entry at hand, if it is one component. */
static const char *
entry_name(const struct copy *c)
{
	const char *name;

	if (c->msg.type == TREE_DATA ||
	    (name = attrs_string(&c->attrs, A_NAME)) == NULL || *name == '\0' ||
	    strchr(name, '/') != NULL || strcmp(name, "..") == 0)
		return (NULL);
	return (name);
}

/*
 * On the host, only a file that this copy wrote gets another name.  Else a
 * guest could move the user's own into a folder that is later copied back to
 * it.
 */
static int
link_at(
    const struct copy *c, int from, const char *old, int to, const char *name)
{
	struct stat st;

	if (c->on_host &&
	    (fstatat(from, old, &st, AT_SYMLINK_NOFOLLOW) == -1 ||
		inode_find(c, &st) == NULL))
		return (-1);
	return (linkat(from, old, to, name, 0));
}

/* Make another name for a file that lies beneath the top. */
static int
link_earlier(const struct copy *c, int dir, const char *name)
{
	const char *target = attrs_string(&c->attrs, A_TARGET), *slash;
	char *folder;
	int fd, rv;

	if (target == NULL || c->top == -1)
		return (-1);
	if ((slash = strrchr(target, '/')) == NULL)
		return (link_at(c, c->top, target, dir, name));
	folder = xasprintf("%.*s", (int)(slash - target), target);
	fd = open_beneath(c->top, folder, O_PATH | O_DIRECTORY, 0);
	free(folder);
	rv = fd == -1 ? -1 : link_at(c, fd, slash + 1, dir, name);
	fd_close(&fd);
	return (rv);
}

/* Write a file's data to fd, or nowhere if that is -1. */
static int
receive_data(struct copy *c, int fd)
{
	while (next_message(c) == 0) {
		if (c->msg.type != TREE_DATA)
			return (c->msg.type == TREE_END ? 0 : malformed(c));
		if (fd != -1 && write_all(fd, c->msg.data, c->msg.len) == -1)
			return (fail(c));
	}
	return (-1);
}

static int
set_mode_and_time(struct copy *c, int fd, const struct node *e)
{
	if (fchmod(fd, e->mode) == -1 || futimens(fd, e->times) == -1)
		return (fail(c));
	return (0);
}

static int
make_file(struct copy *c, const struct node *e, const char *temp)
{
	struct stat st;
	int fd, rv;

	if (link_earlier(c, e->dir, temp) == 0)
		return (receive_data(c, -1));
	if ((fd = openat(e->dir, temp, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
		 0600)) == -1)
		return (fail(c));
	if (c->on_host && fstatat(fd, "", &st, AT_EMPTY_PATH) == 0)
		inode_remember(c, &st, "");
	if ((rv = receive_data(c, fd)) == 0)
		rv = set_mode_and_time(c, fd, e);
	if (close(fd) == -1 && rv == 0)
		rv = fail(c);
	return (rv);
}

static int
make_symlink(struct copy *c, const struct node *e, const char *temp)
{
	const char *target;

	if ((target = attrs_string(&c->attrs, A_TARGET)) == NULL)
		return (malformed(c));
	if (symlinkat(target, e->dir, temp) == -1 ||
	    utimensat(e->dir, temp, e->times, AT_SYMLINK_NOFOLLOW) == -1)
		return (fail(c));
	return (0);
}

/* A file or a link is made under another name, and renamed once it is whole. */
static int
receive_leaf(struct copy *c, const struct node *e)
{
	char temp[TEMP_NAME_SIZE];
	struct stat st;
	uint64_t unique;
	int rv;

	if (fstatat(e->dir, e->name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
		if (S_ISDIR(st.st_mode))
			return (refuse(
			    c, EEXIST, "a file cannot replace a folder"));
		if (!S_ISREG(st.st_mode) && !S_ISLNK(st.st_mode))
			return (refuse(
			    c, EEXIST, "will not replace a special file"));
		/* Its number may pass to a file that is not ours. */
		inode_forget(c, &st);
	}
	if (getrandom(&unique, sizeof(unique), GRND_INSECURE) == -1)
		return (fail(c));
	snprintf(temp, sizeof(temp), ".spaced-%016" PRIx64, unique);
	rv = c->msg.type == TREE_FILE ? make_file(c, e, temp) :
					make_symlink(c, e, temp);
	if (rv == 0 && renameat(e->dir, temp, e->dir, e->name) == -1)
		rv = fail(c);
	/* Also after a success: renaming a file over itself does nothing. */
	unlinkat(e->dir, temp, 0);
	return (rv);
}

static int receive_entry(struct copy *, int, const char *, int);

static int
receive_folder(struct copy *c, const struct node *e, int depth)
{
	const char *name;
	size_t len;
	int fd, rv;

	if (depth >= TREE_DEPTH_MAX)
		return (too_deep(c));
	if (mkdirat(e->dir, e->name, 0700) == -1 && errno != EEXIST)
		return (fail(c));
	if ((fd = openat(e->dir, e->name, OPEN_FOLDER)) == -1)
		return (errno != ENOTDIR ?
			fail(c) :
			refuse(c, errno,
			    "a folder cannot replace a file or link"));
	if (depth == 0)
		c->top = fd;
	while ((rv = next_message(c)) == 0 && c->msg.type != TREE_END) {
		if ((name = entry_name(c)) == NULL || is_dots(name)) {
			rv = malformed(c);
			break;
		}
		len = path_push(c, name);
		if ((rv = receive_entry(c, fd, name, depth + 1)) == -1)
			break;
		path_pop(c, len);
	}
	/* A folder that is only merged into stays as its owner set it. */
	if (rv == 0 && !is_dots(e->name))
		rv = set_mode_and_time(c, fd, e);
	close(fd);
	return (rv);
}

static int
receive_entry(struct copy *c, int dir, const char *name, int depth)
{
	int64_t ns = (int64_t)attrs_number(&c->attrs, A_TIME, 0);
	int before_1970 = ns % NANO < 0;
	struct node e = {
		.dir = dir,
		.mode = attrs_number(&c->attrs, A_MODE, 0600) &
		    (c->on_host ? ACCESSPERMS | S_ISVTX : ALLPERMS),
		.times = { { 0, UTIME_OMIT },
		    { ns / NANO - before_1970,
			ns % NANO + before_1970 * NANO } },
	};

	if (strlen(name) > NAME_MAX)
		return (refuse(c, ENAMETOOLONG, strerror(ENAMETOOLONG)));
	memcpy(e.name, name, strlen(name));
	if (c->msg.type == TREE_FOLDER)
		return (receive_folder(c, &e, depth));
	if (c->msg.type == TREE_FILE || c->msg.type == TREE_SYMLINK)
		return (receive_leaf(c, &e));
	if (c->msg.type != TREE_SKIPPED || depth == 0)
		return (malformed(c));
	warn_skipped(c);
	return (0);
}

static int
is_folder(const char *path)
{
	struct stat st;

	return (stat(path, &st) == 0 && S_ISDIR(st.st_mode));
}

char *
tree_landing(const char *dest)
{
	char *copy = xstrdup(dest), *folder;

	if (is_folder(dest))
		return (copy);
	folder = xstrdup(dirname(copy));
	free(copy);
	return (folder);
}

static int
receive_top(struct copy *c, const char *dest, const char *source)
{
	char *name, *folder;
	struct stat st;
	int dir, rv, inside = is_folder(dest);

	if (next_message(c) == -1)
		return (-1);
	if (entry_name(c) == NULL)
		return (malformed(c));
	if (*dest == '\0')
		return (refuse(c, ENOENT, "the destination has no name"));
	if (source != NULL && lstat(dest, &st) == 0 && S_ISLNK(st.st_mode))
		return (refuse(c, ELOOP,
		    "is a symbolic link; name its target, or remove it"));
	if (!inside && c->msg.type != TREE_FOLDER &&
	    dest[strlen(dest) - 1] == '/')
		return (refuse(c, ENOTDIR, "no such folder"));

	folder = tree_landing(dest);
	dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	rv = dir == -1 ? fail(c) : 0;
	name = top_name(!inside ? dest :
		source != NULL	? source :
				  entry_name(c));
	if (rv == 0 && !inside && is_dots(name))
		rv = refuse(c, ENOTDIR, "no such folder");
	if (inside && !is_dots(name))
		path_push(c, name);
	if (rv == 0)
		rv = receive_entry(c, dir, name, 0);
	fd_close(&dir);
	free(name);
	free(folder);
	return (rv);
}

int
tree_receive(
    int sock, const char *dest, const char *source, char why[TREE_WHY_SIZE])
{
	struct copy c = { .sock = sock, .why = why, .top = -1 };
	char *resolved = NULL;
	int rv;

	c.on_host = source != NULL;
	if (!c.on_host)
		resolved = realpath(dest, NULL);
	path_push(&c, dest);
	rv = receive_top(&c, resolved != NULL ? resolved : dest, source);
	if (rv == 0)
		msg_write(sock, AGENT_OK, 0, -1, NULL, 0);
	free(resolved);
	return (finish(&c, rv));
}
