/*
 * The API's operations on files, each in a worker.  They run as the guest's
 * root; the request's user only gives paths a home and new files an owner.
 */

#include <sys/sendfile.h>
#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "boot.h"
#include "entry.h"
#include "files.h"
#include "watch.h"
#include "worker.h"

#define OPEN_FOLDERS 64

static const struct account *owner;

static _Noreturn void
fail(const char *path)
{
	worker_fail(errno, "%s: %s", path, strerror(errno));
}

static int
send_entry(const char *path)
{
	static struct buf body;

	buf_drop(&body, body.len);
	if (entry_describe(&body, path) == -1)
		return (-1);
	worker_send(AGENT_ENTRY, body.data, body.len);
	return (0);
}

static void
make_parents(char *path)
{
	for (char *s = path; (s = strchr(s + 1, '/')) != NULL; *s = '/') {
		*s = '\0';
		if (mkdir(path, 0755) == -1 ?
			errno != EEXIST :
			chown(path, owner->uid, owner->gid) == -1)
			fail(path);
	}
}

static void
stat_path(char *path, const struct attrs *request UNUSED)
{
	if (send_entry(path) == -1)
		worker_fail(errno == ENOTDIR ? ENOENT : errno, "%s: %s", path,
		    strerror(errno));
}

/* Links are listed and not entered.  What vanishes meanwhile is left out. */
static int
list_beneath(const char *folder, uint64_t depth)
{
	struct dirent **names;
	char *path;
	int n;

	if ((n = scandir(folder, &names, NULL, alphasort)) == -1)
		return (-1);
	for (int i = 0; i < n; i++) {
		path = xasprintf(
		    "%s/%s", folder[1] == '\0' ? "" : folder, names[i]->d_name);
		if (strcmp(names[i]->d_name, ".") != 0 &&
		    strcmp(names[i]->d_name, "..") != 0 &&
		    send_entry(path) == 0 && depth > 1 &&
		    names[i]->d_type == DT_DIR)
			list_beneath(path, depth - 1);
		free(path);
		free(names[i]);
	}
	free(names);
	return (0);
}

static void
list_folder(char *path, const struct attrs *request)
{
	if (list_beneath(path, attrs_number(request, A_DEPTH, 1)) == -1)
		fail(path);
}

static void
make_folder(char *path, const struct attrs *request)
{
	struct stat st;

	if (stat(path, &st) == 0) {
		errno = S_ISDIR(st.st_mode) ? EEXIST : ENOTDIR;
		fail(path);
	}
	make_parents(path);
	if (mkdir(path, 0755) == -1 ||
	    chown(path, owner->uid, owner->gid) == -1)
		fail(path);
	stat_path(path, request);
}

/* A volume and /var/lib are file systems of their own, so mv must copy. */
static int
move_across(char *path, char *target)
{
	char *argv[] = { "/bin/mv", "-fT", path, target, NULL };
	int rv = boot_run(argv, (char *[]){ NULL });

	errno = EXDEV;
	return (rv);
}

static void
move_path(char *path, const struct attrs *request)
{
	const char *wanted = attrs_string(request, A_TARGET);
	char *target = entry_path(wanted != NULL ? wanted : path);
	struct stat st;

	if (lstat(path, &st) == -1)
		fail(path);
	make_parents(target);
	if (rename(path, target) == -1 &&
	    (errno != EXDEV || move_across(path, target) == -1))
		worker_fail(errno, "cannot move %s to %s: %s", path, target,
		    strerror(errno));
	stat_path(target, request);
	free(target);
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
	if (nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == -1 &&
	    errno != ENOENT)
		fail(path);
}

static void
read_file(char *path, const struct attrs *request UNUSED)
{
	entry_send_contents(path);
}

/* The message lasts until the next.  Returns -1 if the client has gone. */
static int
receive(struct msg *msg)
{
	static struct buf store;

	if (msg_read(WORKER_SOCK, msg, &store, AGENT_DATA_MAX) == 1)
		return (0);
	errno = ECONNRESET;
	return (-1);
}

