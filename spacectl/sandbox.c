/*
 * The commands about whole sandboxes.  The daemon's answers are trusted, but a
 * reason may quote a guest and a console is all a guest's.
 */

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client.h"
#include "commands.h"
#include "output.h"
#include "reader.h"
#include "text.h"
#include "util.h"

/* Make a request, and print its answer as JSON or else with print, if any. */
static int
ask(const struct args *args, uint32_t type, struct buf *request,
    void (*print)(const json_t *))
{
	json_t *answer;

	if ((answer = client_json(type, request)) == NULL)
		return (client_failed());
	if (args_has(args, OPT_JSON))
		output_json(answer);
	else if (print != NULL)
		print(answer);
	json_decref(answer);
	return (0);
}

static int
ask_about(const struct args *args, uint32_t type, void (*print)(const json_t *))
{
	struct buf request = client_about(args->words[0]);

	args_encode(args, args->command->options, &request);
	return (ask(args, type, &request, print));
}

static void
print_id(const json_t *sandbox)
{
	printf("%s\n", field_text(sandbox, "id"));
}

static void
print_ids(const json_t *list)
{
	const json_t *sandbox;
	size_t i;

	json_array_foreach(list, i, sandbox)
		print_id(sandbox);
}

/* An array's strings, or an object's KEY=VALUE, with commas between. */
static void
add_joined(struct table *t, json_t *items)
{
	struct buf text = { 0 };
	const char *key;
	json_t *item;
	size_t i;

	json_array_foreach(items, i, item) {
		buf_add(&text, ",", text.len > 0);
		buf_add(
		    &text, json_string_value(item), json_string_length(item));
	}
	json_object_foreach(items, key, item) {
		buf_add(&text, ",", text.len > 0);
		buf_add(&text, key, strlen(key));
		buf_add(&text, "=", 1);
		buf_add(
		    &text, json_string_value(item), json_string_length(item));
	}
	buf_add(&text, "-", text.len == 0);
	table_add(t, "%.*s", (int)text.len, text.data);
	buf_free(&text);
}

static void
add_age(struct table *t, const char *created)
{
	char text[UNITS_SIZE] = "-";
	struct tm tm = { 0 };
	int64_t seconds;

	if (strptime(created, "%Y-%m-%dT%H:%M:%S", &tm) != NULL) {
		seconds = wall_ms() / 1000 - timegm(&tm);
		units_format_duration(
		    text, seconds > 0 ? seconds * 1000 : 1000);
	}
	table_add(t, "%s", text);
}

static void
print_list(const json_t *list)
{
	struct table t = table_with_heading(
	    "ID NAME STATE TEMPLATE AGE LABELS REASON");
	const json_t *s;
	size_t i;

	json_array_foreach(list, i, s) {
		table_add(&t, "%s", field_text(s, "id"));
		table_add(&t, "%s", field_text(s, "name"));
		table_add(&t, "%s", field_text(s, "state"));
		table_add(&t, "%s", field_text(s, "template"));
		add_age(&t, field_text(s, "created"));
		add_joined(&t, json_object_get(s, "labels"));
		table_add(&t, "%s", field_text(s, "reason"));
	}
	table_print(&t);
}

static void
print_sandbox(const json_t *s)
{
	static const char *const keys[] = { "id", "name", "state", "reason",
		"template", "groups", "labels", "node", "client", "created",
		"expires", "ended" };
	char size[UNITS_SIZE], used[UNITS_SIZE];
	struct table t = { 2 };
	json_t *value;

	for (size_t i = 0; i < nitems(keys); i++) {
		table_add(&t, "%s:", keys[i]);
		if (json_is_string(value = json_object_get(s, keys[i])))
			table_add(&t, "%s", json_string_value(value));
		else
			add_joined(&t, value);
	}
	table_add(&t, "cpus:");
	table_add(&t, "%lld", field_number(s, "cpus"));
	table_add(&t, "memory:");
	table_add(&t, "%s", field_size(size, s, "memory"));
	table_add(&t, "disk:");
	table_add(&t, "%s used of %s", field_size(used, s, "disk_used"),
	    field_size(size, s, "disk"));
	table_print(&t);
}

