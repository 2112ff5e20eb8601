/*
 * The commands that MCP's tools run.  A job's runner is "spacectl exec", with a
 * connection and a reader of its own.  Its output goes to confined children:
 * the clipper makes text of it, and a file tool has a filter as well.  What
 * they make is passed on as one string, so that neither they nor a guest can
 * speak to the client.
 */

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "mcp.h"
#include "reader.h"
#include "session.h"

#define CHUNK (64 << 10)

/* A confined child, and what it has written. */
struct sink {
	pid_t pid;
	int fd;
	struct buf data;
};

enum { CLIPPER, FILTER, SINKS };

static const size_t sink_limits[SINKS] = { CLIP_TEXT_MAX,
	sizeof(struct file_report) + MCP_FILE_MAX + 1 };

static struct job {
	struct mcp_call call; /* with no id, this one is free */
	void (*done)(void *, const struct buf *);
	void *arg;
	struct sink sinks[SINKS];
	pid_t runner;
	int cancelled;
} jobs[MCP_JOBS_MAX];

/* SIGTERM is blocked, so an early one waits for a command to kill. */
static pid_t
fork_runner(const struct args *exec, int input, int output, int errors)
{
	pid_t parent = getpid(), pid;
	sigset_t none;
	int status;

	if ((pid = fork()) != 0)
		return (pid);
	client_close();
	client_set_ticker(NULL);
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) == -1 || getppid() != parent ||
	    setsid() == -1 || dup2(input, STDIN_FILENO) == -1 ||
	    dup2(output, STDOUT_FILENO) == -1 ||
	    dup2(errors, STDERR_FILENO) == -1)
		_exit(EXIT_SPACED);
	closefrom(STDERR_FILENO + 1);
	if (exec->command->fn == command_exec)
		session_kill_on(SIGTERM);
	else {
		sigemptyset(&none);
		sigprocmask(SIG_SETMASK, &none, NULL);
	}
	status = exec->command->fn(exec);
	_exit(status == FAILED ? EXIT_SPACED : status);
}

/* Returns the pipe that feeds it, or -1. */
static int
sink_start(struct sink *sink, job_filter *filter, const void *arg)
{
	int in[2] = { -1, -1 }, out[2] = { -1, -1 };

	if (pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0 &&
	    (sink->pid = reader_fork(
		 &(struct reader_task){ NULL }, in[0], out[1])) == 0)
		_exit(filter(READER_STREAM, READER_PEER, arg) == -1);
	fd_close(&in[0]);
	fd_close(&out[1]);
	sink->fd = out[0];
	if (sink->pid == -1)
		fd_close(&in[1]);
	return (in[1]);
}

/* Returns its exit status, as a shell gives it. */
static int
reap(pid_t pid)
{
	int how;

	if (pid == -1 || waitpid(pid, &how, 0) == -1)
		return (EXIT_SPACED);
	if (WIFSIGNALED(how) && WTERMSIG(how) == SIGSYS)
		reader_died(pid, SIGSYS);
	return (
	    WIFEXITED(how) ? WEXITSTATUS(how) : EXIT_SIGNAL + WTERMSIG(how));
}

static void
end_sinks(struct job *job)
{
	for (struct sink *s = job->sinks; s < job->sinks + SINKS; s++) {
		if (s->pid != -1)
			kill(s->pid, SIGKILL);
		reap(s->pid);
		fd_close(&s->fd);
	}
}

static int
spawn(struct job *job, const struct job_spec *spec)
{
	int input, output = -1, errors = -1, error;

	job->runner = -1;
	job->sinks[CLIPPER] = job->sinks[FILTER] = (struct sink){ -1, -1 };
	if ((input = memfd_create("input", MFD_CLOEXEC)) != -1 &&
	    write_all(input, spec->input, spec->input_len) == 0 &&
	    lseek(input, 0, SEEK_SET) == 0 &&
	    (errors = sink_start(&job->sinks[CLIPPER], clip_stream, NULL)) !=
		-1 &&
	    (spec->filter == NULL ||
		(output = sink_start(&job->sinks[FILTER], spec->filter,
		     spec->filter_arg)) != -1))
		job->runner = fork_runner(
		    spec->exec, input, output != -1 ? output : errors, errors);
	error = errno;
	fd_close(&input);
	fd_close(&output);
	fd_close(&errors);
	if (job->runner != -1)
		return (0);
	end_sinks(job);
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
		job->done = spec->done;
		job->arg = spec->arg;
		return;
	}
	if (spec->done != NULL)
		spec->done(spec->arg, NULL);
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
jobs_watch(struct pollfd fds[MCP_JOB_FDS])
{
	int count = 0;

	for (struct job *job = jobs; job < jobs + MCP_JOBS_MAX; job++) {
		for (int i = 0; i < SINKS; i++)
			*fds++ = (struct pollfd){
				job->call.id != NULL ? job->sinks[i].fd : -1,
				POLLIN
			};
		count += job->call.id != NULL;
	}
	return (count);
}

static json_t *
describe(const struct buf *output, int status)
{
	const char *text = output->len > 0 ? (char *)output->data : "";
	int len = output->len;

	if (status != 0)
		return (json_sprintf("%.*s%s[exit status %d]", len, text,
		    len > 0 && text[len - 1] != '\n' ? "\n" : "", status));
	return (len > 0 ? json_stringn(text, len) : json_string("[no output]"));
}

/* The slot is freed first, since done may start another job. */
static void
finish(struct job *slot)
{
	struct job job = *slot;
	int status;

	*slot = (struct job){ 0 };

	/* All are done by now, unless a sink went wrong. */
	kill(job.runner, SIGTERM);
	end_sinks(&job);
	status = reap(job.runner);
	if (!job.cancelled && (status != 0 || job.done == NULL))
		rpc_answer(&job.call, status != 0,
		    describe(&job.sinks[CLIPPER].data, status));
	if (job.done != NULL)
		job.done(job.arg,
		    job.cancelled || status != 0 ? NULL :
						   &job.sinks[FILTER].data);
	for (int i = 0; i < SINKS; i++)
		buf_free(&job.sinks[i].data);
	json_decref(job.call.id);
}

static void
sink_read(struct sink *sink, size_t limit)
{
	size_t room = MIN(limit - sink->data.len, CHUNK);
	ssize_t n;

	if ((n = read(sink->fd, buf_reserve(&sink->data, room), room)) > 0)
		sink->data.len += n;
	else
		fd_close(&sink->fd);
}

void
jobs_advance(const struct pollfd fds[MCP_JOB_FDS])
{
	for (struct job *job = jobs; job < jobs + MCP_JOBS_MAX; job++) {
		for (int i = 0; i < SINKS; i++)
			if (fds++->revents != 0)
				sink_read(&job->sinks[i], sink_limits[i]);
		if (job->call.id != NULL && job->sinks[CLIPPER].fd == -1 &&
		    job->sinks[FILTER].fd == -1)
			finish(job);
	}
}
