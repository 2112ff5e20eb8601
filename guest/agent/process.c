/*
 * Commands and their output, from their start until they are forgotten.  Runs
 * as the guest's root.  Neither a command nor a client is trusted to read, or
 * to stop writing.
 *
 * A command has exited once its own process is reaped.  It has ended, and its
 * clients are told, once what that process left running has been dealt with:
 * ended too if a client ended the command, or else heard out.
 */

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "process.h"
#include "workload.h"

#define ENDED_MAX	256
#define LISTED_ARGS_MAX (16 * KIB)
#define LISTED_TEXT_MAX (4 * KIB)
#define QUEUE_HIGH	(256 * KIB) /* unsent to a client: stop reading */
#define CREDIT_BATCH	(AGENT_STDIN_WINDOW / 4)
/* More than a terminal can hold. */
#define TERMINAL_BYTES (256 * KIB)

/* The host kills at a timeout.  We do so this much later, if it has not. */
#define TIMEOUT_SLACK_MS 2000
#define TIMEOUT_NEAR_MS	 500
/* An exit this soon after a signal such as SIGINT is put down to it. */
#define INTERRUPT_MS   10000
#define FROZEN_TICK_MS 1000

struct processes processes_running = TAILQ_HEAD_INITIALIZER(processes_running);
struct processes processes_ended = TAILQ_HEAD_INITIALIZER(processes_ended);
static size_t nended;

static void end_if_done(struct process *);

struct process *
process_find(struct processes *list, uint64_t pid, uint64_t token)
{
	struct process *p;

	TAILQ_FOREACH(p, list, entry)
		if ((uint64_t)p->pid == pid ||
		    (token != 0 && p->token == token))
			return (p);
	return (NULL);
}

static void
forget(struct process *p)
{
	TAILQ_REMOVE(&processes_ended, p, entry);
	nended--;
	/* What is still written is thrown away, to spare its writer SIGPIPE. */
	for (size_t i = 0; i < nitems(p->outputs); i++)
		if (p->outputs[i] != NULL)
			p->outputs[i]->process = NULL;
	backlog_clear(&p->backlog);
	buf_free(&p->description);
	free(p);
}

void
process_throttle(struct process *p)
{
	struct conn *conn;
	int full = 0;

	LIST_FOREACH(conn, &p->watchers, watchers)
		if (conn->attached && peer_queued(conn->peer) >= QUEUE_HIGH)
			full = 1;
	if (full == p->throttled)
		return;
	p->throttled = full;
	for (size_t i = 0; i < nitems(p->outputs); i++) {
		if (p->outputs[i] == NULL)
			continue;
		if (full)
			event_del(p->outputs[i]->readable);
		else
			loop_add(p->outputs[i]->readable, -1);
	}
}

/* What has been delivered goes first, and then the oldest commands' output. */
static void
make_room(size_t len)
{
	struct processes *lists[] = { &processes_ended, &processes_running };
	struct process *p;

	for (size_t i = 0; i < nitems(lists) && backlog_crowded(len); i++)
		TAILQ_FOREACH(p, lists[i], entry)
			if (backlog_crowded(len))
				backlog_drop(&p->backlog, p->delivered);
	for (p = TAILQ_FIRST(&processes_ended);
	     p != NULL && backlog_crowded(len); p = TAILQ_NEXT(p, entry))
		backlog_squeeze(&p->backlog);
}

static void
deliver(struct process *p, uint32_t type, const void *data, size_t len)
{
	struct conn *conn;
	int taken = 0;

	if (p->exited)
		p->leftovers.written += len;
	LIST_FOREACH(conn, &p->watchers, watchers) {
		if (conn->attached) {
			conn_send(conn, type, data, len);
			taken = 1;
		}
	}
	if (taken && !p->keeps_output)
		return;
	make_room(len);
	backlog_add(&p->backlog, type, data, len);
	if (taken)
		p->delivered = p->backlog.added;
}

static ssize_t
output_read(struct output *out)
{
	static char data[AGENT_DATA_MAX];
	ssize_t n;

	if ((n = read(out->fd, data, sizeof(data))) > 0 && out->process != NULL)
		deliver(out->process, out->type, data, n);
	if (n >= PIPE_NARROW)
		pipe_widen(out->fd, &out->widened);
	return (n);
}

static void
output_free(struct output *out)
{
	if (out->process != NULL)
		out->process->outputs[out->type - AGENT_STDOUT] = NULL;
	loop_free(&out->readable);
	close(out->fd);
	free(out);
}

static void
on_output(int fd UNUSED, short what UNUSED, void *arg)
{
	struct output *out = arg;
	struct process *p = out->process;
	ssize_t n = output_read(out);

	if (n == 0 || (n == -1 && errno != EAGAIN)) {
		output_free(out);
		if (p != NULL && p->exited && !p->ended)
			end_if_done(p);
	} else if (p != NULL)
		process_throttle(p);
}

