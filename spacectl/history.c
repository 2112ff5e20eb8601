/* The commands about a sandbox's history.  The daemon's answers are trusted. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/record.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"
#include "writes.h"

static void
add_writes(struct table *t, const json_t *step)
{
	const json_t *write;
	char *line;
	size_t i;

	json_array_foreach(json_object_get(step, "writes"), i, write) {
		for (size_t column = 1; column < t->columns; column++)
			table_add(t, "%s", "");
		table_add(t, WRITE_INDENT "%s", line = write_describe(write));
		free(line);
	}
}

static void
print_steps(const json_t *list)
{
	struct table t = table_with_heading("STEP AGE SNAPSHOT STATUS COMMAND");
	const json_t *step;
	size_t i;

	json_array_foreach(list, i, step) {
		table_add(&t, "%" PRId64, record_number(step, "step"));
		table_add_age(&t, field_text(step, "time"));
		table_add(&t, "%s", record_text_or(step, "snapshot", "none"));
		if (json_is_integer(json_object_get(step, "status")))
			table_add(
			    &t, "%" PRId64, record_number(step, "status"));
		else
			table_add(&t, "-");
		table_add(&t, "%s", field_text(step, "command"));
		add_writes(&t, step);
	}
	table_print(&t);
}

int
command_history(const struct args *args)
{
	return (ask_about(args, CTL_HISTORY, print_steps));
}

static void
print_undone(const json_t *answer)
{
	const json_t *step = json_object_get(answer, "undone");
	struct table t = { 1 };

	table_add(&t, "back before step %" PRId64 ": %s",
	    record_number(step, "step"), field_text(step, "command"));
	table_print(&t);
}

int
command_undo(const struct args *args)
{
	struct buf request;
	uint64_t step = 0;

	if (args->count > 1 &&
	    units_parse_number(args->words[1], 1, INT32_MAX, &step) == -1)
		return (args_misuse(args,
		    "STEP must be a number from \"spacectl history SANDBOX\""));
	request = client_about(args->words[0]);
	if (step != 0)
		attr_add_number(&request, A_STEP, step);
	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_UNDO, &request, print_undone));
}

int
command_promote(const struct args *args)
{
	return (ask_about(args, CTL_PROMOTE, output_id));
}