int
command_create(const struct args *args)
{
	struct buf request = { 0 };

	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_CREATE, &request, print_id));
}

int
command_list(const struct args *args)
{
	struct buf request = { 0 };

	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_LIST, &request,
	    args_has(args, OPT_QUIET) ? print_ids : print_list));
}

int
command_show(const struct args *args)
{
	return (ask_about(args, CTL_SHOW, print_sandbox));
}

int
command_set(const struct args *args)
{
	for (int i = 0; i < OPT_COUNT; i++)
		if ((args->command->options >> i & 1) && args_has(args, i))
			return (ask_about(args, CTL_SET, NULL));
	return (args_misuse(args, "nothing to set"));
}

int
command_pause(const struct args *args)
{
	return (ask_about(args, CTL_PAUSE, NULL));
}

int
command_resume(const struct args *args)
{
	return (ask_about(args, CTL_RESUME, NULL));
}

static int
destroy(const char *name, json_t *destroyed)
{
	struct buf request = client_about(name);
	json_t *sandbox;

	if ((sandbox = client_json(CTL_DESTROY, &request)) == NULL)
		return (client_failed());
	return (json_array_append_new(destroyed, sandbox));
}

static int
destroy_labelled(const struct args *args, json_t *destroyed)
{
	struct buf request = { 0 };
	json_t *list, *sandbox;
	int status = 0;
	size_t i;

	args_encode(args, OPT(LABEL), &request);
	if ((list = client_json(CTL_LIST, &request)) == NULL)
		return (client_failed());
	json_array_foreach(list, i, sandbox)
		if (destroy(field_text(sandbox, "id"), destroyed) != 0)
			status = FAILED;
	json_decref(list);
	return (status);
}

int
command_destroy(const struct args *args)
{
	json_t *destroyed;
	int status = 0;

	if (args_has(args, OPT_LABEL) == (args->count > 0))
		return (args_misuse(args, "give either sandboxes or --label"));
	destroyed = json_array();
	if (args_has(args, OPT_LABEL))
		status = destroy_labelled(args, destroyed);
	for (size_t i = 0; i < args->count; i++)
		if (destroy(args->words[i], destroyed) != 0)
			status = FAILED;
	if (args_has(args, OPT_JSON))
		output_json(destroyed);
	else
		print_ids(destroyed);
	json_decref(destroyed);
	return (status);
}

/* The last lines of a console, with the serial line's CR LF made plain. */
static char *
console_text(const char *raw, size_t len, uint64_t lines)
{
	struct buf text = { 0 };
	size_t start = len;
	char *escaped;

	for (; start > 0 && lines > 0; lines--)
		for (start--; start > 0 && raw[start - 1] != '\n'; start--)
			continue;
	for (size_t i = start; i < len; i++) {
		while (raw[i] == '\n' && text.len > 0 &&
		    text.data[text.len - 1] == '\r')
			text.len--;
		buf_add(&text, raw + i, 1);
	}
	if (text.len > 0 && text.data[text.len - 1] != '\n')
		buf_add(&text, "\n", 1);
	escaped = output_escape(text.data, text.len, TEXT_KEEP_LINES);
	buf_free(&text);
	return (escaped);
}

/* With its one answer in hand, this process becomes the reader. */
int
command_console(const struct args *args)
{
	struct buf request = client_about(args->words[0]);
	struct msg reply;
	char *text;

	if (client_call(CTL_CONSOLE, &request, &reply) == -1)
		return (client_failed());
	reader_confine(&(struct reader_task){ 0 });
	text = console_text(reply.data, reply.len,
	    args_has(args, OPT_TAIL) ? args->options[OPT_TAIL].number :
				       UINT64_MAX);
	if (args_has(args, OPT_JSON))
		output_json(json_pack("{ss}", "console", text));
	else
		fputs(text, stdout);
	_exit(output_flush() == -1 ? EXIT_FAILURE : 0);
}
