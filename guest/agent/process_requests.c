/*
 * What clients ask about commands, and the messages that they send while they
 * are attached.  Runs as the guest's root.
 */

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "proto/agent.h"
#include "process.h"
#include "process_requests.h"

/* Clients that have left may have left input behind. */
#define INPUT_MAX (4 * (size_t)AGENT_STDIN_WINDOW)

static struct process *
find_tagged(const char *tag)
{
	struct process *p;
	const char *own;

	TAILQ_FOREACH(p, &processes_running, entry) {
		own = attrs_string(
		    &(struct attrs){ p->description.data, p->description.len },
		    A_TAG);
		if (own != NULL && strcmp(own, tag) == 0)
			break;
	}
	return (p);
}

/* The process that a request names, or NULL once conn has been told. */
static struct process *
find_requested(struct conn *conn, const struct attrs *request)
{
	uint64_t pid = attrs_number(request, A_PID, 0);
	uint64_t token = pid == 0 ? attrs_number(request, A_TOKEN, 0) : 0;
	const char *tag = attrs_string(request, A_TAG);
	struct process *p;

	if (tag != NULL) {
		if ((p = find_tagged(tag)) == NULL)
			conn_error(
			    conn, ESRCH, "no command has the tag %s", tag);
		return (p);
	}
	if ((p = process_find(&processes_running, pid, token)) == NULL &&
	    (p = process_find(&processes_ended, pid, token)) == NULL)
		conn_error(conn, ESRCH,
		    "no command has pid %llu; ps lists those that there are",
		    (unsigned long long)pid);
	return (p);
}

static int
take_input(struct conn *conn, const unsigned char *data, size_t len)
{
	struct process *p = conn->process;

	if ((conn->uncredited += len) > AGENT_STDIN_WINDOW ||
	    p->input.waiting.len > INPUT_MAX)
		return (-1);
	if (input_is_open(&p->input))
		input_add(&p->input, data, len);
	else
		process_give_credit(p);
	return (0);
}

static int
send_signal(struct process *p, const struct attrs *request, int to_group)
{
	uint64_t number = attrs_number(request, A_SIGNAL, SIGTERM);

	if (number >= NSIG) {
		errno = EINVAL;
		return (-1);
	}
	return (process_signal(p, number, to_group));
}

static int
on_message(struct conn *conn, const struct msg *msg)
{
	struct process *p = conn->process;
	struct attrs list;

	if (!conn->attached && !conn->feeding)
		return (-1);
	if (msg->type == AGENT_STDIN) {
		if (take_input(conn, msg->data, msg->len) == -1)
			return (-1);
	} else if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	else if (msg->type == AGENT_SIGNAL)
		send_signal(p, &list, 1);
	else if (p->has_terminal && p->outputs[0] != NULL)
		command_resize(p->outputs[0]->fd, &list);
	if (conn->feeding && (msg->type == AGENT_RESIZE || msg->len == 0))
		conn_ok(conn);
	return (0);
}

static void
on_drained(struct conn *conn)
{
	process_throttle(conn->process);
}

static void
on_detached(struct conn *conn)
{
	LIST_REMOVE(conn, watchers);
	process_throttle(conn->process);
}

static void
watch(struct conn *conn, struct process *p)
{
	static const struct conn_ops ops = { on_message, on_drained,
		on_detached };

	if (p->ended) {
		process_send_exit(conn, p);
		return;
	}
	conn->process = p;
	LIST_INSERT_HEAD(&p->watchers, conn, watchers);
	conn_watch(conn, &ops);
}

static void
send_started(struct conn *conn, const struct process *p, int last)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_PID, p->pid);
	if (p->has_terminal)
		attr_add_number(&body, A_TTY, 1);
	if (input_is_open(&p->input))
		attr_add_number(&body, A_STDIN, 1);
	(last ? conn_finish : conn_send)(
	    conn, AGENT_STARTED, body.data, body.len);
	buf_free(&body);
}

static void
send_chunk(void *conn, uint32_t type, const void *data, size_t len)
{
	conn_send(conn, type, data, len);
}

static void
send_backlog(struct conn *conn, const struct backlog *log, uint64_t from)
{
	if (log->dropped > from)
		conn_send_number(
		    conn, AGENT_DROPPED, A_COUNT, log->dropped - from);
	backlog_replay(log, from, send_chunk, conn);
}

static void
attach(struct conn *conn, struct process *p)
{
	conn->attached = 1;
	send_started(conn, p, 0);
	send_backlog(conn, &p->backlog, p->delivered);
	if (!p->keeps_output)
		backlog_clear(&p->backlog);
	p->delivered = p->backlog.added;
	watch(conn, p);
}

static void
send_failure(struct conn *conn, const struct command *cmd)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_ERRNO, cmd->error);
	attr_add_string(&body, A_TEXT, cmd->why);
	if (cmd->status != 0)
		attr_add_number(&body, A_STATUS, cmd->status);
	conn_finish(conn, AGENT_ERROR, body.data, body.len);
	buf_free(&body);
}

void
process_exec(struct conn *conn, const struct attrs *request)
{
	struct cgroup *cgroup;
	struct command cmd;
	struct process *p;

	if ((cgroup = cgroup_take(attrs_number(request, A_REHEARSE, 0) != 0)) ==
	    NULL) {
		conn_error(conn, errno, "cannot make the command's cgroup: %s",
		    strerror(errno));
		return;
	}
	if (command_start(&cmd, request, cgroup) == -1) {
		cgroup_release(cgroup);
		send_failure(conn, &cmd);
		return;
	}
	p = process_new(&cmd, request, cgroup);
	free(cmd.cwd);
	if (attrs_number(request, A_DETACH, 0))
		send_started(conn, p, 1);
	else
		attach(conn, p);
}

void
process_attach(struct conn *conn, const struct attrs *request)
{
	struct process *p;

	if ((p = find_requested(conn, request)) != NULL)
		attach(conn, p);
}

void
process_output(struct conn *conn, const struct attrs *request)
{
	struct process *p;

	if ((p = find_requested(conn, request)) == NULL)
		return;
	send_backlog(conn, &p->backlog, 0);
	conn_ok(conn);
}

void
process_feed(struct conn *conn, const struct attrs *request)
{
	struct process *p;

	if ((p = find_requested(conn, request)) == NULL)
		return;
	conn->feeding = 1;
	if (!p->ended)
		send_started(conn, p, 0);
	watch(conn, p);
}

void
process_wait(struct conn *conn, const struct attrs *request)
{
	struct process *p;

	if ((p = find_requested(conn, request)) != NULL)
		watch(conn, p);
}

void
process_kill(struct conn *conn, const struct attrs *request)
{
	struct process *p;

	if ((p = find_requested(conn, request)) == NULL)
		return;
	if (p->ended)
		conn_error(conn, ESRCH, "command %d has already ended", p->pid);
	else if (send_signal(p, request,
		     attrs_number(request, A_WHOLE_GROUP, 0) != 0) == -1)
		conn_error(conn, errno, "cannot signal command %d: %s", p->pid,
		    strerror(errno));
	else
		conn_ok(conn);
}

void
process_list(struct conn *conn, const struct attrs *request UNUSED)
{
	struct processes *lists[] = { &processes_ended, &processes_running };
	struct process *p;

	for (size_t i = 0; i < nitems(lists); i++)
		TAILQ_FOREACH(p, lists[i], entry)
			if (!p->rehearsal)
				conn_send(conn, AGENT_PROCESS,
				    p->description.data, p->description.len);
	conn_ok(conn);
}
