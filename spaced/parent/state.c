/* Root: the state folder, the block of uids and the control socket. */

#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <bsd/string.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "confine/uids.h"
#include "state.h"

/* Above what systemd and useradd hand out, and below 2^31. */
#define AUTO_FIRST  0x70000000U
#define AUTO_BLOCKS 4094
#define UID_LOCKS   "/run/spaced.uids"

int
state_make_parents(const char *path)
{
	char *copy = xstrdup(path);
	int rv = 0;

	for (char *p = copy; rv == 0 && (p = strchr(p + 1, '/')) != NULL;) {
		*p = '\0';
		if (mkdir(copy, 0755) == -1 && errno != EEXIST)
			rv = -1;
		*p = '/';
	}
	free(copy);
	return (rv);
}

static int
open_folder(int parent, const char *name, mode_t mode, uid_t owner)
{
	int fd;

	if ((mkdirat(parent, name, mode) == -1 && errno != EEXIST) ||
	    (fd = open_beneath(parent, name, O_RDONLY | O_DIRECTORY, 0)) ==
		-1 ||
	    fchown(fd, owner, owner) == -1 || fchmod(fd, mode) == -1)
		fatal("state_dir: %s", name);
	return (fd);
}

/* Each daemon locks its uids' bytes in one file, until it exits. */
static int
lock_uids(int locks, uid_t base)
{
	struct flock range = {
		.l_type = F_WRLCK, .l_start = base, .l_len = UID_BLOCK
	};

	return (fcntl(locks, F_OFD_SETLK, &range));
}

static uid_t
pick_uids(int locks)
{
	uid_t base;

	for (int tries = 0; tries < AUTO_BLOCKS; tries++) {
		base = AUTO_FIRST + arc4random_uniform(AUTO_BLOCKS) * UID_BLOCK;
		if (getpwuid(base) == NULL && getgrgid(base) == NULL &&
		    lock_uids(locks, base) == 0)
			return (base);
	}
	fatalx("found no free block of uids; set uid_range");
}

static uid_t
stored_uids(int dir)
{
	char text[32];
	uint64_t base;

	if (file_read(dir, "uid_range", text, sizeof(text)) == -1) {
		if (errno != ENOENT)
			fatal("state_dir: uid_range");
		return (0);
	}
	text[strcspn(text, "\n")] = '\0';
	if (units_parse_number(text, 1, UINT32_MAX - UID_BLOCK, &base) == -1)
		fatalx("state_dir: uid_range is damaged; remove it");
	return (base);
}

static void
store_uids(int dir, uid_t base)
{
	int fd;

	if ((fd = open_beneath(dir, "uid_range.new",
		 O_WRONLY | O_CREAT | O_TRUNC, 0644)) == -1 ||
	    dprintf(fd, "%u\n", base) < 0 || fsync(fd) == -1 ||
	    renameat(dir, "uid_range.new", dir, "uid_range") == -1)
		fatal("state_dir: uid_range");
	close(fd);
}

static DIR *
list_folder(int parent, const char *name)
{
	int fd = open_beneath(parent, name, O_RDONLY | O_DIRECTORY, 0);

	return (fd == -1 ? NULL : fdopendir(fd));
}

/* Pins are left alone: they may be links to the administrator's files. */
static void
hand_over(int parent, const char *name, uid_t owner, int depth)
{
	struct dirent *e;
	DIR *dir;

	if (fchownat(parent, name, owner, owner, AT_SYMLINK_NOFOLLOW) == -1 &&
	    errno != ENOENT)
		fatal("state_dir: %s", name);
	if (depth == 0 || strcmp(name, "pins") == 0 ||
	    (dir = list_folder(parent, name)) == NULL)
		return;
	while ((e = readdir(dir)) != NULL)
		if (e->d_name[0] != '.')
			hand_over(dirfd(dir), e->d_name, owner, depth - 1);
	closedir(dir);
}

