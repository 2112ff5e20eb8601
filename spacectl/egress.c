/* The commands about egress.  The daemon judges, and is trusted. */

#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "output.h"

static void
print_groups(const json_t *groups)
{
	const json_t *name;
	size_t i;

	json_array_foreach(groups, i, name)
		if (json_is_string(name))
			puts(json_string_value(name));
}

int
command_groups(const struct args *args)
{
	int none = args_has(args, OPT_NONE), some = args->count > 1;
	struct buf request;
	json_t *sandbox;

	if (none && some)
		return (args_misuse(args, "give groups or --none, not both"));
	request = client_about(args->words[0]);
	for (size_t i = 1; i < args->count; i++)
		attr_add_string(&request, A_GROUP, args->words[i]);
	args_encode(args, OPT(NONE), &request);
	sandbox = client_json(none || some ? CTL_GROUPS : CTL_SHOW, &request);
	if (sandbox == NULL)
		return (client_failed());
	if (args_has(args, OPT_JSON))
		output_json(json_object_get(sandbox, "groups"));
	else
		print_groups(json_object_get(sandbox, "groups"));
	json_decref(sandbox);
	return (0);
}

static void
print_verdict(const json_t *verdict)
{
	static const char *const keys[] = { "rule", "reason", "credential",
		"protocol", "hint" };
	struct table t = { 2 };

	puts(field_text(verdict, "verdict"));
	for (size_t i = 0; i < nitems(keys); i++) {
		if (!json_is_string(json_object_get(verdict, keys[i])))
			continue;
		table_add(&t, "%s:", keys[i]);
		table_add(&t, "%s", field_text(verdict, keys[i]));
	}
	table_print(&t);
}

int
command_policy(const struct args *args)
{
	struct buf request = { 0 };
	json_t *verdict;
	int allowed;

	attr_add_string(&request, A_METHOD, args->words[0]);
	attr_add_string(&request, A_URL, args->words[1]);
	args_encode(args, args->command->options, &request);
	if ((verdict = client_json(CTL_POLICY, &request)) == NULL)
		return (client_failed());
	if (args_has(args, OPT_JSON))
		output_json(verdict);
	else
		print_verdict(verdict);
	allowed = record_is(verdict, "verdict", "allow");
	json_decref(verdict);
	return (allowed ? 0 : EXIT_FAILURE);
}
