/*
 * The kernel has mounted both sides as a boot would, and what it shows decides.
 * What is stored beneath only says where there is no need to look.
 */

#include <sys/param.h>
#include <sys/xattr.h>
#include <linux/limits.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "proto/agent.h"
#include "proto/difference.h"
#include "../entry.h"
#include "../worker.h"
#include "compare.h"

#define TREES_MAX    16
#define FOLDERS_DEEP 400 /* so that a path fits in a message */
#define CHUNK	     (128 << 10)

/* The same folder on both sides. */
struct level {
	int shown[2], stored[2];
	int is_alike; /* only what is stored in it can differ */
	unsigned int depth;
};

struct names {
	char **v;
	size_t n, room;
};

static struct tree trees[TREES_MAX];
static size_t ntrees;

static const struct tree *tree;
static void (*report)(const struct change *);
static struct buf path; /* of the file at hand, and a NUL past its end */
static int has_found;

void
compare_add(const struct tree *t)
{
	if (ntrees == TREES_MAX)
		fatalx("too many trees");
	trees[ntrees++] = *t;
}

static void
extend_path(const char *separator, const char *name)
{
	buf_add_text(&path, separator);
	buf_add(&path, name, strlen(name) + 1);
	path.len--;
}

static const char *
path_text(void)
{
	return (path.len > 0 ? (const char *)path.data : "/");
}

static _Noreturn void
fail(void)
{
	worker_fail(errno == ENOENT ? EIO : errno, "cannot read %.1024s: %s",
	    path_text(), strerror(errno));
}

static struct stat
stat_in(int folder, const char *name)
{
	struct stat st = { 0 };

	if (folder != -1 &&
	    fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == -1 &&
	    errno != ENOENT)
		fail();
	return (st);
}

static int
open_in(int folder, const char *name, int flags)
{
	int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | flags);

	if (fd == -1)
		fail();
	return (fd);
}

/* Where the next data begins, which is at the size if there is none. */
static off_t
next_data(int fd, off_t at, off_t size)
{
	if ((at = lseek(fd, at, SEEK_DATA)) == -1 && errno != ENXIO)
		fail();
	return (at == -1 ? size : at);
}

static int
contents_differ(const struct change *c)
{
	static char data[2][CHUNK];
	off_t at = 0, size = c->st[0].st_size, next[2];
	int fds[2], differ = 0;
	size_t len;

	for (int side = 0; side < 2; side++)
		fds[side] = open_in(c->folders[side], c->name, 0);
	while (at < size && !differ) {
		len = MIN(size - at, CHUNK);
		if (read_at(fds[0], data[0], len, at) == -1 ||
		    read_at(fds[1], data[1], len, at) == -1)
			fail();
		differ = memcmp(data[0], data[1], len) != 0;
		if ((at += len) < size && sparse_is_zero(data[0], len)) {
			next[0] = next_data(fds[0], at, size);
			next[1] = next_data(fds[1], at, size);
			at = MAX(at, MIN(next[0], next[1]));
		}
	}
	close(fds[0]);
	close(fds[1]);
	return (differ);
}

static int
targets_differ(const struct change *c)
{
	char targets[2][PATH_MAX];
	ssize_t len[2];

	for (int side = 0; side < 2; side++)
		if ((len[side] = readlinkat(c->folders[side], c->name,
			 targets[side], PATH_MAX)) == -1)
			fail();
	return (
	    len[0] != len[1] || memcmp(targets[0], targets[1], len[0]) != 0);
}

static int
by_name(const void *a, const void *b)
{
	return (strcmp(*(char *const *)a, *(char *const *)b));
}

static void
add_name(struct names *names, const char *name)
{
	if (names->n == names->room)
		names->v = xreallocarray(names->v,
		    names->room = 2 * names->room + 16, sizeof(char *));
	names->v[names->n++] = xstrdup(name);
}

static void
sort_names(struct names *names)
{
	if (names->n > 0)
		qsort(names->v, names->n, sizeof(char *), by_name);
}

static void
free_names(struct names *names)
{
	while (names->n > 0)
		free(names->v[--names->n]);
	free(names->v);
}

