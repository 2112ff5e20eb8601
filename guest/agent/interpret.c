/*
 * Passing a request to the code interpreter, which is started if need be.  The
 * script travels in the agent, so any image with a Jupyter kernel will do.
 */

#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "boot.h"
#include "cgroup.h"
#include "command.h"
#include "identity.h"
#include "interpret.h"
#include "worker.h"

#define PROGRAM WORKER_FOLDER "/interpreter"
#define SOCKET	WORKER_FOLDER "/interpreter.sock"

extern const char interpreter_script[], formatters_script[];
__asm__(".pushsection .rodata\n"
	"interpreter_script: .incbin \"guest/agent/interpreter.py\"\n"
	".byte 0\n"
	"formatters_script: .incbin \"guest/agent/formatters.py\"\n"
	".byte 0\n"
	".popsection");

static void
write_script(const char *path, const char *text)
{
	int fd = boot_check(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0700),
	    "make the code interpreter");

	boot_check(
	    write_all(fd, text, strlen(text)), "write the code interpreter");
	close(fd);
}

void
interpret_init(void)
{
	boot_check(mkdir(WORKER_FOLDER, 0700), "make " WORKER_FOLDER);
	write_script(PROGRAM, interpreter_script);
	write_script(WORKER_FOLDER "/formatters.py", formatters_script);
}

/* It lets go of standard error once it listens, or has said why not. */
static int
start_interpreter(void)
{
	struct buf request = { 0 };
	struct cgroup *cgroup;
	struct command cmd;
	char why[512] = "";
	size_t len = 0;
	ssize_t n;
	int sock;

	attr_add_string(&request, A_ARG, "python3");
	attr_add_string(&request, A_ARG, PROGRAM);
	attr_add_string(&request, A_ARG, "--serve");
	/* It is part of the workload, and no more precious than the rest. */
	file_write(AT_FDCWD, "/proc/self/oom_score_adj", "0");
	command_init();
	cgroup_init();
	if ((cgroup = cgroup_open(CGROUP_WORKLOAD "/interpreter")) == NULL)
		worker_fail(errno,
		    "cannot make the code interpreter's cgroup: %s",
		    strerror(errno));
	if (command_start(&cmd, &(struct attrs){ request.data, request.len },
		cgroup) == -1)
		worker_fail(
		    ENOSYS, "cannot start the code interpreter: %s", cmd.why);
	fcntl(cmd.fds[STDERR_FILENO], F_SETFL, 0);
	while ((n = read(cmd.fds[STDERR_FILENO], why + len,
		    sizeof(why) - 1 - len)) > 0)
		len += n;
	if ((sock = worker_unix(SOCKET, 0)) == -1)
		worker_fail(
		    ENOSYS, "cannot start the code interpreter: %s", why);
	buf_free(&request);
	return (sock);
}

/* One that a template started has yet to learn the sandbox's environment. */
static void
interpret(const struct attrs *request)
{
	struct attrs environment = identity_environment();
	struct buf body = { 0 };
	int sock;

	if ((sock = worker_unix(SOCKET, 0)) == -1)
		sock = start_interpreter();
	buf_add(&body, request->data, request->len);
	buf_add(&body, environment.data, environment.len);
	if (msg_write(sock, AGENT_INTERPRET, 0, -1, body.data, body.len) == -1)
		worker_fail(errno, "the code interpreter: %s", strerror(errno));
	buf_free(&body);
	worker_relay(sock);
}

void
interpret_open(struct conn *conn, const struct attrs *request)
{
	worker_start(conn, request, interpret);
}
