/* What all jobs share: two channels, back-pressure and failure. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/api.h"
#include "job.h"

static const struct job_ops *const kinds[JOB_KINDS] = {
	[JOB_PROCESS] = &process_ops,
	[JOB_PROCESSES] = &processes_ops,
	[JOB_DONE] = &done_ops,
	[JOB_FEED] = &feed_ops,
	[JOB_CLOSE_INPUT] = &feed_ops,
	[JOB_RESIZE] = &feed_ops,
	[JOB_ENTRY] = &entry_ops,
	[JOB_ENTRIES] = &entries_ops,
	[JOB_DOWNLOAD] = &download_ops,
	[JOB_UPLOAD] = &upload_ops,
	[JOB_WATCH] = &watch_ops,
	[JOB_WATCHER] = &watcher_ops,
	[JOB_CHANGES] = &changes_ops,
	[JOB_VOLUME_ENTRY] = &volume_entry_ops,
	[JOB_VOLUME_ENTRIES] = &volume_entries_ops,
	[JOB_DIFFERENCES] = &differences_ops,
	[JOB_PATCH] = &patch_ops,
	[JOB_INTERPRET] = &interpret_ops,
	[JOB_PORT] = &port_ops,
	[JOB_SUGGEST] = &suggest_ops,
};

/* The job itself stays until api closes its channel. */
static void
leave_agent(struct job *job)
{
	peer_free(job->agent);
	job->agent = NULL;
	loop_free(&job->keepalive);
	peer_resume(job->api);
}

static void
send_output(struct job *job, uint32_t type, unsigned int status)
{
	peer_send(
	    job->api, type, status, -1, job->output.data, job->output.len);
	buf_free(&job->output);
	job->answering = 1;
}

void
job_flush(struct job *job)
{
	send_output(job, JOB_OUTPUT, 200);
	if (job->agent != NULL && peer_queued(job->api) >= JOB_QUEUE_HIGH)
		peer_pause(job->agent);
	if (job->keepalive != NULL)
		loop_add(job->keepalive, job->start.keepalive * 1000L);
}

void
job_add_text(struct job *job, const char *text)
{
	buf_add_text(&job->output, text);
}

void
job_add_item(struct job *job, json_t *value)
{
	if (job->items++ > 0)
		job_add_text(job, ",");
	dialect_add_json(&job->output, value);
	if (job->output.len >= JOB_QUEUE_HIGH)
		job_flush(job);
}

void
job_add_frame(struct job *job, json_t *value)
{
	dialect_add_frame(&job->output, 0, value);
	job_flush(job);
}

void
job_finish(struct job *job)
{
	if (job->ops->closing != NULL)
		job_add_text(job, job->ops->closing);
	if (job->start.dialect == DIALECT_STREAM)
		dialect_add_frame(&job->output, FRAME_LAST, json_object());
	send_output(job, JOB_END, 200);
	leave_agent(job);
}

/* A status that differs from the one already sent has api cut the answer. */
void
job_fail(struct job *job, unsigned int status, const char *why)
{
	buf_free(&job->output);
	send_output(job, JOB_END,
	    dialect_add_failure(&job->output, job->start.dialect, status, why));
	leave_agent(job);
}

size_t
job_pass_input(struct job *job, size_t max)
{
	size_t len = job->input.len < max ? job->input.len : max;

	if (len > 0)
		peer_send(job->agent, AGENT_STDIN, 0, -1, job->input.data, len);
	buf_drop(&job->input, len);
	return (len);
}

json_t *
job_pairs(const struct attrs *list, uint32_t key)
{
	json_t *pairs = json_object();
	const char *value;

	ATTR_FOREACH(a, list, key)
		if ((value = strchr(a.value, '=')) != NULL)
			json_object_setn_new(pairs, a.value,
			    value - (const char *)a.value,
			    dialect_string(value + 1));
	return (pairs);
}

static void
pump(struct job *job)
{
	while (job->agent != NULL && job->ops->pump != NULL &&
	    peer_queued(job->agent) < JOB_QUEUE_HIGH && job->ops->pump(job))
		continue;
	if (job->agent == NULL || job->ops->pump == NULL)
		buf_free(&job->input);
	(job->input.len < JOB_QUEUE_HIGH ? peer_resume : peer_pause)(job->api);
}

static unsigned int
status_for(const struct job *job, uint64_t error)
{
	switch (error) {
	case ENOENT:
		/* To a command, that is a bad program or folder. */
		return (job->ops == &process_ops ? 400 : 404);
	case ESRCH:
		return (404);
	case EUSERS:
		return (401);
	case EEXIST:
		return (409);
	case EFBIG:
		return (413);
	case ENOSYS:
		return (501);
	case ENOSPC:
	case EDQUOT:
		return (507);
	case E2BIG:
	case EACCES:
	case EINVAL:
	case EISDIR:
	case ELOOP:
	case ENAMETOOLONG:
	case ENOEXEC:
	case ENOTDIR:
	case ENOTEMPTY:
	case EPERM:
	case EROFS:
	case EXDEV:
		return (400);
	default:
		return (500);
	}
}

