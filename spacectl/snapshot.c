/* The commands about snapshots.  The daemon's answers are trusted. */

#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "ask.h"
#include "client.h"
#include "commands.h"
#include "output.h"

#define HEADING	      "ID NAME KIND SANDBOX PARENT AGE SIZE"
#define COLUMNS_ALONE 7	 /* with no store */
#define INDENT_MAX    12 /* levels; below that, only PARENT shows the descent */

/* A snapshot's place in the tree, beside it in an array of the same order. */
struct node {
	const json_t *snapshot;
	struct node *parent, *child, *sibling;
};

static void
add_row(struct table *t, const json_t *s, int depth)
{
	int indent = depth < INDENT_MAX ? depth : INDENT_MAX;
	char size[UNITS_SIZE];

	table_add(
	    t, "%*s%s", 2 * indent, depth > 0 ? "`-" : "", field_text(s, "id"));
	table_add(t, "%s", field_text(s, "name"));
	table_add(t, "%s%s", field_text(s, "kind"),
	    record_flag(s, "standby") ? "*" : "");
	table_add(t, "%s", field_text(s, "sandbox"));
	table_add(t, "%s", field_text(s, "parent"));
	table_add_age(t, field_text(s, "created"));
	table_add(t, "%s", field_size(size, s, "size"));
	if (t->columns > COLUMNS_ALONE)
		table_add(t, "%s", field_stored(s));
}

/* The last of the nodes is the root.  A parent is older than its children. */
static struct node *
make_tree(const json_t *list)
{
	size_t n = json_array_size(list);
	struct node *nodes = xcalloc(n + 1, sizeof(*nodes)), *node;
	json_t *places = json_object(), *place;

	for (size_t i = 0; i < n; i++) {
		node = &nodes[i];
		node->snapshot = json_array_get(list, i);
		place = json_object_get(
		    places, field_text(node->snapshot, "parent"));
		node->parent =
		    &nodes[place != NULL ? (size_t)json_integer_value(place) :
					   n];
		json_object_set_new(
		    places, field_text(node->snapshot, "id"), json_integer(i));
	}
	while (n-- > 0) {
		nodes[n].sibling = nodes[n].parent->child;
		nodes[n].parent->child = &nodes[n];
	}
	json_decref(places);
	return (nodes);
}

static void
print_tree(const json_t *list)
{
	struct table t = table_with_heading(
	    json_object_get(json_array_get(list, 0), "stored") != NULL ?
		HEADING " STORED" :
		HEADING);
	struct node *nodes = make_tree(list);
	const struct node *node = nodes[json_array_size(list)].child;
	int depth = 0;

	while (node != NULL) {
		add_row(&t, node->snapshot, depth);
		if (node->child != NULL) {
			node = node->child;
			depth++;
			continue;
		}
		for (; node->sibling == NULL && depth > 0; depth--)
			node = node->parent;
		node = node->sibling;
	}
	table_print(&t);
	free(nodes);
}

int
command_snapshot(const struct args *args)
{
	return (ask_about(args, CTL_SNAPSHOT, output_id));
}

int
command_snapshots(const struct args *args)
{
	struct buf request = { 0 };

	if (args->count > 0)
		request = client_about(args->words[0]);
	return (ask(args, CTL_SNAPSHOTS, &request,
	    args_has(args, OPT_QUIET) ? output_ids : print_tree));
}

int
command_forget(const struct args *args)
{
	return (ask_each(
	    args, CTL_FORGET, A_SNAPSHOT, (const char *const *)args->words));
}

int
command_rollback(const struct args *args)
{
	struct buf request = client_about(args->words[0]);

	if (args->count > 1)
		attr_add_string(&request, A_SNAPSHOT, args->words[1]);
	args_encode(args, args->command->options, &request);
	return (ask(args, CTL_ROLLBACK, &request, NULL));
}

int
command_branch(const struct args *args)
{
	return (ask_about(args, CTL_BRANCH, output_ids));
}
