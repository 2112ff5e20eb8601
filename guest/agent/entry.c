/* Describing files for the API.  Runs in a worker, as the guest's root. */

#include <sys/stat.h>
#include <sys/xattr.h>
#include <linux/limits.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "entry.h"
#include "image.h"
#include "worker.h"

#define LABEL_PREFIX	 "user.e2b."
#define LABEL_PREFIX_LEN (sizeof(LABEL_PREFIX) - 1)
#define LABELS_SIZE	 (16 << 10)

static struct account account;
static const char *passwd = "", *group = "";

static const char *
read_or_empty(const char *path)
{
	const char *text = etc_read(path);

	return (text != NULL ? text : "");
}

const struct account *
entry_account(const struct attrs *request)
{
	const char *user = attrs_string(request, A_USER);

	if (user == NULL || strcmp(user, "-") == 0)
		user = image_user();
	passwd = read_or_empty("/etc/passwd");
	group = read_or_empty("/etc/group");
	if (etc_find_account(&account, user, passwd, group) != ACCOUNT_FOUND)
		worker_fail(
		    EUSERS, "no user %s in the sandbox's /etc/passwd", user);
	return (&account);
}

char *
entry_path(const char *path)
{
	char *whole, *tidy, *end;
	size_t len;

	if (path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
		whole = xasprintf("%s/%s", account.home, path + 1);
	else
		whole = xasprintf(
		    "%s/%s", path[0] == '/' ? "" : account.home, path);
	end = tidy = xcalloc(1, strlen(whole) + 2);
	for (path = whole; *path != '\0'; path += len) {
		path += strspn(path, "/");
		len = strcspn(path, "/");
		if (len == 2 && memcmp(path, "..", 2) == 0) {
			while (end > tidy && *--end != '/')
				continue;
		} else if (len > 1 || (len == 1 && *path != '.')) {
			*end++ = '/';
			end = mempcpy(end, path, len);
		}
	}
	if (end == tidy)
		*end++ = '/';
	*end = '\0';
	free(whole);
	return (tidy);
}

/* In both passwd and group, a line is a name, a password and a number. */
static void
add_owner(struct buf *body, uint32_t key, const char *table, unsigned int id)
{
	char *number = xasprintf(":%u:", id), *name = NULL;
	const char *line, *field;
	size_t len;

	for (line = table; *line != '\0' && name == NULL;) {
		len = strcspn(line, ":\n");
		field = line + len + (line[len] == ':');
		field += strcspn(field, ":\n");
		if (len <= NAME_MAX &&
		    strncmp(field, number, strlen(number)) == 0)
			name = xasprintf("%.*s", (int)len, line);
		line = strchrnul(line, '\n');
		line += *line == '\n';
	}
	if (name == NULL)
		name = xasprintf("%u", id);
	attr_add_string(body, key, name);
	free(number);
	free(name);
}

static void
add_labels(struct buf *body, const char *path)
{
	static char names[LABELS_SIZE], value[LABELS_SIZE];
	ssize_t len = listxattr(path, names, sizeof(names)), n;
	size_t limit = body->len + LABELS_SIZE;
	char *label;

	for (char *s = names; s - names < len; s += strlen(s) + 1) {
		if (body->len > limit ||
		    strncmp(s, LABEL_PREFIX, LABEL_PREFIX_LEN) != 0 ||
		    (n = getxattr(path, s, value, sizeof(value))) == -1)
			continue;
		label = xasprintf(
		    "%s=%.*s", s + LABEL_PREFIX_LEN, (int)n, value);
		attr_add_string(body, A_LABEL, label);
		free(label);
	}
}

int
entry_describe(struct buf *body, const char *path)
{
	char target[PATH_MAX] = "";
	struct stat st, beyond;

	if (lstat(path, &st) == -1)
		return (-1);
	if (S_ISLNK(st.st_mode)) {
		if (realpath(path, target) == NULL) {
			memset(target, 0, sizeof(target));
			if (readlink(path, target, sizeof(target) - 1) == -1)
				return (-1);
		}
		attr_add_string(body, A_TARGET, target);
		if (stat(path, &beyond) == 0)
			st.st_mode = beyond.st_mode;
	}
	attr_add_string(body, A_PATH, path);
	attr_add_number(body, A_MODE, st.st_mode);
	attr_add_number(body, A_SIZE, st.st_size);
	attr_add_number(body, A_TIME,
	    (uint64_t)st.st_mtim.tv_sec * 1000000000 + st.st_mtim.tv_nsec);
	add_owner(body, A_USER, passwd, st.st_uid);
	add_owner(body, A_GROUP, group, st.st_gid);
	add_labels(body, path);
	return (0);
}

int
entry_set_labels(int fd, const struct attrs *request)
{
	static char names[LABELS_SIZE];
	ssize_t len = flistxattr(fd, names, sizeof(names));
	const char *value;
	char *name;
	int rv;

	for (char *s = names; s - names < len; s += strlen(s) + 1)
		if (strncmp(s, LABEL_PREFIX, LABEL_PREFIX_LEN) == 0 &&
		    fremovexattr(fd, s) == -1)
			return (-1);
	ATTR_FOREACH(a, request, A_LABEL) {
		if ((value = strchr(a.value, '=')) == NULL)
			continue;
		name = xasprintf(LABEL_PREFIX "%.*s",
		    (int)(value - (const char *)a.value),
		    (const char *)a.value);
		rv = fsetxattr(fd, name, value + 1, strlen(value + 1), 0);
		free(name);
		if (rv == -1)
			return (-1);
	}
	return (0);
}

int
entry_is_named(const struct dirent *entry)
{
	return (strcmp(entry->d_name, ".") != 0 &&
	    strcmp(entry->d_name, "..") != 0);
}

/* A pipe or a device could keep the worker for ever. */
int
entry_open(const char *path, int flags)
{
	struct stat st;
	int fd;

	if ((fd = open(path, flags | O_NONBLOCK | O_NOCTTY, 0644)) == -1 ||
	    fstat(fd, &st) == -1)
		worker_fail(errno, "%s: %s", path, strerror(errno));
	if (!S_ISREG(st.st_mode))
		worker_fail(EISDIR, "%s is %s", path,
		    S_ISDIR(st.st_mode) ? "a directory" : "not a regular file");
	return (fd);
}

void
entry_send_contents(const char *path)
{
	static char data[AGENT_DATA_MAX];
	int fd = entry_open(path, O_RDONLY);
	ssize_t n;

	while ((n = read(fd, data, sizeof(data))) > 0)
		worker_send(AGENT_STDOUT, data, n);
	if (n == -1)
		worker_fail(errno, "%s: %s", path, strerror(errno));
	close(fd);
}