static int
receive_into(int fd)
{
	struct msg msg;

	while (receive(&msg) == 0) {
		if (msg.len == 0)
			return (0);
		if (write_all(fd, msg.data, msg.len) == -1)
			break;
	}
	return (-1);
}

/* The room is reserved first, so that a full disk leaves the old contents. */
static int
overwrite(int fd, int staged)
{
	off_t size = lseek(staged, 0, SEEK_END), copied = 0;

	if (size > 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) == -1 &&
	    errno == ENOSPC) {
		/* Give back what was reserved. */
		if (ftruncate(fd, lseek(fd, 0, SEEK_END)) == 0)
			errno = ENOSPC;
		return (-1);
	}
	while (copied < size)
		if (sendfile(fd, staged, &copied, size - copied) <= 0)
			return (-1);
	return (ftruncate(fd, size));
}

/*
 * New contents wait in a file with no name until they are whole.  They are then
 * copied and not renamed into place, so that the file keeps its links, its mode
 * and its watchers.
 */
static int
replace_contents(int fd, const struct attrs *request)
{
	char name[] = "/.spaced-XXXXXX";
	int staged, rv = -1;

	if ((staged = mkstemp(name)) == -1)
		return (-1);
	/* Labels that the disk will not take are found out here too. */
	if (unlink(name) == 0 && entry_set_labels(staged, request) == 0 &&
	    receive_into(staged) == 0)
		rv = overwrite(fd, staged);
	fd_close(&staged);
	return (rv);
}

/* After a failure, the file is as it was before. */
static void
write_file(char *path, const struct attrs *request)
{
	struct stat st;
	int fd, is_new, is_empty, error;

	make_parents(path);
	is_new = lstat(path, &st) == -1;
	fd = entry_open(path, O_WRONLY | O_CREAT);
	is_empty = fstat(fd, &st) == 0 && st.st_size == 0;
	if ((is_empty ? receive_into(fd) : replace_contents(fd, request)) ==
		-1 ||
	    entry_set_labels(fd, request) == -1) {
		error = errno;
		if (is_new ? unlink(path) == -1 :
			     is_empty && ftruncate(fd, 0) == -1)
			log_warn("cannot undo an upload");
		errno = error;
		fail(path);
	}
	/* Files such as those of /proc have no owner to change. */
	if ((fchown(fd, owner->uid, owner->gid) == -1 && errno != EPERM) ||
	    close(fd) == -1)
		fail(path);
	stat_path(path, request);
}

static void
write_files(char *first UNUSED, const struct attrs *request)
{
	struct attrs list;
	struct msg msg;
	char *path;

	while (receive(&msg) == 0 && msg.type == AGENT_NEXT_FILE) {
		if (attrs_parse(&list, msg.data, msg.len) == -1 ||
		    attrs_string(&list, A_PATH) == NULL)
			worker_fail(EPROTO, "a file has no path");
		path = entry_path(attrs_string(&list, A_PATH));
		write_file(path, request);
		free(path);
	}
}

static void
serve(const struct attrs *request)
{
	static const struct {
		const char *name;
		void (*fn)(char *, const struct attrs *);
	} methods[] = {
		{ "stat", stat_path },
		{ "list", list_folder },
		{ "mkdir", make_folder },
		{ "move", move_path },
		{ "remove", remove_path },
		{ "read", read_file },
		{ "write", write_files },
		{ "watch", watch_stream },
		{ "watcher", watch_detached },
	};
	const char *method = attrs_string(request, A_METHOD);
	const char *wanted = attrs_string(request, A_PATH);
	char *path;

	owner = entry_account(request);
	path = entry_path(wanted != NULL ? wanted : "");
	for (size_t i = 0; i < nitems(methods) && method != NULL; i++) {
		if (strcmp(method, methods[i].name) == 0) {
			methods[i].fn(path, request);
			worker_finish(AGENT_OK, NULL, 0);
		}
	}
	worker_fail(ENOSYS,
	    "this sandbox's agent is too old for that; create a new sandbox");
}

void
files_open(struct conn *conn, const struct attrs *request)
{
	worker_start(conn, request, serve);
}
