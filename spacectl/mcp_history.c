/* MCP's tools about steps.  The daemon has masked and escaped their text. */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "mcp.h"
#include "writes.h"

#define STEPS_SHOWN 20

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
	buf_add(text, line, strlen(line));
	free(status);
	free(line);
	json_array_foreach(json_object_get(step, "writes"), i, write) {
		line = write_describe(write);
		buf_add(text, "\n" WRITE_INDENT, strlen("\n" WRITE_INDENT));
		buf_add(text, line, strlen(line));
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
