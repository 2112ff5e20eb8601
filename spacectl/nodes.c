/* The commands about a cluster's nodes. */

#include <inttypes.h>

#include "base/record.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"

static void
print_nodes(const json_t *list)
{
	struct table t = table_with_heading(
	    "NODE STATE ADDRESS SANDBOXES MEMORY STANDBYS REASON");
	const json_t *node, *used, *limits, *template;
	char a[UNITS_SIZE], b[UNITS_SIZE];
	const char *name;
	long long standbys;
	size_t i;

	json_array_foreach(list, i, node) {
		used = json_object_get(node, "used");
		limits = json_object_get(node, "limits");
		standbys = 0;
		json_object_foreach(
		    json_object_get(node, "templates"), name, template)
			standbys += record_number(template, "standbys");
		table_add(&t, "%s", field_text(node, "name"));
		table_add(&t, "%s", field_text(node, "state"));
		table_add(&t, "%s", field_text(node, "address"));
		table_add(&t, "%" PRId64 " of %" PRId64,
		    record_number(used, "sandboxes"),
		    record_number(limits, "sandboxes"));
		table_add(&t, "%s of %s", field_size(a, used, "memory"),
		    field_size(b, limits, "memory"));
		table_add(&t, "%lld", standbys);
		table_add(&t, "%s", field_text(node, "reason"));
	}
	table_print(&t);
}

int
command_nodes(const struct args *args)
{
	return (ask(args, CTL_NODES, NULL, print_nodes));
}

static void
print_moved(const json_t *answer)
{
	struct table t = { 2 };
	const json_t *moved;
	size_t i;

	json_array_foreach(json_object_get(answer, "moved"), i, moved) {
		table_add(&t, "%s", field_text(moved, "id"));
		table_add(&t, "%s", field_text(moved, "node"));
	}
	table_print(&t);
}

int
command_drain(const struct args *args)
{
	struct buf request = { 0 };

	attr_add_string(&request, A_NODE, args->words[0]);
	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_DRAIN, &request, print_moved));
}
