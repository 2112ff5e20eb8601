/*
 * Watching a folder, in a worker, as the guest's root.  A detached watcher
 * keeps its changes until another worker fetches them through a socket, so it
 * outlasts connections, pauses and snapshots.
 */

#include <sys/inotify.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "entry.h"
#include "watch.h"
#include "worker.h"

#define KEPT_MAX (4 * MIB)
#define WATCHED                                                            \
	(IN_CREATE | IN_MOVED_TO | IN_MODIFY | IN_DELETE | IN_MOVED_FROM | \
	    IN_ATTRIB | IN_ONLYDIR | IN_EXCL_UNLINK)

static const char *top;
static int inotify, recursive, describing;
static char **folders; /* by watch descriptor: "" or "a/b/" */
static size_t nfolders;
static struct buf changes; /* whole messages */
static int trouble;	   /* an errno, once a change has been lost */

static void
note(const char *name, enum agent_change change)
{
	struct msg_header header = { .type = AGENT_CHANGE };
	char *path = xasprintf("%s/%s", top[1] == '\0' ? "" : top, name);
	struct buf body = { 0 };

	attr_add_string(&body, A_NAME, name);
	attr_add_number(&body, A_STATUS, change);
	if (describing && change != CHANGE_REMOVE && change != CHANGE_RENAME)
		entry_describe(&body, path);
	header.len = body.len;
	if (changes.len < KEPT_MAX) {
		buf_add(&changes, &header, sizeof(header));
		buf_add(&changes, body.data, body.len);
	} else
		trouble = ENOBUFS;
	buf_free(&body);
	free(path);
}

/* What a new folder already holds was made before we could see it. */
static int
add_folder(const char *prefix, int is_new)
{
	char *path = xasprintf("%s/%s", top, prefix), *name;
	int wd = inotify_add_watch(inotify, path, WATCHED);
	DIR *dir = wd != -1 && recursive ? opendir(path) : NULL;
	const struct dirent *e;

	if (wd == -1 && errno == ENOSPC)
		trouble = errno;
	free(path);
	if (wd == -1)
		return (-1);
	while (nfolders <= (size_t)wd) {
		folders = xreallocarray(
		    folders, nfolders + 1, sizeof(*folders));
		folders[nfolders++] = NULL;
	}
	free(folders[wd]);
	folders[wd] = xstrdup(prefix);
	while (dir != NULL && !trouble && (e = readdir(dir)) != NULL) {
		if (strcmp(e->d_name, ".") == 0 || strcmp(e->d_name, "..") == 0)
			continue;
		name = xasprintf("%s%s/", prefix, e->d_name);
		name[strlen(name) - 1] = '\0';
		if (is_new)
			note(name, CHANGE_CREATE);
		name[strlen(name)] = '/';
		if (e->d_type == DT_DIR)
			add_folder(name, is_new);
		free(name);
	}
	if (dir != NULL)
		closedir(dir);
	return (0);
}

static void
drop_folder(const char *prefix)
{
	for (size_t wd = 0; wd < nfolders; wd++) {
		if (folders[wd] == NULL ||
		    strncmp(folders[wd], prefix, strlen(prefix)) != 0)
			continue;
		inotify_rm_watch(inotify, wd);
		free(folders[wd]);
		folders[wd] = NULL;
	}
}

static void
take_event(const struct inotify_event *e)
{
	char *name, *prefix;

	if (e->mask & IN_Q_OVERFLOW)
		trouble = ENOBUFS;
	if (e->len == 0 || (size_t)e->wd >= nfolders || folders[e->wd] == NULL)
		return;
	name = xasprintf("%s%s", folders[e->wd], e->name);
	prefix = xasprintf("%s/", name);
	if (e->mask & (IN_CREATE | IN_MOVED_TO)) {
		note(name, CHANGE_CREATE);
		if (recursive && (e->mask & IN_ISDIR))
			add_folder(prefix, e->mask & IN_CREATE);
	} else if (e->mask & (IN_DELETE | IN_MOVED_FROM)) {
		note(name, e->mask & IN_DELETE ? CHANGE_REMOVE : CHANGE_RENAME);
		if (e->mask & IN_ISDIR)
			drop_folder(prefix);
	} else
		note(name, e->mask & IN_MODIFY ? CHANGE_WRITE : CHANGE_CHMOD);
	free(name);
	free(prefix);
}

