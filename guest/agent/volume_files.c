/*
 * The API's operations on a volume's files, each in a worker whose root is that
 * volume.  So no path or link leads out of it.  They run as the guest's root.
 */

#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "boot.h"
#include "entry.h"
#include "volume_files.h"
#include "worker.h"

#define OPEN_FOLDERS 64
#define UNSET	     UINT64_MAX

/* E2B's user, who can then change the file in a sandbox. */
#define OWNER 1000

static _Noreturn void
fail(const char *path)
{
	worker_fail(
	    errno == ENOTDIR ? ENOENT : errno, "%s: %s", path, strerror(errno));
}

/* The kernel would not follow a user's link in a sticky folder for root. */
static char *
resolve(const char *path)
{
	char *real = realpath(path, NULL);

	if (real == NULL)
		fail(path);
	return (real);
}

static void
add_time(struct buf *body, uint32_t key, struct timespec t)
{
	attr_add_number(body, key, (uint64_t)t.tv_sec * 1000000000 + t.tv_nsec);
}

static int
send_entry(const char *path, struct stat *st)
{
	char target[PATH_MAX] = "";
	static struct buf body;

	if (lstat(path, st) == -1 ||
	    (S_ISLNK(st->st_mode) &&
		readlink(path, target, sizeof(target) - 1) == -1))
		return (-1);
	buf_drop(&body, body.len);
	attr_add_string(&body, A_PATH, path);
	attr_add_number(&body, A_MODE, st->st_mode);
	attr_add_number(&body, A_SIZE, st->st_size);
	attr_add_number(&body, A_UID, st->st_uid);
	attr_add_number(&body, A_GID, st->st_gid);
	add_time(&body, A_TIME, st->st_mtim);
	add_time(&body, A_ACCESS_TIME, st->st_atim);
	add_time(&body, A_CHANGE_TIME, st->st_ctim);
	if (S_ISLNK(st->st_mode))
		attr_add_string(&body, A_TARGET, target);
	worker_send(AGENT_ENTRY, body.data, body.len);
	return (0);
}

static void
stat_path(char *path, const struct attrs *request UNUSED)
{
	if (send_entry(path, &(struct stat){ 0 }) == -1)
		fail(path);
}

/* Links are listed and not entered.  What vanishes meanwhile is left out. */
static int
list_beneath(const char *folder, uint64_t depth)
{
	struct dirent **names;
	struct stat st;
	char *path;
	int n;

	if ((n = scandir(folder, &names, entry_is_named, alphasort)) == -1)
		return (-1);
	for (int i = 0; i < n; i++) {
		path = xasprintf(
		    "%s/%s", folder[1] == '\0' ? "" : folder, names[i]->d_name);
		if ((send_entry(path, &st) == -1 ||
			(depth > 1 && S_ISDIR(st.st_mode) &&
			    list_beneath(path, depth - 1) == -1)) &&
		    errno != ENOENT)
			fail(path);
		free(path);
		free(names[i]);
	}
	free(names);
	return (0);
}

static void
list_folder(char *path, const struct attrs *request)
{
	struct stat st;

	if (stat(path = resolve(path), &st) == -1)
		fail(path);
	if (!S_ISDIR(st.st_mode))
		worker_fail(ENOTDIR, "%s is not a directory", path);
	if (list_beneath(path, attrs_number(request, A_DEPTH, 1)) == -1)
		fail(path);
}

static void
read_file(char *path, const struct attrs *request UNUSED)
{
	entry_send_contents(resolve(path));
}

static int
open_parent(char *path)
{
	char *slash = strrchr(path, '/');
	int fd;

	*slash = '\0';
	if ((fd = open(slash == path ? "/" : resolve(path),
		 O_PATH | O_DIRECTORY)) == -1)
		fail(path);
	*slash = '/';
	return (fd);
}

/*
 * What the request leaves open is as in like.  A change of owner clears the
 * setuid bits, so the mode comes last.
 */
static int
set_access(int fd, const struct attrs *request, const struct stat *like)
{
	if (fchown(fd, attrs_number(request, A_UID, like->st_uid),
		attrs_number(request, A_GID, like->st_gid)) == -1)
		return (-1);
	return (fchmod(
	    fd, attrs_number(request, A_MODE, like->st_mode) & ALLPERMS));
}

/* As mkdir(2).  The request's mode is only for the last folder of its path. */
static int
make_one(const char *path, const struct attrs *request, int is_last)
{
	const struct stat like = { .st_mode = 0755,
		.st_uid = attrs_number(request, A_UID, OWNER),
		.st_gid = attrs_number(request, A_GID, OWNER) };
	const struct attrs none = { 0 };
	int fd, rv;

	if (mkdir(path, 0700) == -1 ||
	    (fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) == -1)
		return (-1);
	rv = set_access(fd, is_last ? request : &none, &like);
	fd_close(&fd);
	return (rv);
}

static void
make_parents(char *path, const struct attrs *request)
{
	for (char *s = path; (s = strchr(s + 1, '/')) != NULL; *s = '/') {
		*s = '\0';
		if (make_one(path, request, 0) == -1 && errno != EEXIST)
			fail(path);
	}
}

static void
make_folder(char *path, const struct attrs *request)
{
	int force = attrs_number(request, A_FORCE, 0) != 0;
	struct stat st;

	if (force)
		make_parents(path, request);
	if ((!force || stat(path, &st) == -1 || !S_ISDIR(st.st_mode)) &&
	    make_one(path, request, 1) == -1)
		fail(path);
	stat_path(path, request);
}

