/* Requests about snapshots, forks and rollbacks. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "page.h"
#include "route.h"
#include "sandboxes.h"
#include "templates.h"

/* E2B's snapshots outlive their sandbox, as only named ones do here. */
#define MADE_UP "e2b-"

static json_t *
snapshot_json(const struct exchange *x UNUSED, json_t *snapshot)
{
	return (json_pack("{ss s[s*]}", "snapshotID",
	    route_text(snapshot, "id"), "names", route_text(snapshot, "name")));
}

static void
on_taken(struct exchange *x, json_t *snapshot)
{
	exchange_reply(x, 201, snapshot_json(x, snapshot));
}

static void
take(struct exchange *x)
{
	const char *name = route_text(x->request, "name");
	struct buf args = { 0 };
	char *made_up;

	route_add_cold(x, &args);
	made_up = xasprintf(MADE_UP "%08x%08x", arc4random(), arc4random());
	attr_add_string(&args, A_NAME, name != NULL ? name : made_up);
	free(made_up);
	engine_ask(x, CTL_SNAPSHOT, &args, on_taken);
}

static void
checkpoint(struct exchange *x)
{
	engine_ask(x, CTL_SNAPSHOT, &(struct buf){ 0 }, on_taken);
}

static int
passes(const json_t *snapshot, const char *key, const char *wanted)
{
	const char *value = route_text(snapshot, key);

	return (
	    wanted == NULL || (value != NULL && strcmp(value, wanted) == 0));
}

static void
on_listed(struct exchange *x, json_t *all)
{
	json_t *wanted = json_array(), *snapshot;
	size_t i;

	json_array_foreach(all, i, snapshot)
		if (route_text(snapshot, "name") != NULL &&
		    passes(snapshot, "name", route_text(x->params, "name")) &&
		    passes(snapshot, "sandbox",
			route_text(x->params, "sandboxID")))
			json_array_append(wanted, snapshot);
	page_reply(x, wanted, snapshot_json);
}

static void
list(struct exchange *x)
{
	engine_ask(x, CTL_SNAPSHOTS, &(struct buf){ 0 }, on_listed);
}

/* The engine would take a prefix, which no program means. */
static void
on_candidates(struct exchange *x, json_t *all)
{
	struct buf args = { 0 };
	json_t *snapshot;
	size_t i;

	json_array_foreach(all, i, snapshot) {
		if (passes(snapshot, "id", x->subject) ||
		    passes(snapshot, "name", x->subject)) {
			attr_add_string(
			    &args, A_SNAPSHOT, route_text(snapshot, "id"));
			engine_ask(x, CTL_FORGET, &args, sandbox_reply_nothing);
			return;
		}
	}
	exchange_fail(
	    x, 404, "no such snapshot or template: %.64s", x->subject);
}

void
snapshot_forget(struct exchange *x)
{
	engine_ask(x, CTL_SNAPSHOTS, &(struct buf){ 0 }, on_candidates);
}

static void
on_branched(struct exchange *x, json_t *branches)
{
	json_t *results = json_array(), *sb;
	size_t i;

	json_array_foreach(branches, i, sb)
		json_array_append_new(
		    results, json_pack("{so}", "sandbox", sandbox_json(x, sb)));
	exchange_reply(x, 201, results);
}

static void
branch(struct exchange *x)
{
	struct buf args = { 0 };

	attr_add_number(
	    &args, A_COUNT, record_number_or(x->request, "count", 1));
	if (record_flag(x->request, "noWrites"))
		attr_add_number(&args, A_NO_WRITES, 1);
	sandbox_add_ttl(x, &args, DEFAULT_TIMEOUT);
	engine_ask(x, CTL_BRANCH, &args, on_branched);
}

static void
roll_back(struct exchange *x)
{
	const char *snapshot = route_text(x->request, "snapshotID");
	struct buf args = { 0 };

	if (snapshot != NULL)
		attr_add_string(&args, A_SNAPSHOT, snapshot);
	route_add_cold(x, &args);
	engine_ask(x, CTL_ROLLBACK, &args, sandbox_reply);
}

#define OF_SANDBOX ROUTE_SANDBOX, DIALECT_REST

const struct route snapshot_routes[] = {
	{ "POST", "/sandboxes/*/snapshots", take, OF_SANDBOX,
	    "name:s memory:b" },
	{ "POST", "/sandboxes/*/checkpoints", checkpoint, OF_SANDBOX },
	{ "POST", "/sandboxes/*/fork", branch, OF_SANDBOX,
	    "timeout:n count:n noWrites:b" },
	{ "POST", "/sandboxes/*/rollback", roll_back,
	    ROUTE_EVEN_FAILED | OF_SANDBOX, "snapshotID:s memory:b" },
	{ "GET", "/snapshots", list, 0, DIALECT_REST, NULL,
	    "sandboxID:s name:s " PAGE_PARAMS },
	{ 0 },
};