static int
on_agent(void *arg, struct msg *msg)
{
	struct job *job = arg;
	struct attrs list = { 0 };
	const char *text;

	if (msg->type != AGENT_STDOUT && msg->type != AGENT_STDERR &&
	    attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == AGENT_ERROR) {
		text = attrs_string(&list, A_TEXT);
		job_fail(job, status_for(job, attrs_number(&list, A_ERRNO, 0)),
		    text != NULL ? text : "the guest gives no reason");
	} else if (job->ops->message(job, msg, &list) == -1)
		return (-1);
	pump(job);
	return (0);
}

static void
on_agent_closed(void *arg, const char *why)
{
	job_fail(arg, 502,
	    why != NULL ? "the sandbox's agent broke the protocol" :
			  "the connection to the sandbox was lost");
}

static void
on_agent_drained(void *arg)
{
	pump(arg);
}

static void
on_keepalive(int fd UNUSED, short what UNUSED, void *arg)
{
	struct job *job = arg;
	json_t *event = json_pack("{s{}}", "keepalive");

	if (job->ops == &process_ops)
		event = json_pack("{so}", "event", event);
	if (job->answering && peer_queued(job->api) == 0)
		job_add_frame(job, event);
	else {
		json_decref(event);
		loop_add(job->keepalive, job->start.keepalive * 1000L);
	}
}

static int
on_stream(void *arg, struct msg *msg)
{
	struct job *job = arg;

	if (job->ops != NULL || job->stream != -1)
		return (-1);
	job->stream = msg->fd;
	msg->fd = -1;
	return (0);
}

static int
on_start(void *arg, struct msg *msg)
{
	/* clang-format off */
#define TAKE(type) { type, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_agent }
	static const struct peer_handler handlers[] = {
		TAKE(AGENT_OK), TAKE(AGENT_ERROR), TAKE(AGENT_STARTED),
		TAKE(AGENT_STDOUT), TAKE(AGENT_STDERR), TAKE(AGENT_EXIT),
		TAKE(AGENT_PROCESS), TAKE(AGENT_CREDIT), TAKE(AGENT_DROPPED),
		TAKE(AGENT_ENTRY), TAKE(AGENT_CHANGE), TAKE(AGENT_DIFFERENCE),
		{ 0 },
	};
	/* clang-format on */
	static const struct peer_ops ops = { "agent", handlers, on_agent_closed,
		on_agent_drained };
	struct job *job = arg;
	struct job_start *start = &job->start;

	if (job->ops != NULL || job->stream == -1)
		return (-1);
	memcpy(start, msg->data, sizeof(*start));
	if (start->kind >= JOB_KINDS ||
	    start->boundary[JOB_BOUNDARY_MAX] != '\0' ||
	    start->path[JOB_PATH_SIZE - 1] != '\0')
		return (-1);
	job->ops = kinds[start->kind];
	if (job->ops->run != NULL) {
		job->ops->run(job);
		return (0);
	}
	job->agent = peer_new(job->stream, &ops, job);
	job->stream = -1;
	if (start->keepalive != 0)
		job->keepalive = loop_timer(on_keepalive, job);
	if (job->ops->opening != NULL)
		job_add_text(job, job->ops->opening);
	return (0);
}

static int
on_input(void *arg, struct msg *msg)
{
	struct job *job = arg;

	if (job->ops == NULL || job->input_ended)
		return (-1);
	buf_add(&job->input, msg->data, msg->len);
	job->input_ended = msg->len == 0;
	(job->ops->run != NULL ? job->ops->run : pump)(job);
	return (0);
}

static int
on_again(void *arg, struct msg *msg)
{
	struct job *job = arg;

	if (job->ops != &port_ops)
		return (-1);
	job->start.is_head = msg->id;
	job->input_ended = 0;
	return (port_again(job));
}

static void
on_api_closed(void *arg, const char *why UNUSED)
{
	struct job *job = arg;

	if (job->is_only)
		_exit(0);
	leave_agent(job);
	peer_free(job->api);
	if (job->ops != NULL && job->ops->release != NULL)
		job->ops->release(job);
	fd_close(&job->stream);
	buf_free(&job->input);
	buf_free(&job->output);
	free(job);
}

static void
on_api_drained(void *arg)
{
	struct job *job = arg;

	if (job->agent != NULL)
		peer_resume(job->agent);
	else if (job->ops != NULL && job->ops->run != NULL)
		job->ops->run(job);
}

struct job *
job_new(int channel)
{
	static const struct peer_handler handlers[] = {
		{ BRIDGE_STREAM, BODY_NONE, WITH_FD, on_stream },
		{ JOB_START, BODY_IS(struct job_start), NO_FD, on_start },
		{ JOB_INPUT, BODY_UPTO(JOB_INPUT_MAX), NO_FD, on_input },
		{ JOB_AGAIN, BODY_NONE, NO_FD, on_again },
		{ 0 },
	};
	static const struct peer_ops ops = { "api", handlers, on_api_closed,
		on_api_drained };
	struct job *job = xcalloc(1, sizeof(*job));

	job->stream = -1;
	job->api = peer_new(channel, &ops, job);
	return (job);
}
