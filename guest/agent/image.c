/*
 * The settings of an imported image.  Runs as the guest's root, and does not
 * trust the file.
 */

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "etc.h"
#include "image.h"

#define VERSION_SETTING "version=1"
#define USUAL_USER	"user"

static char *user, *cwd;
static struct buf environment, folders, entrypoint, command;

/* The setting's value; or NULL if it is empty, or if it has another key. */
static const char *
value_of(const char *setting, const char *key)
{
	const char *value = text_after(setting, key);

	return (value != NULL && *value != '\0' ? value : NULL);
}

static void
apply(const char *setting)
{
	const char *value;

	if ((value = value_of(setting, "user=")) != NULL) {
		free(user);
		user = xstrdup(value);
	} else if ((value = value_of(setting, "cwd=")) != NULL) {
		free(cwd);
		cwd = xasprintf("%s%s", *value == '/' ? "" : "/", value);
	} else if ((value = value_of(setting, "env=")) != NULL)
		attr_add_string(&environment, A_ENV, value);
	else if ((value = value_of(setting, "volume=")) != NULL)
		attr_add_string(&folders, A_PATH, value);
	else if ((value = text_after(setting, "entrypoint=")) != NULL)
		attr_add_string(&entrypoint, A_ARG, value);
	else if ((value = text_after(setting, "cmd=")) != NULL)
		attr_add_string(&command, A_ARG, value);
}

int
image_parse(const char *data, size_t len)
{
	free(user);
	free(cwd);
	user = cwd = NULL;
	buf_free(&environment);
	buf_free(&folders);
	buf_free(&entrypoint);
	buf_free(&command);
	if (len == 0 || len > IMAGE_FILE_MAX || data[len - 1] != '\0' ||
	    strcmp(data, VERSION_SETTING) != 0) {
		errno = ENOTSUP;
		return (-1);
	}
	for (const char *p = data; p < data + len; p += strlen(p) + 1)
		apply(p);
	return (0);
}

int
image_load(const char *path)
{
	char *data;
	ssize_t len;
	int fd, rv;

	if ((fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) == -1)
		return (errno == ENOENT ? 0 : -1);
	data = xcalloc(IMAGE_FILE_MAX + 1, 1);
	len = read(fd, data, IMAGE_FILE_MAX + 1);
	rv = len == -1 ? -1 : image_parse(data, len);
	free(data);
	fd_close(&fd);
	return (rv);
}

const char *
image_user(void)
{
	struct account account;
	char *passwd;
	int found;

	if (user != NULL)
		return (user);
	passwd = etc_read("/etc/passwd");
	found = passwd != NULL &&
	    etc_find_account(&account, USUAL_USER, passwd, "") == ACCOUNT_FOUND;
	free(passwd);
	return (found ? USUAL_USER : "0");
}

const char *
image_own_user(void)
{
	return (user);
}

const char *
image_cwd(void)
{
	return (cwd);
}

struct attrs
image_environment(void)
{
	return ((struct attrs){ environment.data, environment.len });
}

struct attrs
image_folders(void)
{
	return ((struct attrs){ folders.data, folders.len });
}

struct attrs
image_entrypoint(void)
{
	return ((struct attrs){ entrypoint.data, entrypoint.len });
}

struct attrs
image_command(void)
{
	return ((struct attrs){ command.data, command.len });
}
