/* Requests about a sandbox's steps and branches, which E2B does not have. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "relay.h"
#include "route.h"
#include "sandboxes.h"

static void
list_steps(struct exchange *x)
{
	engine_ask(x, CTL_HISTORY, &(struct buf){ 0 }, engine_pass_answer);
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
	route_add_cold(x, &args);
	engine_ask(x, CTL_UNDO, &args, on_undone);
}

static void
promote(struct exchange *x)
{
	struct buf args = { 0 };

	route_add_cold(x, &args);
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

static void
add_param(
    const struct exchange *x, const char *name, struct buf *args, uint32_t key)
{
	if (route_text(x->params, name) != NULL)
		attr_add_string(args, key, route_text(x->params, name));
}

static void
compare(struct exchange *x, enum job_kind kind)
{
	struct buf args = { 0 };

	if (route_add_force(x, &args) == -1)
		return;
	add_param(x, "from", &args, A_SNAPSHOT);
	add_param(x, "to", &args, A_LATER);
	add_param(x, "path", &args, A_PATH);
	if (kind == JOB_PATCH)
		attr_add_number(&args, A_PATCH, 1);
	relay_open(x, CTL_DIFF, &args, &(struct job_start){ kind }, NULL);
}

static void
list_differences(struct exchange *x)
{
	compare(x, JOB_DIFFERENCES);
}

static void
get_patch(struct exchange *x)
{
	compare(x, JOB_PATCH);
}

static void
read_file_at(struct exchange *x)
{
	struct buf args = { 0 };

	if (route_text(x->params, "at") == NULL ||
	    route_text(x->params, "path") == NULL) {
		exchange_fail(x, 400, "give a snapshot as at, and a path");
		return;
	}
	if (route_add_force(x, &args) == -1)
		return;
	add_param(x, "at", &args, A_SNAPSHOT);
	add_param(x, "path", &args, A_PATH);
	attr_add_string(&args, A_METHOD, "read");
	relay_open(
	    x, CTL_GET_AT, &args, &(struct job_start){ JOB_DOWNLOAD }, NULL);
}

#define ANY_SANDBOX (ROUTE_SANDBOX | ROUTE_EVEN_FAILED)
#define OF_SANDBOX  ANY_SANDBOX, DIALECT_REST
#define COMPARING   "from:s to:s path:s force:s"

const struct route history_routes[] = {
	{ "GET", "/sandboxes/*/history", list_steps, OF_SANDBOX },
	{ "GET", "/sandboxes/*/diff", list_differences, OF_SANDBOX, NULL,
	    COMPARING },
	{ "GET", "/sandboxes/*/patch", get_patch, ANY_SANDBOX, DIALECT_BYTES,
	    NULL, COMPARING },
	{ "GET", "/sandboxes/*/file", read_file_at, ANY_SANDBOX, DIALECT_BYTES,
	    NULL, "at:s path:s force:s" },
	{ "POST", "/sandboxes/*/undo", undo, OF_SANDBOX, "step:n memory:b" },
	{ "GET", "/sandboxes/*/branches", list_branches, OF_SANDBOX },
	{ "POST", "/sandboxes/*/promote", promote, OF_SANDBOX, "memory:b" },
	{ 0 },
};
