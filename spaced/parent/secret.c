/*
 * Root: opening credentials' files and running their commands.  The bytes go
 * to keyd unread; only a variable, which is here already, is copied.
 */

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <bsd/sys/queue.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <paths.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "policy/egress.h"
#include "proto/gateway.h"
#include "secret.h"

#define COMMAND_SECONDS 30
#define COMMAND_PATH \
	"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND };

struct secret_run {
	LIST_ENTRY(secret_run) entry;
	const struct credential *credential;
	pid_t pid;
	int output;
	struct event *deadline, *printed;
	secret_fn *fn;
	void *arg;
};

static LIST_HEAD(, secret_run) runs = LIST_HEAD_INITIALIZER(runs);

PRINTF_LIKE(3, 4)
static int
fail(const struct credential *c, char *error, const char *fmt, ...)
{
	int len, saved_errno = errno;
	va_list ap;

	len = snprintf(error, CONFIG_ERROR_SIZE, "credential %s: ", c->name);
	va_start(ap, fmt);
	vsnprintf(error + len, CONFIG_ERROR_SIZE - len, fmt, ap);
	va_end(ap);
	errno = saved_errno;
	return (-1);
}

int
secret_open_file(
    const char *what, const char *path, char error[CONFIG_ERROR_SIZE])
{
	struct stat st;
	int fd, cause = EINVAL;

	if ((fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) ==
		-1 ||
	    fstat(fd, &st) == -1)
		cause = errno;
	else if (S_ISREG(st.st_mode))
		return (fd);
	snprintf(error, CONFIG_ERROR_SIZE, "%s: %s: %s", what, path,
	    fd == -1 ? strerror(cause) : "not a regular file");
	fd_close(&fd);
	errno = cause;
	return (-1);
}

static int
open_variable(const struct credential *c, char *error)
{
	const char *value = getenv(c->env);
	int fd;

	errno = ENOKEY;
	if (value == NULL)
		return (fail(
		    c, error, "%s is not set in spaced's environment", c->env));
	if ((fd = memfd_create("secret", MFD_CLOEXEC)) == -1 ||
	    write_all(fd, value, strlen(value)) == -1 ||
	    lseek(fd, 0, SEEK_SET) == -1) {
		fd_close(&fd);
		return (fail(c, error, "%s", strerror(errno)));
	}
	return (fd);
}

int
secret_open(const struct credential *c, char error[CONFIG_ERROR_SIZE])
{
	char what[NAME_MAX];

	if (c->env != NULL)
		return (open_variable(c, error));
	snprintf(what, sizeof(what), "credential %s", c->name);
	return (secret_open_file(what, c->file, error));
}

static const struct passwd *
find_user(const struct credential *c, char *error)
{
	const struct passwd *user = getpwnam(c->user);
	uint64_t uid;

	if (user == NULL &&
	    units_parse_number(c->user, 0, UINT32_MAX - 1, &uid) == 0)
		user = getpwuid(uid);
	errno = ENOENT;
	if (user == NULL)
		fail(c, error,
		    "this host has no user \"%s\"; make it with useradd",
		    c->user);
	return (user);
}

int
secret_check(const struct credential *c, char error[CONFIG_ERROR_SIZE])
{
	const char *program = c->command.v[0];

	if (program[0] == '/' && access(program, F_OK) == -1)
		return (fail(c, error, "%s: %s", program, strerror(errno)));
	return (find_user(c, error) == NULL ? -1 : 0);
}

