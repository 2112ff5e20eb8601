/*
 * The commands that MCP's tools run.  Each job is two children.  The runner is
 * "spacectl exec", with a connection and a reader of its own.  The clipper is
 * confined, and makes text of the output.  That is passed on as one string, so
 * that neither a guest nor a clipper can speak to the client.
 */

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client.h"
#include "commands.h"
#include "mcp.h"
#include "reader.h"
#include "session.h"
#include "util.h"

static struct job {
	struct mcp_call call; /* with no id, this one is free */
	const char *silence;
	pid_t runner, clipper;
	int from_clipper;
	int cancelled;
	struct buf text;
} jobs[MCP_JOBS_MAX];

/* SIGTERM is blocked, so an early one waits for a command to kill. */
static pid_t
fork_runner(const struct args *exec, int input, int output)
{
	pid_t parent = getpid(), pid;
	int status;

	if ((pid = fork()) != 0)
		return (pid);
	client_close();
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) == -1 || getppid() != parent ||
	    setsid() == -1 || dup2(input, STDIN_FILENO) == -1 ||
	    dup2(output, STDOUT_FILENO) == -1 ||
	    dup2(output, STDERR_FILENO) == -1)
		_exit(EXIT_SPACED);
	closefrom(STDERR_FILENO + 1);
	session_kill_on(SIGTERM);
	status = command_exec(exec);
	_exit(status == FAILED ? EXIT_SPACED : status);
}

static pid_t
fork_clipper(int from, int to)
{
	pid_t pid;

	if ((pid = reader_fork(&(struct reader_task){ NULL }, from, to)) == 0)
		_exit(clip_stream(READER_STREAM, READER_PEER) == -1);
	return (pid);
}

/* Returns its exit status, as a shell gives it. */
static int
reap(pid_t pid)
{
	int how;

	if (pid == -1 || waitpid(pid, &how, 0) == -1)
		return (EXIT_SPACED);
	return (
	    WIFEXITED(how) ? WEXITSTATUS(how) : EXIT_SIGNAL + WTERMSIG(how));
}

static int
spawn(struct job *job, const struct job_spec *spec)
{
	int input, raw[2] = { -1, -1 }, text[2] = { -1, -1 }, error;

	job->runner = job->clipper = -1;
	if ((input = memfd_create("input", MFD_CLOEXEC)) != -1 &&
	    write_all(input, spec->input, spec->input_len) == 0 &&
	    lseek(input, 0, SEEK_SET) == 0 && pipe2(raw, O_CLOEXEC) == 0 &&
	    pipe2(text, O_CLOEXEC) == 0 &&
	    (job->clipper = fork_clipper(raw[0], text[1])) != -1)
		job->runner = fork_runner(spec->exec, input, raw[1]);
	error = errno;
	fd_close(&input);
	fd_close(&raw[0]);
	fd_close(&raw[1]);
	fd_close(&text[1]);
	job->from_clipper = text[0];
	if (job->runner != -1)
		return (0);
	fd_close(&job->from_clipper);
	reap(job->clipper);
	errno = error;
	return (-1);
}

void
job_start(const struct mcp_call *call, const struct job_spec *spec)
{
	struct job *job = jobs;

	while (job < jobs + MCP_JOBS_MAX && job->call.id != NULL)
		job++;
	if (job == jobs + MCP_JOBS_MAX)
		rpc_answer(call, 1,
		    json_sprintf("%d commands are running already; "
				 "wait for one, or cancel it",
			MCP_JOBS_MAX));
	else if (spawn(job, spec) == -1)
		rpc_answer(call, 1,
		    json_sprintf("cannot start it: %s", strerror(errno)));
	else {
		job->call = *call;
		json_incref(call->id);
		job->silence = spec->silence;
	}
}

void
job_cancel(const json_t *id)
{
	for (struct job *job = jobs; job < jobs + MCP_JOBS_MAX; job++)
		if (job->call.id != NULL && !job->cancelled &&
		    (id == NULL || json_equal(id, job->call.id))) {
			job->cancelled = 1;
			kill(job->runner, SIGTERM);
		}
}

int
jobs_watch(struct pollfd fds[MCP_JOBS_MAX])
{
	int count = 0;

	for (int i = 0; i < MCP_JOBS_MAX; i++) {
		fds[i] = (struct pollfd){ -1, POLLIN };
		if (jobs[i].call.id != NULL) {
			fds[i].fd = jobs[i].from_clipper;
			count++;
		}
	}
	return (count);
}

static json_t *
describe(const struct job *job, int status)
{
	const char *text = job->text.len > 0 ? (char *)job->text.data : "";
	int len = job->text.len;

	if (status != 0)
		return (json_sprintf("%.*s%s[exit status %d]", len, text,
		    len > 0 && text[len - 1] != '\n' ? "\n" : "", status));
	return (len > 0 ? json_stringn(text, len) : json_string(job->silence));
}

static void
finish(struct job *job)
{
	int status;

	/* Both are done by now, unless the clipper went wrong. */
	kill(job->clipper, SIGKILL);
	kill(job->runner, SIGTERM);
	reap(job->clipper);
	status = reap(job->runner);
	if (!job->cancelled)
		rpc_answer(&job->call, status != 0, describe(job, status));
	close(job->from_clipper);
	buf_free(&job->text);
	json_decref(job->call.id);
	*job = (struct job){ 0 };
}

void
jobs_advance(const struct pollfd fds[MCP_JOBS_MAX])
{
	size_t room;
	ssize_t n;

	for (int i = 0; i < MCP_JOBS_MAX; i++) {
		if (fds[i].revents == 0)
			continue;
		room = CLIP_TEXT_MAX - jobs[i].text.len;
		n = read(fds[i].fd, buf_reserve(&jobs[i].text, room), room);
		if (n > 0)
			jobs[i].text.len += n;
		else
			finish(&jobs[i]);
	}
}