static struct output *
output_new(struct process *p, uint32_t type, int fd)
{
	struct output *out;

	if (fd == -1)
		return (NULL);
	out = xcalloc(1, sizeof(*out));
	*out = (struct output){ p, type, fd,
		loop_event(fd, EV_READ | EV_PERSIST, on_output, out) };
	loop_add(out->readable, -1);
	return (out);
}

/* Take all that has been written, even for a client that is not keeping up. */
static void
output_flush(struct output *out)
{
	int left = TERMINAL_BYTES;
	ssize_t n;

	if (!out->process->has_terminal &&
	    ioctl(out->fd, FIONREAD, &left) == -1)
		left = 0;
	while (left > 0 && (n = output_read(out)) > 0)
		left -= n;
}

/* The input that still waits may be any client's, so none is credited for it.
 */
void
process_give_credit(void *arg)
{
	struct process *p = arg;
	size_t least = p->input.waiting.len == 0 ? 1 : CREDIT_BATCH;
	struct conn *conn;

	LIST_FOREACH(conn, &p->watchers, watchers) {
		if (conn->uncredited < p->input.waiting.len + least)
			continue;
		conn_send_number(conn, AGENT_CREDIT, A_COUNT,
		    conn->uncredited - p->input.waiting.len);
		conn->uncredited = p->input.waiting.len;
	}
}

/* For how long a command that exits counts as ended by this signal. */
static int64_t
ending_until(int sig)
{
	switch (sig) {
	case SIGKILL:
	case SIGTERM:
		return (INT64_MAX);
	/* Many programs take these in their stride, and go on. */
	case SIGALRM:
	case SIGHUP:
	case SIGINT:
	case SIGPIPE:
	case SIGQUIT:
		return (workload_ms() + INTERRUPT_MS);
	default:
		return (0);
	}
}

int
process_signal(struct process *p, int sig, int to_group)
{
	int64_t until = ending_until(sig);

	if (sig != 0)
		p->last_signal = sig;
	if (until > p->ending_until)
		p->ending_until = until;
	if (sig == SIGKILL)
		cgroup_kill(p->leftovers.cgroup);
	/* SIGKILL too: a command that is root may have left its cgroup. */
	if (!p->exited)
		return (kill(to_group ? -p->pid : p->pid, sig));
	p->ending |= until != 0;
	return (0);
}

/* The host's own timer is lost at a save or a restart, and this one is not. */
static void
on_timeout(int fd UNUSED, short what UNUSED, void *arg)
{
	struct process *p = arg;
	int64_t left = p->timeout_at + TIMEOUT_SLACK_MS - workload_ms();

	if (left <= 0)
		process_signal(p, SIGKILL, 1);
	else if (workload_is_frozen() && left < FROZEN_TICK_MS)
		loop_add(p->timeout, FROZEN_TICK_MS);
	else
		loop_add(p->timeout, left);
}

static void
add_exit(struct buf *body, const struct process *p)
{
	if (WIFSIGNALED(p->status))
		attr_add_number(body, A_SIGNAL, WTERMSIG(p->status));
	else
		attr_add_number(body, A_STATUS, WEXITSTATUS(p->status));
	if (p->oom_kills > 0)
		attr_add_number(body, A_OOM_KILLS, p->oom_kills);
	if (p->unfinished)
		attr_add_number(body, A_UNFINISHED, 1);
}

void
process_send_exit(struct conn *conn, struct process *p)
{
	struct buf body = { 0 };

	p->collected |= conn->attached;
	add_exit(&body, p);
	conn_finish(conn, AGENT_EXIT, body.data, body.len);
	buf_free(&body);
}

static void
add_clipped(struct buf *b, uint32_t key, const char *s, size_t max)
{
	size_t len = strnlen(s, max);

	/* Copy one byte more, and make that the terminator. */
	attr_add(b, key, s, len + 1);
	b->data[b->len - 1] = '\0';
}

static void
describe(struct buf *b, const struct command *cmd, const struct attrs *request)
{
	const char *tag = attrs_string(request, A_TAG);

	attr_add_number(b, A_PID, cmd->pid);
	ATTR_FOREACH(a, request, A_ARG)
		if (b->len < LISTED_ARGS_MAX)
			add_clipped(
			    b, A_ARG, a.value, LISTED_ARGS_MAX - b->len);
	ATTR_FOREACH(a, request, A_ENV)
		if (b->len + a.len < 2 * LISTED_ARGS_MAX)
			attr_add(b, A_ENV, a.value, a.len);
	attr_add_string(b, A_USER, cmd->account.name);
	add_clipped(b, A_CWD, cmd->cwd, LISTED_TEXT_MAX);
	attr_add_number(b, A_TIME, wall_ms() * 1000000);
	if (cmd->terminal != -1)
		attr_add_number(b, A_TTY, 1);
	if (tag != NULL)
		add_clipped(b, A_TAG, tag, LISTED_TEXT_MAX);
}

