/*
 * The commands about whole sandboxes.  The daemon's answers are trusted, but a
 * reason may quote a guest and a console is all a guest's.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"
#include "reader.h"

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
		buf_add_text(&text, key);
		buf_add(&text, "=", 1);
		buf_add(
		    &text, json_string_value(item), json_string_length(item));
	}
	buf_add(&text, "-", text.len == 0);
	table_add(t, "%.*s", (int)text.len, text.data);
	buf_free(&text);
}

static int
spans_nodes(const json_t *list)
{
	const char *first = field_text(json_array_get(list, 0), "node");
	const json_t *s;
	size_t i;

	json_array_foreach(list, i, s) {
		if (strcmp(field_text(s, "node"), first) != 0)
			return (1);
	}
	return (0);
}

static void
print_list(const json_t *list)
{
	int nodes = spans_nodes(list);
	struct table t = table_with_heading(nodes ?
		"ID NAME STATE NODE TEMPLATE AGE LABELS REASON" :
		"ID NAME STATE TEMPLATE AGE LABELS REASON");
	const json_t *s;
	size_t i;

	json_array_foreach(list, i, s) {
		table_add(&t, "%s", field_text(s, "id"));
		table_add(&t, "%s", field_text(s, "name"));
		table_add(&t, "%s", field_text(s, "state"));
		if (nodes)
			table_add(&t, "%s", field_text(s, "node"));
		table_add(&t, "%s", field_text(s, "template"));
		table_add_age(&t, field_text(s, "created"));
		add_joined(&t, json_object_get(s, "labels"));
		table_add(&t, "%s", field_text(s, "reason"));
	}
	table_print(&t);
}

/* What follows one of a sandbox's sizes, if a restart will change it. */
static const char *
pending(const json_t *sandbox, const char *key)
{
	static char text[UNITS_SIZE + 32];
	uint64_t n = record_number(json_object_get(sandbox, "resize"), key);
	char size[UNITS_SIZE];

	if (strcmp(key, "cpus") == 0)
		snprintf(size, sizeof(size), "%" PRIu64, n);
	else
		units_format_size(size, n);
	snprintf(text, sizeof(text), " (%s after a restart)", size);
	return (n != 0 ? text : "");
}

static void
add_volumes(struct table *t, const json_t *list)
{
	const json_t *v;
	size_t i;

	json_array_foreach(list, i, v) {
		table_add(t, "volume:");
		table_add(t, "%s:%s%s%s", field_text(v, "name"),
		    field_text(v, "path"),
		    record_flag(v, "read_only") ? ":ro" : "",
		    record_flag(v, "copy") ? " (a private copy)" : "");
	}
}

static void
add_network(struct table *t, json_t *network)
{
	const char *key;
	json_t *value;

	json_object_foreach(network, key, value) {
		table_add(t, "%s:", key);
		if (json_is_true(value))
			table_add(t, "yes");
		else
			add_joined(t, value);
	}
}

static void
print_sandbox(const json_t *s)
{
	static const char *const keys[] = { "id", "name", "state", "reason",
		"template", "image", "user", "groups", "labels", "node",
		"client", "created", "expires", "ended", "snapshot", "source" };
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
	if (json_is_string(json_object_get(s, "withheld"))) {
		table_add(&t, "withheld:");
		table_add(&t, "%s", field_text(s, "withheld"));
	}
	if (json_is_string(json_object_get(s, "ca"))) {
		table_add(&t, "ca:");
		table_add(&t, "%s", field_text(s, "ca"));
	}
	add_network(&t, json_object_get(s, "network"));
	table_add(&t, "history:");
	table_add(&t, record_flag(s, "history") ? "on" : "off");
	table_add(&t, "idle:");
	table_add(&t, "%s",
	    record_number(s, "idle") == 0 ?
		"-" :
		units_format_duration(size, record_number(s, "idle")));
	table_add(&t, "cpus:");
	table_add(
	    &t, "%" PRId64 "%s", record_number(s, "cpus"), pending(s, "cpus"));
	table_add(&t, "memory:");
	table_add(
	    &t, "%s%s", field_size(size, s, "memory"), pending(s, "memory"));
	table_add(&t, "disk:");
	table_add(&t, "%s used of %s%s", field_size(used, s, "disk_used"),
	    field_size(size, s, "disk"), pending(s, "disk"));
	add_volumes(&t, json_object_get(s, "volumes"));
	if (json_object_get(s, "stored") != NULL) {
		table_add(&t, "stored:");
		table_add(&t, "%s", field_stored(s));
	}
	table_print(&t);
}

int
command_create(const struct args *args)
{
	struct buf request = { 0 };

	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_CREATE, &request, output_id));
}

int
command_list(const struct args *args)
{
	struct buf request = { 0 };

	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_LIST, &request,
	    args_has(args, OPT_QUIET) ? output_ids : print_list));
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

int
command_restart(const struct args *args)
{
	return (ask_about(args, CTL_RESTART, NULL));
}

static int
destroy_labelled(const struct args *args)
{
	struct buf request = { 0 };
	json_t *list, *sandbox;
	const char **ids;
	int status;
	size_t i;

	args_encode(args, OPT(LABEL), &request);
	if ((list = client_json(CTL_LIST, &request)) == NULL)
		return (client_failed());
	ids = xcalloc(json_array_size(list) + 1, sizeof(*ids));
	json_array_foreach(list, i, sandbox)
		ids[i] = field_text(sandbox, "id");
	status = ask_each(args, CTL_DESTROY, A_SANDBOX, ids);
	free(ids);
	json_decref(list);
	return (status);
}

int
command_destroy(const struct args *args)
{
	if (args_has(args, OPT_LABEL) == (args->count > 0))
		return (args_misuse(args, "give either sandboxes or --label"));
	if (args_has(args, OPT_LABEL))
		return (destroy_labelled(args));
	return (ask_each(
	    args, CTL_DESTROY, A_SANDBOX, (const char *const *)args->words));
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