static void
receive_into(int fd, const char *path)
{
	static struct buf store;
	struct msg msg;

	do {
		if (msg_read(WORKER_SOCK, &msg, &store, AGENT_DATA_MAX) != 1)
			_exit(0);
		if (write_all(fd, msg.data, msg.len) == -1)
			fail(path);
	} while (msg.len > 0);
}

/* A link cannot replace a file, so it has another name for a moment. */
static int
replace(int fd, int parent, const char *name)
{
	char *draft = xasprintf(
	    ".spaced-%d-%lld", getpid(), (long long)wall_ms());
	int rv, error;

	if ((rv = linkat(fd, "", parent, draft, AT_EMPTY_PATH)) == 0 &&
	    (rv = renameat(parent, draft, parent, name)) == -1) {
		error = errno;
		unlinkat(parent, draft, 0);
		errno = error;
	}
	free(draft);
	return (rv);
}

/* The file has no name until it is whole, so a failure changes nothing. */
static void
write_file(char *path, const struct attrs *request)
{
	int force = attrs_number(request, A_FORCE, 0) != 0, parent, fd, exists;
	const char *name = strrchr(path, '/') + 1;
	const struct stat like = {
		.st_mode = 0644, .st_uid = OWNER, .st_gid = OWNER
	};
	struct stat old;

	if ((exists = lstat(path, &old) == 0) && S_ISDIR(old.st_mode))
		worker_fail(EISDIR, "%s is a directory", path);
	if (exists && !force)
		worker_fail(
		    EEXIST, "%s exists; give force to replace it", path);
	make_parents(path, request);
	parent = open_parent(path);
	if ((fd = openat(parent, ".", O_WRONLY | O_TMPFILE, 0600)) == -1)
		fail(path);
	receive_into(fd, path);

	/* The data must be on the disk before any name leads to it. */
	if (set_access(fd, request,
		exists && S_ISREG(old.st_mode) ? &old : &like) == -1 ||
	    fdatasync(fd) == -1 ||
	    (force ? replace(fd, parent, name) :
		     linkat(fd, "", parent, name, AT_EMPTY_PATH)) == -1)
		fail(path);
	stat_path(path, request);
}

static void
change_access(char *path, const struct attrs *request)
{
	uint64_t mode = attrs_number(request, A_MODE, UNSET);
	uid_t uid = attrs_number(request, A_UID, UNSET);
	gid_t gid = attrs_number(request, A_GID, UNSET);
	struct stat st;

	if (lstat(path, &st) == -1)
		fail(path);
	if (mode != UNSET && S_ISLNK(st.st_mode))
		worker_fail(EINVAL, "%s is a link, which has no mode", path);
	if (((uid != (uid_t)UNSET || gid != (gid_t)UNSET) &&
		lchown(path, uid, gid) == -1) ||
	    (mode != UNSET && chmod(path, mode & ALLPERMS) == -1))
		fail(path);
	stat_path(path, request);
}

static int
remove_one(const char *path, const struct stat *st UNUSED, int kind UNUSED,
    struct FTW *where UNUSED)
{
	if (remove(path) == -1 && errno != ENOENT)
		fail(path);
	return (0);
}

static void
remove_path(char *path, const struct attrs *request UNUSED)
{
	if (path[1] == '\0')
		worker_fail(EINVAL, "/ cannot be removed; delete the volume");
	if (nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == -1)
		fail(path);
}

/*
 * In a writer, whose programs may have unmounted the volume or covered it.  A
 * mount of its own lacks whatever is mounted inside, such as another volume.
 */
static void
enter_volume(const char *folder, uint64_t index)
{
	char drive[BOOT_DRIVE_SIZE];
	struct stat st, device;

	if (fchdir(boot_take_tree(folder)) == -1 || stat(".", &st) == -1 ||
	    stat(boot_drive(drive, DRIVE_FIRST_VOLUME + index), &device) ==
		-1 ||
	    st.st_dev != device.st_rdev || chroot(".") == -1)
		worker_fail(ENODEV,
		    "the sandbox that writes the volume no longer has it "
		    "mounted at %s",
		    folder);
}

static void
serve(const struct attrs *request)
{
	static const struct {
		const char *name;
		void (*fn)(char *, const struct attrs *);
		int is_change;
	} methods[] = {
		{ "stat", stat_path },
		{ "list", list_folder },
		{ "read", read_file },
		{ "mkdir", make_folder, 1 },
		{ "write", write_file, 1 },
		{ "change", change_access, 1 },
		{ "remove", remove_path, 1 },
	};
	const char *method = attrs_string(request, A_METHOD);
	const char *wanted = attrs_string(request, A_PATH);
	const char *folder = attrs_string(request, A_CWD);
	char *path;
	int root;

	if (folder != NULL)
		enter_volume(folder, attrs_number(request, A_INDEX, 0));
	if ((root = open("/", O_RDONLY | O_DIRECTORY)) == -1)
		fail("/");
	path = entry_path(xasprintf("/%s", wanted != NULL ? wanted : ""));
	for (size_t i = 0; i < nitems(methods) && method != NULL; i++) {
		if (strcmp(method, methods[i].name) != 0)
			continue;
		methods[i].fn(path, request);
		if (methods[i].is_change && syncfs(root) == -1)
			fail(path);
		worker_finish(AGENT_OK, NULL, 0);
	}
	worker_fail(ENOSYS, "that is no operation on a volume's files");
}

void
volume_files_open(struct conn *conn, const struct attrs *request)
{
	worker_start(conn, request, serve);
}
