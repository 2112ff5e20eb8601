/*
 * cp.  The copy runs in a reader that can read only the source, or write only
 * in the folder where the copy lands.
 */

#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "proto/tree.h"
#include "client.h"
#include "commands.h"
#include "cp.h"
#include "reader.h"

#define PROGRESS_MS 500
#define CLEAR_LINE  "\r\033[K"

struct copy {
	const struct args *args;
	struct tree_options options;
	char *sandbox;
	const char *guest_path, *host_path;
	int inward;
};

static const struct syscall_rule syscalls_send[] = {
	ALLOW(openat),
	ALLOW(newfstatat),
	ALLOW(fstat),
	/* For fdopendir.  Others, such as F_SETOWN, would send signals. */
	ALLOW_IF(fcntl, 1, F_GETFL),
	ALLOW_IF(fcntl, 1, F_SETFD),
	ALLOW(getdents64),
	ALLOW(readlinkat),
	ALLOW(recvfrom),
	ALLOW(lseek), /* to find holes */
	SYSCALLS_END,
};

static const struct syscall_rule syscalls_receive[] = {
	ALLOW(openat),
	ALLOW(openat2),
	ALLOW(newfstatat),
	ALLOW(mkdirat),
	ALLOW(symlinkat),
	ALLOW(linkat),
	ALLOW(renameat),
	ALLOW(unlinkat),
	ALLOW_MASKED(fchmod, 1, S_ISUID | S_ISGID, 0),
	ALLOW(utimensat),
	ALLOW(lseek), /* to make holes */
	ALLOW(ftruncate),
	ALLOW(fstatfs),
	SYSCALLS_END,
};

static int has_shown_progress;

/* The cursor stays at the line's start, so that a warning replaces it. */
static void
show_progress(uint64_t bytes)
{
	static int64_t last;
	char size[UNITS_SIZE];
	int64_t now = monotonic_ms();

	if (last != 0 && now - last < PROGRESS_MS)
		return;
	if (last != 0) {
		fprintf(stderr, CLEAR_LINE "%s copied\r",
		    units_format_size(size, bytes));
		has_shown_progress = 1;
	}
	last = now;
}

static int
copy_tree(int stream, const void *arg)
{
	const struct copy *c = arg;
	char why[TREE_WHY_SIZE];
	int rv, error;

	rv = c->inward ?
	    tree_send(stream, c->host_path, &c->options, why) :
	    tree_receive(stream, c->host_path, c->guest_path, &c->options, why);
	error = errno;
	if (has_shown_progress)
		fputs(CLEAR_LINE, stderr);
	if (rv == 0)
		return (0);
	if (error == ECONNRESET)
		return (LOST);
	if (error == EREMOTEIO)
		log_warnx("%s:%s", c->sandbox, why);
	else
		log_warnx("%s", why);
	return (FAILED);
}

static int
run_copy(const struct copy *c, const struct file_rule *rule)
{
	const struct file_rule files[] = { *rule, { NULL } };
	const struct reader_task task = { copy_tree, c, files,
		c->inward ? syscalls_send : syscalls_receive };
	struct buf request = client_about(c->sandbox);

	attr_add_string(&request, A_PATH, c->guest_path);
	args_encode(c->args, OPT(USER) | OPT(AT), &request);
	return (reader_run(&task,
	    client_stream(c->inward	      ? CTL_PUT :
		    args_has(c->args, OPT_AT) ? CTL_GET_AT :
						CTL_GET,
		&request, NULL)));
}

static int
copy_in(const struct copy *c)
{
	struct file_rule rule = { NULL };
	struct stat st;

	if (lstat(c->host_path, &st) == -1) {
		log_warn("%s", c->host_path);
		return (FAILED);
	}
	/* Reading a symbolic link takes no rule. */
	if (S_ISDIR(st.st_mode))
		rule = (struct file_rule){ c->host_path, FILES_READ };
	else if (S_ISREG(st.st_mode))
		rule = (struct file_rule){ c->host_path,
			LANDLOCK_ACCESS_FS_READ_FILE };
	return (run_copy(c, &rule));
}

static int
copy_out(const struct copy *c)
{
	char *folder = tree_landing(c->host_path);
	const struct file_rule rule = { folder,
		FILES_WRITE | FILES_MANAGE | LANDLOCK_ACCESS_FS_READ_DIR |
		    LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER };
	struct stat st;
	int status = FAILED;

	if (stat(folder, &st) == -1)
		log_warn("%s", folder);
	else if (!S_ISDIR(st.st_mode))
		log_warnx("%s: %s", folder, strerror(ENOTDIR));
	else
		status = run_copy(c, &rule);
	free(folder);
	return (status);
}

int
cp_send(const struct args *args, const char *from, const char *sandbox,
    const char *to, int (*leaves_out)(const char *))
{
	struct copy c = { args,
		{ .progress = isatty(STDERR_FILENO) ? show_progress : NULL,
		    leaves_out },
		xstrdup(sandbox), to, from, 1 };
	int status = copy_in(&c);

	free(c.sandbox);
	return (status);
}

int
command_cp(const struct args *args)
{
	const char *from = args_guest_path(args->words[0]);
	const char *to = args_guest_path(args->words[1]), *remote;
	struct copy c = { args,
		{ .progress = isatty(STDERR_FILENO) ? show_progress : NULL },
		.inward = to != NULL };
	int status;

	if ((from == NULL) == (to == NULL))
		return (args_misuse(args,
		    "exactly one side must be SANDBOX:PATH; "
		    "write a local name with a colon as ./NAME"));
	if (c.inward && args_has(args, OPT_AT))
		return (
		    args_misuse(args, "--at only copies out of a snapshot"));
	remote = args->words[c.inward];
	c.guest_path = c.inward ? to : from;
	c.host_path = args->words[!c.inward];
	if ((!c.inward && *c.guest_path == '\0') || *c.host_path == '\0')
		return (args_misuse(args, "a path is empty"));
	if (strcmp(c.host_path, "-") == 0)
		return (args_misuse(args,
		    "cp takes no stream; use \"spacectl exec -i\" with tar"));
	c.sandbox = xasprintf("%.*s", (int)(c.guest_path - remote - 1), remote);
	if (*c.guest_path == '\0')
		c.guest_path = ".";
	status = c.inward ? copy_in(&c) : copy_out(&c);
	free(c.sandbox);
	return (status);
}
