/* Requests about a sandbox's steps and branches, which E2B does not have. */

#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "route.h"
#include "sandboxes.h"

static void
on_steps(struct exchange *x, json_t *steps)
{
	exchange_reply(x, 200, json_incref(steps));
}

static void
list_steps(struct exchange *x)
{
	engine_ask(x, CTL_HISTORY, &(struct buf){ 0 }, on_steps);
}

static void
add_cold(const struct exchange *x, struct buf *args)
{
	if (json_is_false(json_object_get(x->request, "memory")))
		attr_add_number(args, A_COLD, 1);
}

static void
on_undone(struct exchange *x, json_t *sb)
{
	json_t *value = sandbox_json(x, sb);

	json_object_set(value, "undone", json_object_get(sb, "undone"));
	exchange_reply(x, 200, value);
}

static void
undo(struct exchange *x)
{
	struct buf args = { 0 };

	if (json_is_integer(json_object_get(x->request, "step")))
		attr_add_number(
		    &args, A_STEP, record_number(x->request, "step"));
	add_cold(x, &args);
	engine_ask(x, CTL_UNDO, &args, on_undone);
}

static void
promote(struct exchange *x)
{
	struct buf args = { 0 };

	add_cold(x, &args);
	engine_ask(x, CTL_PROMOTE, &args, sandbox_reply);
}

static void
on_listed(struct exchange *x, json_t *all)
{
	json_t *branches = json_array(), *sb;
	size_t i;

	json_array_foreach(all, i, sb)
		if (record_is(sb, "source", x->subject) && !sandbox_is_lost(sb))
			json_array_append_new(branches, sandbox_json(x, sb));
	exchange_reply(x, 200, branches);
}

/* The engine is asked for a list, which is about no one sandbox. */
static void
list_branches(struct exchange *x)
{
	free(x->subject);
	x->subject = xstrdup(route_text(x->sandbox, "id"));
	json_decref(x->sandbox);
	x->sandbox = NULL;
	engine_ask(x, CTL_LIST, &(struct buf){ 0 }, on_listed);
}

#define OF_SANDBOX ROUTE_SANDBOX | ROUTE_EVEN_FAILED, DIALECT_REST

const struct route history_routes[] = {
	{ "GET", "/sandboxes/*/history", list_steps, OF_SANDBOX },
	{ "POST", "/sandboxes/*/undo", undo, OF_SANDBOX, "step:n memory:b" },
	{ "GET", "/sandboxes/*/branches", list_branches, OF_SANDBOX },
	{ "POST", "/sandboxes/*/promote", promote, OF_SANDBOX, "memory:b" },
	{ 0 },
};