struct process *
process_new(const struct command *cmd, const struct attrs *request,
    struct cgroup *cgroup)
{
	uint64_t timeout = attrs_number(request, A_TIMEOUT, 0);
	struct process *p;
	struct stat st;

	if ((p = process_find(&processes_ended, cmd->pid, 0)) != NULL)
		forget(p);
	p = xcalloc(1, sizeof(*p));
	p->pid = cmd->pid;
	p->token = attrs_number(request, A_TOKEN, 0);
	p->rehearsal = attrs_number(request, A_REHEARSE, 0) != 0;
	p->keeps_output = attrs_number(request, A_DETACH, 0) != 0;
	describe(&p->description, cmd, request);
	p->terminal = cmd->terminal;
	p->has_terminal = cmd->terminal != -1;
	input_open(&p->input, cmd->fds[STDIN_FILENO], p->has_terminal,
	    process_give_credit, p);
	p->outputs[0] = output_new(p, AGENT_STDOUT, cmd->fds[STDOUT_FILENO]);
	p->outputs[1] = output_new(p, AGENT_STDERR, cmd->fds[STDERR_FILENO]);
	p->leftovers.cgroup = cgroup;
	if (p->input.fd != -1 && fstat(p->input.fd, &st) == 0)
		p->leftovers.command_input = st.st_ino;
	if (timeout != 0) {
		p->timeout_at = workload_ms() + timeout;
		p->timeout = loop_timer(on_timeout, p);
		loop_add(p->timeout, timeout + TIMEOUT_SLACK_MS);
	}
	TAILQ_INSERT_TAIL(&processes_running, p, entry);
	return (p);
}

/* Make room, sparing for as long as we can what a client has yet to fetch. */
static void
forget_one(void)
{
	struct process *p;

	TAILQ_FOREACH(p, &processes_ended, entry)
		if (p->collected)
			break;
	forget(p != NULL ? p : TAILQ_FIRST(&processes_ended));
}

/* What its leftovers write from here on goes to its backlog. */
static void
end(struct process *p)
{
	struct conn *conn, *next;

	for (size_t i = 0; i < nitems(p->outputs); i++)
		if (p->outputs[i] != NULL)
			output_flush(p->outputs[i]);
	loop_free(&p->tick);
	loop_free(&p->timeout);
	p->ended = 1;
	p->oom_kills = cgroup_oom_kills(p->leftovers.cgroup);
	add_exit(&p->description, p);
	LIST_FOREACH_SAFE(conn, &p->watchers, watchers, next)
		process_send_exit(conn, p);
	cgroup_release(p->leftovers.cgroup);

	if (nended == ENDED_MAX)
		forget_one();
	TAILQ_REMOVE(&processes_running, p, entry);
	TAILQ_INSERT_TAIL(&processes_ended, p, entry);
	nended++;
	if (p->rehearsal)
		forget(p);
}

static void
on_tick(int fd UNUSED, short what UNUSED, void *arg)
{
	struct process *p = arg;
	enum leftovers_verdict verdict;
	int done;

	if (workload_is_frozen()) {
		loop_add(p->tick, FROZEN_TICK_MS);
		return;
	}
	if (p->ending)
		done = leftovers_end(&p->leftovers);
	else {
		verdict = leftovers_drain(&p->leftovers, p->throttled,
		    p->timeout_at != 0 &&
			workload_ms() + TIMEOUT_NEAR_MS >= p->timeout_at);
		p->unfinished = verdict == LEFTOVERS_UNFINISHED;
		done = verdict != LEFTOVERS_WRITING;
	}
	if (done)
		end(p);
	else
		loop_add(p->tick, LEFTOVERS_TICK_MS);
}

static void
end_if_done(struct process *p)
{
	if (p->ending ? cgroup_is_empty(p->leftovers.cgroup) :
			p->outputs[0] == NULL && p->outputs[1] == NULL)
		end(p);
	else if (p->tick == NULL) {
		p->tick = loop_timer(on_tick, p);
		loop_add(p->tick, LEFTOVERS_TICK_MS);
	}
}

void
process_reaped(pid_t pid, int status)
{
	struct process *p;

	TAILQ_FOREACH(p, &processes_running, entry)
		if (p->pid == pid && !p->exited)
			break;
	if (p == NULL)
		return;
	fd_close(&p->terminal);
	input_close(&p->input);
	/* So far, the output is the command's own. */
	for (size_t i = 0; i < nitems(p->outputs); i++)
		if (p->outputs[i] != NULL)
			output_flush(p->outputs[i]);
	p->exited = 1;
	p->status = status;
	p->ending = p->last_signal != 0 &&
	    (workload_ms() < p->ending_until ||
		(WIFSIGNALED(status) && WTERMSIG(status) == p->last_signal));
	end_if_done(p);
}

void
process_forget_collected(void)
{
	struct process *p, *next;

	TAILQ_FOREACH_SAFE(p, &processes_ended, entry, next)
		if (p->collected && !p->keeps_output)
			forget(p);
}
