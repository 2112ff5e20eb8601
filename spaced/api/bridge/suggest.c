/*
 * The job that makes rules of a sandbox's lines in the audit log.  It runs in a
 * bridge of its own, because a guest may have taken over its cell's bridge.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/suggest.h"
#include "proto/audit.h"
#include "job.h"

static int
on_lines(void *arg, struct msg *msg)
{
	const char *line = msg->data, *end;
	struct job *job = arg;
	json_t *event;

	for (size_t left = msg->len;
	     left > 0 && (end = memchr(line, '\n', left)) != NULL;
	     left -= end + 1 - line, line = end + 1) {
		event = json_loadb(line, end - line, 0, NULL);
		suggestion_add(job->suggestion, event);
		json_decref(event);
	}
	return (0);
}

static int
on_done(void *arg, struct msg *msg UNUSED)
{
	struct job *job = arg;
	json_t *rules = suggestion_rules(job->suggestion);
	char *text = NULL;
	size_t len = 0;
	FILE *out;

	if ((out = open_memstream(&text, &len)) == NULL)
		fatal("open_memstream");
	suggest_print(out, job->start.path, rules);
	if (fclose(out) == EOF)
		fatal("open_memstream");
	dialect_add_json(&job->output,
	    json_pack("{so sI sI}", "yaml", dialect_string(text), "rules",
		(json_int_t)json_array_size(rules), "omitted",
		(json_int_t)suggestion_omitted(job->suggestion)));
	json_decref(rules);
	free(text);
	if (job->output.len > JOB_OUTPUT_MAX)
		job_fail(
		    job, 413, "the rules are over 4M; use spacectl suggest");
	else
		job_finish(job);
	return (0);
}

static int
on_failed(void *arg, struct msg *msg)
{
	char *why = xasprintf("%.*s", (int)msg->len, (const char *)msg->data);

	job_fail(arg, 503, why);
	free(why);
	return (0);
}

static void
on_closed(void *arg, const char *why UNUSED)
{
	job_fail(arg, 502, "the connection to the audit log was lost");
}

static void
run(struct job *job)
{
	static const struct peer_handler handlers[] = {
		{ AUDIT_LINES, BODY_UPTO(AUDIT_LINES_MAX), NO_FD, on_lines },
		{ AUDIT_DONE, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_done },
		{ AUDIT_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_failed },
		{ 0 },
	};
	static const struct peer_ops ops = { "audit", handlers, on_closed };

	if (job->suggestion != NULL)
		return;
	job->suggestion = suggestion_new();
	job->agent = peer_new(job->stream, &ops, job);
	job->stream = -1;
}

static void
release(struct job *job)
{
	suggestion_free(job->suggestion);
}

const struct job_ops suggest_ops = { .release = release, .run = run };