/* Each name, the length of its value and that value, in order. */
static void
read_attributes(int folder, const char *name, struct buf *all)
{
	static char list[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	struct names names = { 0 };
	ssize_t len;

	if (fchdir(folder) == -1 ||
	    ((len = llistxattr(name, list, sizeof(list))) == -1 &&
		errno != EOPNOTSUPP && errno != ENODATA))
		fail();
	for (char *s = list; s - list < len; s += strlen(s) + 1)
		add_name(&names, s);
	sort_names(&names);
	for (size_t i = 0; i < names.n; i++) {
		if ((len = lgetxattr(name, names.v[i], value, sizeof(value))) ==
		    -1)
			fail();
		buf_add(all, names.v[i], strlen(names.v[i]) + 1);
		buf_add(all, &len, sizeof(len));
		buf_add(all, value, len);
	}
	free_names(&names);
}

/* Uses up both. */
static int
buffers_differ(struct buf b[2])
{
	int differ = b[0].len != b[1].len ||
	    (b[0].len > 0 && memcmp(b[0].data, b[1].data, b[0].len) != 0);

	buf_free(&b[0]);
	buf_free(&b[1]);
	return (differ);
}

static unsigned int
aspects_of(const struct change *c)
{
	const struct stat *a = &c->st[0], *b = &c->st[1];
	struct buf attributes[2] = { 0 };
	unsigned int aspects = 0;

	if ((a->st_mode ^ b->st_mode) & S_IFMT)
		return (ASPECT_TYPE);
	if (S_ISREG(a->st_mode) ?
		a->st_size != b->st_size || contents_differ(c) :
		S_ISLNK(a->st_mode) ? targets_differ(c) :
				      a->st_rdev != b->st_rdev)
		aspects |= ASPECT_CONTENTS;
	if (a->st_mode != b->st_mode)
		aspects |= ASPECT_MODE;
	if (a->st_uid != b->st_uid || a->st_gid != b->st_gid)
		aspects |= ASPECT_OWNER;
	for (int side = 0; side < 2; side++)
		read_attributes(c->folders[side], c->name, &attributes[side]);
	return (aspects | (buffers_differ(attributes) ? ASPECT_ATTRIBUTES : 0));
}

/* Whether an overlay would put another folder of the image beneath each. */
static int
rest_differently(const int stored[2])
{
	static const char *const marks[] = { "trusted.overlay.opaque",
		"trusted.overlay.redirect" };
	static char value[XATTR_SIZE_MAX];
	struct buf found[2] = { 0 };
	ssize_t len;

	for (int side = 0; side < 2; side++)
		for (size_t i = 0; i < nitems(marks); i++) {
			errno = ENODATA;
			len = stored[side] == -1 ?
			    -1 :
			    fgetxattr(
				stored[side], marks[i], value, sizeof(value));
			if (len == -1 && errno != ENODATA)
				fail();
			buf_add(&found[side], &len, sizeof(len));
			buf_add(&found[side], value, MAX(len, 0));
		}
	return (buffers_differ(found));
}

/* With skips, those that are known to be unchanged are left out. */
static void
list(int folder, int skips, struct names *names)
{
	const struct dirent *e;
	DIR *dir;

	if (folder == -1)
		return;
	if ((dir = fdopendir(open_in(folder, ".", O_DIRECTORY))) == NULL)
		fail();
	while (errno = 0, (e = readdir(dir)) != NULL)
		if (entry_is_named(e) &&
		    !(skips && unchanged_throughout(tree->unchanged, e->d_ino)))
			add_name(names, e->d_name);
	if (errno != 0)
		fail();
	closedir(dir);
}

/* The inode that is stored under that name on both sides, or else 0. */
static uint64_t
common_inode(const struct level *l, const char *name)
{
	uint64_t inode = stat_in(l->stored[0], name).st_ino;

	return (stat_in(l->stored[1], name).st_ino == inode ? inode : 0);
}

static int
is_left_out(const struct level *l, const char *name)
{
	for (const char *const *s = tree->left_out;
	     l->depth == 1 && s != NULL && *s != NULL; s++)
		if (strcmp(*s, name) == 0)
			return (1);
	return (0);
}

static void
close_level(struct level *l)
{
	for (int side = 0; side < 2; side++) {
		fd_close(&l->shown[side]);
		fd_close(&l->stored[side]);
	}
}

static void visit(const struct level *, const char *, const char *);

static void
visit_named(const struct level *l, const char *name, const char *rest)
{
	size_t len = path.len;

	extend_path("/", name);
	if (!is_left_out(l, name))
		visit(l, name, rest);
	path.data[path.len = len] = '\0';
}

static void
visit_all(const struct level *l)
{
	struct names names = { 0 };

	if (l->is_alike &&
	    unchanged_itself(tree->unchanged, common_inode(l, ".")))
		list(l->stored[1], 1, &names);
	else
		for (int side = 0; side < 2; side++)
			list(l->is_alike ? l->stored[side] : l->shown[side], 0,
			    &names);
	sort_names(&names);
	for (size_t i = 0; i < names.n; i++)
		if ((i == 0 || strcmp(names.v[i], names.v[i - 1]) != 0) &&
		    !(l->is_alike &&
			unchanged_throughout(
			    tree->unchanged, common_inode(l, names.v[i]))))
			visit_named(l, names.v[i], "");
	free_names(&names);
}

/* rest is what the path that was asked for has beyond this folder. */
static void
descend(const struct level *above, const struct change *c, const char *rest)
{
	struct level l = { { -1, -1 }, { -1, -1 }, above->is_alike,
		above->depth + 1 };
	size_t len = *rest != '\0' ? strcspn(rest + 1, "/") : 0;
	char *name;

	if (l.depth > FOLDERS_DEEP)
		worker_fail(ELOOP, "%.1024s: folders lie over %d deep",
		    path_text(), FOLDERS_DEEP);
	for (int side = 0; side < 2; side++) {
		if (S_ISDIR(c->st[side].st_mode))
			l.shown[side] = open_in(
			    above->shown[side], c->name, O_DIRECTORY);
		else
			l.is_alike = 0;
		if (l.is_alike &&
		    S_ISDIR(stat_in(above->stored[side], c->name).st_mode))
			l.stored[side] = open_in(
			    above->stored[side], c->name, O_DIRECTORY);
	}
	l.is_alike = l.is_alike && !rest_differently(l.stored);
	if (*rest == '\0')
		visit_all(&l);
	else {
		name = xasprintf("%.*s", (int)len, rest + 1);
		visit_named(&l, name, rest + 1 + len);
		free(name);
	}
	close_level(&l);
}

/* A path through a link would otherwise seem to have no changes. */
static _Noreturn void
refuse_link(void)
{
	worker_fail(ELOOP, "%.1024s is a link; give the path that it leads to",
	    path_text());
}

static void
visit(const struct level *l, const char *name, const char *rest)
{
	struct change c = { .name = name,
		l->shown,
		{ stat_in(l->shown[0], name), stat_in(l->shown[1], name) } };

	if (c.st[0].st_mode == 0 && c.st[1].st_mode == 0)
		return;
	if (*rest == '\0') {
		c.path = path_text();
		if ((c.aspects = aspects_of(&c)) != 0)
			report(&c);
		else if (!has_found && S_ISLNK(c.st[0].st_mode))
			refuse_link();
		has_found = 1;
	} else if (S_ISLNK(c.st[0].st_mode) || S_ISLNK(c.st[1].st_mode))
		refuse_link();
	if (S_ISDIR(c.st[0].st_mode) || S_ISDIR(c.st[1].st_mode))
		descend(l, &c, rest);
}

static void
visit_tree(const char *rest)
{
	struct level l = { { -1, -1 }, { -1, -1 }, tree->has_one_image };

	for (int side = 0; side < 2; side++) {
		if (tree->stored[side] == NULL)
			continue;
		l.shown[side] = open_in(
		    AT_FDCWD, tree->shown[side], O_DIRECTORY);
		l.stored[side] = open_in(
		    AT_FDCWD, tree->stored[side], O_DIRECTORY);
	}
	visit(&l, ".", rest);
	close_level(&l);
}

/* What path has beyond folder, or NULL if it does not lie within that. */
static const char *
beyond(const char *whole, const char *folder)
{
	size_t len = strlen(folder);

	if (strncmp(whole, folder, len) != 0 ||
	    (whole[len] != '\0' && whole[len] != '/'))
		return (NULL);
	return (whole + len);
}

void
compare(const char *wanted, void (*fn)(const struct change *))
{
	const char *rest;

	if (strcmp(wanted, "/") == 0)
		wanted = "";
	report = fn;
	for (tree = trees; tree < trees + ntrees; tree++) {
		if ((rest = beyond(tree->path, wanted) != NULL ?
			    "" :
			    beyond(wanted, tree->path)) == NULL)
			continue;
		path.len = 0;
		extend_path("", tree->path);
		visit_tree(rest);
	}
	if (!has_found)
		worker_fail(ENOENT, "%s is in neither snapshot", wanted);
}
