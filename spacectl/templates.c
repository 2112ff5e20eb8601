/* The commands about templates.  The daemon's answers are trusted. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"

static void
print_reference(const json_t *t)
{
	if (record_is(t, "source", "config"))
		printf("%s\n", field_text(t, "name"));
	else
		printf("%s:%s\n", field_text(t, "name"), field_text(t, "id"));
}

static void
print_references(const json_t *list)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (json_is_array(item))
			print_references(item);
		else
			print_reference(item);
}

static void
add_tags(struct table *table, const json_t *tags)
{
	struct buf text = { 0 };
	const json_t *tag;
	size_t i;

	json_array_foreach(tags, i, tag) {
		buf_add(&text, ",", i > 0);
		buf_add(&text, json_string_value(tag), json_string_length(tag));
	}
	buf_add(&text, "-", text.len == 0);
	table_add(table, "%.*s", (int)text.len, text.data);
	buf_free(&text);
}

static void
print_list(const json_t *list)
{
	struct table table = table_with_heading(
	    "NAME TAGS BUILD CLIENT STATE SIZE AGE");
	char size[UNITS_SIZE];
	const json_t *t;
	size_t i;

	json_array_foreach(list, i, t) {
		table_add(&table, "%s", field_text(t, "name"));
		add_tags(&table,
		    record_is(t, "state", "ready") ?
			json_object_get(t, "tags") :
			NULL);
		table_add(&table, "%s", field_text(t, "id"));
		table_add(&table, "%s", field_text(t, "client"));
		table_add(&table, "%s", field_text(t, "state"));
		table_add(&table, "%s",
		    record_number(t, "size") > 0 ? field_size(size, t, "size") :
						   "-");
		if (record_is(t, "source", "config"))
			table_add(&table, "-");
		else
			table_add_age(&table, field_text(t, "created"));
	}
	table_print(&table);
}

static void
add_all(json_t *to, json_t *from, const char *source)
{
	json_t *t;
	size_t i;

	json_array_foreach(from, i, t) {
		json_object_set_new(t, "source", json_string(source));
		json_array_append(to, t);
	}
}

static int
list(const struct args *args)
{
	struct buf request = { 0 };
	json_t *status, *builds, *all;

	if ((status = client_json(CTL_STATUS, NULL)) == NULL)
		return (client_failed());
	args_encode(args, OPT(NODE), &request);
	if ((builds = client_json(CTL_BUILDS, &request)) == NULL) {
		json_decref(status);
		return (client_failed());
	}
	add_all(
	    all = json_array(), json_object_get(status, "templates"), "config");
	add_all(all, builds, "build");
	if (args_has(args, OPT_JSON))
		output_json(all);
	else
		(args_has(args, OPT_QUIET) ? print_references : print_list)(
		    all);
	json_decref(all);
	json_decref(builds);
	json_decref(status);
	return (0);
}

/* Docker's users repeat the template's name before a new tag. */
static const char *
bare_tag(const char *template, const char *word)
{
	size_t len = strcspn(template, ":");

	return (strncmp(word, template, len) == 0 && word[len] == ':' ?
		word + len + 1 :
		word);
}

static int
tag(const struct args *args)
{
	struct buf request = { 0 };

	if (args->count < 3)
		return (args_misuse(
		    args, "templates tag takes a template, and its new tags"));
	attr_add_string(&request, A_TEMPLATE, args->words[1]);
	for (size_t i = 2; i < args->count; i++)
		attr_add_string(&request, A_BUILD_TAG,
		    bare_tag(args->words[1], args->words[i]));
	args_encode(args, OPT(NODE), &request);
	return (ask(args, CTL_TEMPLATE_TAG, &request, print_reference));
}

static void
print_freed(const json_t *answer)
{
	char size[UNITS_SIZE];

	printf("%s\n", field_size(size, answer, "freed"));
}

static int
prune(const struct args *args)
{
	struct buf request = { 0 };

	args_encode(args, OPT(NODE), &request);
	return (ask(args, CTL_BUILD_PRUNE, &request, print_freed));
}

int
command_templates(const struct args *args)
{
	const char *verb = args->count > 0 ? args->words[0] : "list";

	if (args->count <= 1 &&
	    (strcmp(verb, "list") == 0 || strcmp(verb, "ls") == 0))
		return (list(args));
	if (args->count == 1 && strcmp(verb, "prune") == 0)
		return (prune(args));
	if (strcmp(verb, "tag") == 0)
		return (tag(args));
	if (args->count > 1 && strcmp(verb, "rm") == 0)
		return (ask_each_then(args, CTL_TEMPLATE_REMOVE, A_TEMPLATE,
		    (const char *const *)args->words + 1, OPT(NODE),
		    print_references));
	return (args_misuse(args,
	    "templates stands alone, or is followed by rm NAME, tag or prune"));
}
