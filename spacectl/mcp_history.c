/* MCP's tools about steps.  The daemon has masked and escaped their text. */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "mcp.h"
#include "writes.h"

#define DIFF_WORDS_MAX 7
#define STEPS_SHOWN    20

static void
add_step(struct buf *text, const json_t *step)
{
	char *line, *status = NULL;
	const json_t *write;
	size_t i;

	if (record_number(step, "status") != 0)
		status = xasprintf(" [exit status %" PRId64 "]",
		    record_number(step, "status"));
	line = xasprintf("%s%" PRId64 ": %s%s%s", text->len > 0 ? "\n" : "",
	    record_number(step, "step"), record_text(step, "command"),
	    status != NULL ? status : "",
	    *record_text(step, "snapshot") == '\0' ? " [no checkpoint]" : "");
	buf_add_text(text, line);
	free(status);
	free(line);
	json_array_foreach(json_object_get(step, "writes"), i, write) {
		line = write_describe(write);
		buf_add_text(text, "\n" WRITE_INDENT);
		buf_add_text(text, line);
		free(line);
	}
}

void
tool_history(const struct mcp_use *use)
{
	uint64_t count = tools_number(use, "count", STEPS_SHOWN);
	struct buf request = client_about(use->sandbox), text = { 0 };
	json_t *steps, *step;
	size_t i;

	if ((steps = tools_ask(use, CTL_HISTORY, &request)) == NULL)
		return;
	json_array_foreach(steps, i, step)
		if (json_array_size(steps) - i <= count)
			add_step(&text, step);
	if (text.len == 0)
		tools_answer(use, 0, "[no steps]");
	else
		tools_answer(use, 0, "%.*s", (int)text.len, text.data);
	buf_free(&text);
	json_decref(steps);
}

/* Returns -1 once the call has been told that the step has no checkpoint. */
static int
add_checkpoint(const struct mcp_use *use, const json_t *steps, const char *name,
    const char **argv, size_t *n)
{
	uint64_t wanted = tools_number(use, name, 0);
	const json_t *step;
	size_t i;

	if (wanted == 0)
		return (0);
	json_array_foreach(steps, i, step)
		if ((uint64_t)record_number(step, "step") == wanted &&
		    *record_text(step, "snapshot") != '\0') {
			argv[(*n)++] = record_text(step, "snapshot");
			return (0);
		}
	tools_answer(use, 1,
	    "%s must be a step that has a checkpoint; see the tool history",
	    name);
	return (-1);
}

void
tool_diff(const struct mcp_use *use)
{
	const char *argv[DIFF_WORDS_MAX + 1] = { "diff" };
	struct buf request;
	struct args diff;
	json_t *steps;
	size_t n = 1;

	if (tools_number(use, "until", 0) != 0 &&
	    tools_number(use, "since", 0) == 0) {
		tools_answer(use, 1, "until needs since");
		return;
	}
	request = client_about(use->sandbox);
	if ((steps = tools_ask(use, CTL_HISTORY, &request)) == NULL)
		return;
	if (record_flag(use->given, "patch"))
		argv[n++] = "--patch";
	if (tools_text(use, "path") != NULL) {
		argv[n++] = "--path";
		argv[n++] = tools_text(use, "path");
	}
	argv[n++] = use->sandbox;
	if (add_checkpoint(use, steps, "since", argv, &n) == 0 &&
	    add_checkpoint(use, steps, "until", argv, &n) == 0) {
		if (args_parse(&diff, commands, (char **)argv) == -1)
			tools_answer(use, 1, "%s", diff.why);
		else
			job_start(use->call, &(struct job_spec){ &diff });
		args_free(&diff);
	}
	json_decref(steps);
}

void
tool_undo(const struct mcp_use *use)
{
	struct buf request = client_about(use->sandbox);
	json_t *result, *step;
	char *writes;

	if (tools_number(use, "step", 0) != 0)
		attr_add_number(&request, A_STEP, tools_number(use, "step", 0));
	if ((result = tools_ask(use, CTL_UNDO, &request)) == NULL)
		return;
	step = json_object_get(result, "undone");
	tools_answer(use, 0, "back before step %" PRId64 ": %s%s",
	    record_number(step, "step"), record_text(step, "command"),
	    writes = writes_describe(result));
	free(writes);
	json_decref(result);
}