static int
has_cells(int state_dir)
{
	struct dirent *e;
	DIR *dir;
	int found = 0;

	if ((dir = list_folder(state_dir, "cells")) == NULL)
		return (0);
	while ((e = readdir(dir)) != NULL)
		found |= e->d_name[0] != '.';
	closedir(dir);
	return (found);
}

static uid_t
take_uids(int dir, uid_t base)
{
	uid_t stored = stored_uids(dir);
	int locks;

	if ((locks = open(UID_LOCKS, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW,
		 0600)) == -1)
		fatal("%s", UID_LOCKS);
	if (base == 0 && (base = stored) == 0)
		base = pick_uids(locks);
	else if (lock_uids(locks, base) == -1)
		fatalx("another spaced uses the uids from %u; set uid_range",
		    base);
	if (base == stored)
		return (base);
	if (stored != 0 && has_cells(dir))
		fatalx("VMs may still run with the uids from %u; start and "
		       "stop spaced with that uid_range before changing it",
		    stored);
	hand_over(dir, "engine", base + UID_ENGINE, 3);
	store_uids(dir, base);
	return (base);
}

static int
is_listened_at(const struct sockaddr_un *sun)
{
	int fd, rv;

	if ((fd = socket(
		 AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) == -1)
		fatal("socket");
	rv = connect(fd, (const struct sockaddr *)sun, sizeof(*sun)) == 0 ||
	    errno == EAGAIN;
	close(fd);
	return (rv);
}

/* Anyone may connect: the engine goes by the peer's credentials. */
static int
listen_at(const char *path)
{
	struct sockaddr_un sun = { AF_UNIX };
	struct sockaddr *sa = (struct sockaddr *)&sun;
	struct stat st;
	mode_t mask;
	int fd;

	strlcpy(sun.sun_path, path, sizeof(sun.sun_path));
	if (state_make_parents(path) == -1 ||
	    (fd = socket(
		 AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) == -1)
		fatal("%s", path);
	if (lstat(path, &st) == 0) {
		if (!S_ISSOCK(st.st_mode))
			fatalx("%s: exists and is not a socket", path);
		for (int tries = 1; is_listened_at(&sun); usleep(LISTEN_PAUSE))
			if (++tries > LISTEN_TRIES)
				fatalx(
				    "%s: another daemon listens there", path);
		unlink(path);
	}
	mask = umask(0111);
	if (bind(fd, sa, sizeof(sun)) == -1 || listen(fd, SOMAXCONN) == -1)
		fatal("%s", path);
	umask(mask);
	return (fd);
}

void
state_open(struct state *state, const struct config *config)
{
	const char *path = config->state_dir;
	struct stat st;
	uid_t owner;
	int lock, engine;

	if (state_make_parents(path) == -1 ||
	    (mkdir(path, 0755) == -1 && errno != EEXIST) ||
	    (state->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) ==
		-1 ||
	    fstat(state->dir, &st) == -1)
		fatal("%s", path);
	if (st.st_uid != 0)
		fatalx("%s: it is not root's; chown root", path);
	if ((st.st_mode & S_IWOTH) ||
	    ((st.st_mode & S_IWGRP) && st.st_gid != 0))
		fatalx("%s: others can write to it; chmod go-w", path);
	if ((lock = open_beneath(state->dir, "lock", O_RDWR | O_CREAT, 0600)) ==
	    -1)
		fatal("%s", path);
	if (flock(lock, LOCK_EX | LOCK_NB) == -1)
		fatalx("%s: another spaced is using it", path);

	state->uid_base = take_uids(state->dir, config->uid_base);
	owner = state->uid_base + UID_ENGINE;
	close(open_folder(state->dir, "empty", 0555, 0));
	close(open_folder(state->dir, "cells", 0700, 0));
	engine = open_folder(state->dir, "engine", 0700, owner);
	close(open_folder(engine, "snapshots", 0700, owner));
	state->pins = open_folder(engine, "pins", 0700, owner);
	if (fsync(engine) == -1 || fsync(state->dir) == -1)
		fatal("%s", path);
	close(engine);
	state->listener = listen_at(config->socket);
}
