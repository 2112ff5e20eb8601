/* Jobs about commands: their output, their input and their list. */

#include <endian.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/util.h"
#include "proto/agent.h"
#include "job.h"

static json_int_t
pid_of(const struct attrs *list)
{
	return (attrs_number(list, A_PID, 0) & INT32_MAX);
}

/* Base64 needs no escaping, so the bulk of a stream is spared the library. */
static void
add_output(struct job *job, const char *stream, const void *data, size_t size)
{
	uint32_t len;

	buf_add(&job->output, (char[FRAME_HEADER]){ 0 }, FRAME_HEADER);
	job_add_text(job, "{\"event\":{\"data\":{\"");
	job_add_text(job, stream);
	job_add_text(job, "\":\"");
	base64_add(&job->output, data, size);
	job_add_text(job, "\"}}}");
	len = htobe32(job->output.len - FRAME_HEADER);
	memcpy(job->output.data + 1, &len, sizeof(len));
	job_flush(job);
}

/* The SDKs show their users nothing of a stream but its output. */
static void
add_notice(struct job *job, const char *text)
{
	char *line = xasprintf(
	    "spaced: %s%s", text, job->has_terminal ? "\r\n" : "\n");

	add_output(
	    job, job->has_terminal ? "pty" : "stderr", line, strlen(line));
	free(line);
}

static void
explain_dropped(struct job *job, const struct attrs *list)
{
	char *text = xasprintf(
	    "%" PRIu64
	    " bytes of output were dropped while nobody was connected",
	    attrs_number(list, A_COUNT, 0));

	add_notice(job, text);
	free(text);
}

static void
explain_exit(struct job *job, const struct attrs *list)
{
	if (attrs_number(list, A_OOM_KILLS, 0) > 0)
		add_notice(job,
		    "out of memory: the command, or a process that it "
		    "started, was killed; use less, or a template with more "
		    "memory");
	if (attrs_number(list, A_UNFINISHED, 0))
		add_notice(job,
		    "the command has exited, but processes that it left "
		    "running may write more; wait for them in the command, or "
		    "send their output to a file");
}

static json_t *
end_event(const struct attrs *list)
{
	int status = attrs_number(list, A_STATUS, 0) & 0xff;
	int sig = attrs_number(list, A_SIGNAL, 0) % NSIG;
	json_t *text = json_sprintf("%s %d%s",
	    sig != 0 ? "signal:" : "exit status", sig != 0 ? sig : status,
	    attrs_number(list, A_OOM_KILLS, 0) > 0 ? " (out of memory)" : "");

	return (json_pack("{s{s{si sb so sO*}}}", "event", "end", "exitCode",
	    sig != 0 ? -1 : status, "exited", sig == 0, "status", text, "error",
	    sig != 0 || status != 0 ? text : NULL));
}

static int
on_process(struct job *job, const struct msg *msg, const struct attrs *list)
{
	switch (msg->type) {
	case AGENT_STARTED:
		job->has_terminal = attrs_number(list, A_TTY, 0) != 0;
		job_add_frame(job,
		    json_pack(
			"{s{s{sI}}}", "event", "start", "pid", pid_of(list)));
		return (0);
	case AGENT_STDOUT:
		add_output(job, job->has_terminal ? "pty" : "stdout", msg->data,
		    msg->len);
		return (0);
	case AGENT_STDERR:
		add_output(job, "stderr", msg->data, msg->len);
		return (0);
	case AGENT_EXIT:
		explain_exit(job, list);
		dialect_add_frame(&job->output, 0, end_event(list));
		job_finish(job);
		return (0);
	case AGENT_DROPPED:
		explain_dropped(job, list);
		return (0);
	default:
		return (-1);
	}
}

static json_t *
describe(const struct attrs *list)
{
	json_t *args = json_array(), *envs = job_pairs(list, A_ENV);
	const char *tag = attrs_string(list, A_TAG);

	ATTR_FOREACH(a, list, A_ARG)
		json_array_append_new(args, dialect_string(a.value));
	json_array_remove(args, 0);
	json_object_del(envs, "E2B_SANDBOX_ID"); /* api's, not the client's */
	return (json_pack("{sI so* s{so so so so}}", "pid", pid_of(list), "tag",
	    tag != NULL ? dialect_string(tag) : NULL, "config", "cmd",
	    dialect_string(attrs_string(list, A_ARG)), "args", args, "envs",
	    envs, "cwd", dialect_string(attrs_string(list, A_CWD))));
}

static int
on_listed(struct job *job, const struct msg *msg, const struct attrs *list)
{
	if (msg->type == AGENT_OK)
		job_finish(job);
	else if (msg->type != AGENT_PROCESS)
		return (-1);
	else if (attrs_count(list, A_STATUS) + attrs_count(list, A_SIGNAL) == 0)
		job_add_item(job, describe(list));
	return (0);
}

static void
finish_feeding(struct job *job)
{
	if (job->start.dialect == DIALECT_STREAM)
		dialect_add_frame(&job->output, 0, json_object());
	else
		job_add_text(job, "{}");
	job_finish(job);
}

static void
begin_feeding(struct job *job, const struct attrs *list)
{
	int has_terminal = attrs_number(list, A_TTY, 0) != 0;
	struct buf size = { 0 };

	job->started = 1;
	if (job->start.kind == JOB_FEED && !attrs_number(list, A_STDIN, 0))
		job_fail(job, 400,
		    "that command's stdin is closed; start it with stdin on");
	else if (job->start.kind == JOB_CLOSE_INPUT && has_terminal)
		job_fail(job, 400, "a terminal has no stdin to close");
	else if (job->start.kind == JOB_CLOSE_INPUT)
		peer_send(job->agent, AGENT_STDIN, 0, -1, NULL, 0);
	else if (job->start.kind == JOB_RESIZE && !has_terminal)
		job_fail(job, 400, "that command has no terminal");
	else if (job->start.kind == JOB_RESIZE) {
		attr_add_number(&size, A_ROWS, job->start.rows);
		attr_add_number(&size, A_COLS, job->start.cols);
		peer_send(job->agent, AGENT_RESIZE, 0, -1, size.data, size.len);
		buf_free(&size);
	}
}

static int
on_fed(struct job *job, const struct msg *msg, const struct attrs *list)
{
	uint64_t credit = attrs_number(list, A_COUNT, 0);

	if (msg->type == AGENT_STARTED && !job->started)
		begin_feeding(job, list);
	else if (msg->type == AGENT_CREDIT && credit <= job->uncredited)
		job->uncredited -= credit;
	else if (msg->type == AGENT_OK)
		finish_feeding(job);
	else if (msg->type == AGENT_EXIT)
		job_fail(job, 404, "that command has ended");
	else
		return (-1);
	return (0);
}

/* Input is only reported as sent once the command's pipe has taken it. */
static int
feed(struct job *job)
{
	size_t room = AGENT_STDIN_WINDOW - job->uncredited, sent;

	if (!job->started || job->start.kind != JOB_FEED)
		return (0);
	sent = job_pass_input(
	    job, room < AGENT_DATA_MAX ? room : AGENT_DATA_MAX);
	job->uncredited += sent;
	if (job->input_ended && job->uncredited == 0)
		finish_feeding(job);
	return (sent > 0);
}

const struct job_ops process_ops = { .message = on_process };
const struct job_ops processes_ops = { "{\"processes\":[", "]}", on_listed };
const struct job_ops feed_ops = { .message = on_fed, .pump = feed };