/* Its errors are discarded, since they may quote the secret. */
static _Noreturn void
exec_command(const struct credential *c, const struct passwd *user, int output)
{
	uid_t uid = user->pw_uid;
	gid_t gid = user->pw_gid;
	int null;

	signal(SIGPIPE, SIG_DFL);
	if (setsid() == -1 || clearenv() != 0 ||
	    setenv("PATH", COMMAND_PATH, 1) == -1 ||
	    setenv("HOME", user->pw_dir, 1) == -1 ||
	    setenv("USER", user->pw_name, 1) == -1 ||
	    setenv("LOGNAME", user->pw_name, 1) == -1 ||
	    initgroups(xstrdup(user->pw_name), gid) == -1 ||
	    fchown(output, uid, gid) == -1 || /* to open it as /dev/stdout */
	    (null = open(_PATH_DEVNULL, O_RDWR)) == -1 ||
	    dup2(null, STDIN_FILENO) == -1 ||
	    dup2(output, STDOUT_FILENO) == -1 ||
	    dup2(null, STDERR_FILENO) == -1 ||
	    close_range(STDERR_FILENO + 1, ~0U, 0) == -1 || chdir("/") == -1 ||
	    setresgid(gid, gid, gid) == -1 || setresuid(uid, uid, uid) == -1 ||
	    prctl(PR_SET_PDEATHSIG, SIGKILL) == -1)
		_exit(EXIT_CANNOT_RUN);
	execvp(c->command.v[0], c->command.v);
	_exit(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

void
secret_cancel(struct secret_run *run)
{
	if (run == NULL)
		return;
	/* It may not lead a group of its own yet. */
	if (run->pid != 0) {
		kill(run->pid, SIGKILL);
		kill(-run->pid, SIGKILL);
	}
	LIST_REMOVE(run, entry);
	loop_free(&run->deadline);
	loop_free(&run->printed);
	fd_close(&run->output);
	free(run);
}

static void
conclude(struct secret_run *run, const char *why)
{
	const struct credential *c = run->credential;
	char error[CONFIG_ERROR_SIZE];
	secret_fn *fn = run->fn;
	void *arg = run->arg;
	int fd = -1;

	if (why == NULL) {
		fd = run->output;
		run->output = -1;
	} else
		fail(c, error, "%s %s; try it as %s to see why",
		    c->command.v[0], why, c->user);
	secret_cancel(run);
	fn(arg, fd, why == NULL ? NULL : error);
}

static void
on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
	char why[64];

	snprintf(why, sizeof(why), "took over %d seconds", COMMAND_SECONDS);
	conclude(arg, why);
}

static int
unread(const struct secret_run *run)
{
	int n;

	return (ioctl(run->output, FIONREAD, &n) == -1 ? 0 : n);
}

/* Or else one that prints without end would wait at a full pipe. */
static void
on_printed(int fd UNUSED, short what UNUSED, void *arg)
{
	char why[64], size[UNITS_SIZE];

	if (unread(arg) <= SECRET_MAX)
		return;
	snprintf(why, sizeof(why), "printed over %s",
	    units_format_size(size, SECRET_MAX));
	conclude(arg, why);
}

struct secret_run *
secret_run(const struct credential *c, secret_fn *fn, void *arg,
    char error[CONFIG_ERROR_SIZE])
{
	const struct passwd *user;
	struct secret_run *run;
	int ends[2] = { -1, -1 };
	pid_t pid;

	if ((user = find_user(c, error)) == NULL)
		return (NULL);
	if (pipe2(ends, O_CLOEXEC) == -1 || (pid = fork()) == -1) {
		fd_close(&ends[0]);
		fd_close(&ends[1]);
		fail(c, error, "cannot start its command: %s", strerror(errno));
		return (NULL);
	}
	if (pid == 0)
		exec_command(c, user, ends[1]);
	close(ends[1]);
	run = xcalloc(1, sizeof(*run));
	*run = (struct secret_run){ { 0 }, c, pid, ends[0],
		loop_timer(on_deadline, run),
		loop_event(
		    ends[0], EV_READ | EV_ET | EV_PERSIST, on_printed, run),
		fn, arg };
	LIST_INSERT_HEAD(&runs, run, entry);
	loop_add(run->deadline, (int64_t)COMMAND_SECONDS * 1000);
	loop_add(run->printed, -1);
	return (run);
}

/* What is wrong with the way it ended, or NULL. */
static const char *
judge(const struct secret_run *run, int status)
{
	static char why[64];

	if (WIFSIGNALED(status))
		snprintf(
		    why, sizeof(why), "died: %s", strsignal(WTERMSIG(status)));
	else if (WEXITSTATUS(status) == EXIT_NOT_FOUND)
		return ("was not found");
	else if (WEXITSTATUS(status) == EXIT_CANNOT_RUN)
		return ("cannot be run");
	else if (WEXITSTATUS(status) != 0)
		snprintf(
		    why, sizeof(why), "exited with %d", WEXITSTATUS(status));
	else if (unread(run) == 0)
		return ("printed nothing");
	else
		return (NULL);
	return (why);
}

void
secret_reaped(pid_t pid, int status)
{
	struct secret_run *run;

	LIST_FOREACH(run, &runs, entry) {
		if (run->pid == pid) {
			run->pid = 0;
			conclude(run, judge(run, status));
			return;
		}
	}
}