/* Gather changes until fd is readable, which returns 1, or there are some. */
static int
gather(int fd)
{
	static _Alignas(struct inotify_event) char data[64 * KIB];
	struct pollfd pfds[] = { { fd, POLLIN }, { inotify, POLLIN } };
	const struct inotify_event *e;
	ssize_t n;

	poll(pfds, nitems(pfds), -1);
	n = read(inotify, data, sizeof(data));
	for (char *p = data; p - data < n; p += sizeof(*e) + e->len)
		take_event(e = (const struct inotify_event *)p);
	return (pfds[0].revents != 0);
}

static void
check_trouble(void)
{
	if (trouble != 0)
		worker_fail(ENOBUFS, "cannot watch %s: %s", top,
		    trouble == ENOSPC ?
			"it holds too many folders" :
			"changes came faster than they were read");
}

static void
begin(const char *path, const struct attrs *request)
{
	top = path;
	recursive = attrs_number(request, A_ALL, 0) != 0;
	describing = attrs_number(request, A_DESCRIBE, 0) != 0;
	if ((inotify = inotify_init1(IN_NONBLOCK)) == -1 ||
	    add_folder("", 0) == -1)
		worker_fail(
		    errno, "cannot watch %s: %s", path, strerror(errno));
	check_trouble();
}

static void
send_changes(void)
{
	if (write_all(WORKER_SOCK, changes.data, changes.len) == 0)
		buf_free(&changes);
	check_trouble();
}

void
watch_stream(char *path, const struct attrs *request)
{
	begin(path, request);
	worker_send(AGENT_STARTED, NULL, 0);
	while (!gather(WORKER_SOCK))
		send_changes();
}

static char *
socket_path(uint64_t id)
{
	return (xasprintf(WORKER_FOLDER "/watcher.%" PRIx64, id));
}

void
watch_detached(char *path, const struct attrs *request)
{
	struct buf body = { 0 };
	uint64_t id;
	char *address, last = 0;
	int listener, sock;

	begin(path, request);
	if (getrandom(&id, sizeof(id), 0) == -1 ||
	    (listener = worker_unix(address = socket_path(id), 1)) == -1)
		worker_fail(
		    errno, "cannot make a watcher: %s", strerror(errno));
	attr_add_number(&body, A_INDEX, id);
	worker_send(AGENT_OK, body.data, body.len);
	buf_free(&body);

	/* Each fetcher in turn takes the place of the host's connection. */
	while (!last) {
		shutdown(WORKER_SOCK, SHUT_WR);
		while (!gather(listener))
			continue;
		if ((sock = accept(listener, NULL, NULL)) == -1)
			continue;
		dup2(sock, WORKER_SOCK);
		close(sock);
		if (read(WORKER_SOCK, &last, 1) != 1)
			continue;
		if (last || trouble != 0)
			unlink(address);
		if (!last) {
			send_changes();
			msg_write(WORKER_SOCK, AGENT_OK, 0, -1, NULL, 0);
		}
	}
	free(address);
}

static void
collect(const struct attrs *request)
{
	char *address = socket_path(attrs_number(request, A_INDEX, 0));
	char last = attrs_number(request, A_DETACH, 0) != 0;
	int sock;

	if ((sock = worker_unix(address, 0)) == -1 ||
	    write(sock, &last, 1) != 1)
		worker_fail(ENOENT, "no such watcher");
	worker_relay(sock);
	free(address);
}

void
watch_collect(struct conn *conn, const struct attrs *request)
{
	worker_start(conn, request, collect);
}
