/*
 * The engine's requests, with its own answers: those of spacectl --json.  E2B's
 * routes have no names, no failed sandboxes, and nothing about the host.
 */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "engine.h"
#include "relay.h"
#include "route.h"

#define PAGE_MAX 1000

/* A route's list of fields says which of these it takes, and their types. */
static const struct member {
	const char *name;
	uint32_t key;
	uint32_t none; /* the flag for false or an empty list, or 0 */
	uint64_t unit;
} members[] = {
	{ "template", A_TEMPLATE },
	{ "name", A_NAME },
	{ "labels", A_LABEL },
	{ "groups", A_GROUP, A_NO_GROUPS },
	{ "history", A_HISTORY, A_NO_HISTORY },
	{ "no_writes", A_NO_WRITES },
	{ "ttl", A_TTL, 0, 1000 },
	{ "count", A_COUNT, 0, 1 },
	{ "disk", A_DISK },
	{ "port", A_PORT, 0, 1 },
	{ "revoke", A_CANCEL },
};

/* Returns -1 with the exchange failed. */
static int
add_member(struct exchange *x, struct buf *args, const struct member *m)
{
	json_t *value = json_object_get(x->request, m->name), *item;
	size_t i;

	if (json_string_length(value) > 0)
		attr_add_string(args, m->key, json_string_value(value));
	else if (json_is_true(value))
		attr_add_number(args, m->key, 1);
	else if (m->none != 0 &&
	    (json_is_false(value) ||
		(json_is_array(value) && json_array_size(value) == 0)))
		attr_add_number(args, m->none, 1);
	else if (m->unit != 0)
		route_add_number(x->request, m->name, args, m->key, m->unit);
	json_array_foreach(value, i, item)
		attr_add_string(args, m->key, json_string_value(item));
	return (route_add_pairs(x, args, m->key, value));
}

static void
ask(struct exchange *x)
{
	struct buf args = { 0 };

	for (size_t i = 0; i < nitems(members); i++)
		if (add_member(x, &args, &members[i]) == -1) {
			buf_free(&args);
			return;
		}
	engine_ask(x, x->route->type, &args, engine_pass_answer);
}

static void
show(struct exchange *x)
{
	engine_pass_answer(x, x->sandbox);
}

static int
mentions(json_t *sb, const char *word)
{
	static const char *const keys[] = { "id", "name", "state", "client",
		"template", "node" };
	const char *key;
	json_t *value;
	int found = 0;
	char *label;

	for (size_t i = 0; i < nitems(keys); i++)
		found |= strcasestr(record_text(sb, keys[i]), word) != NULL;
	json_object_foreach(json_object_get(sb, "labels"), key, value) {
		if (found)
			break;
		label = xasprintf("%s=%s", key, json_string_value(value));
		found = strcasestr(label, word) != NULL;
		free(label);
	}
	return (found);
}

static int
is_wanted(const struct exchange *x, json_t *sb)
{
	const char *state = route_text(x->params, "state");
	const char *source = route_text(x->params, "source");
	char words[ROUTE_SEARCH_MAX + 1], *rest = words, *word;

	if ((state != NULL && !record_is(sb, "state", state)) ||
	    (source != NULL && !record_is(sb, "source", source)))
		return (0);
	record_copy(words, sizeof(words), x->params, "search");
	while ((word = strsep(&rest, " ")) != NULL)
		if (*word != '\0' && !mentions(sb, word))
			return (0);
	return (1);
}

static void
on_listed(struct exchange *x, json_t *all)
{
	uint64_t offset = 0, limit = PAGE_MAX, total = 0;
	json_t *page, *sb;

	if (route_param_number(x, "offset", UINT32_MAX, &offset) == -1 ||
	    route_param_number(x, "limit", PAGE_MAX, &limit) == -1)
		return;
	page = json_array();
	for (size_t i = json_array_size(all); i > 0; i--)
		if (is_wanted(x, sb = json_array_get(all, i - 1)) &&
		    total++ >= offset && json_array_size(page) < limit)
			json_array_append(page, sb);
	exchange_reply(x, 200,
	    json_pack(
		"{sI so}", "total", (json_int_t)total, "sandboxes", page));
}

static void
list(struct exchange *x)
{
	struct buf args = { 0 };

	if (route_check_search(x) == -1)
		return;
	if (record_is(x->params, "state", "ended"))
		attr_add_number(&args, A_ALL, 1);
	engine_ask(x, CTL_LIST, &args, on_listed);
}

static void
on_samples(struct exchange *x, json_t *samples)
{
	uint64_t last = UINT32_MAX;

	if (route_param_number(x, "last", UINT32_MAX, &last) == -1)
		return;
	while (json_array_size(samples) > last)
		json_array_remove(samples, 0);
	engine_pass_answer(x, samples);
}

static void
list_samples(struct exchange *x)
{
	engine_ask(x, CTL_SAMPLES, &(struct buf){ 0 }, on_samples);
}

static void
read_build(struct exchange *x)
{
	struct buf args = { 0 };
	uint64_t after = 0;

	if (route_param_number(x, "after", UINT32_MAX, &after) == -1)
		return;
	attr_add_string(&args, A_TEMPLATE, x->subject);
	attr_add_number(&args, A_AFTER, after);
	engine_ask(x, CTL_BUILD_LOG, &args, engine_pass_answer);
}

static void
suggest(struct exchange *x)
{
	struct job_start job = { JOB_SUGGEST };

	snprintf(job.path, sizeof(job.path), "suggested-%.53s",
	    record_text_or(x->sandbox, "name", x->subject));
	relay_open(x, CTL_SUGGEST, &(struct buf){ 0 }, &job, NULL);
}

#define ONE (ROUTE_SANDBOX | ROUTE_EVEN_FAILED)

const struct route native_routes[] = {
	{ "GET", "/spaced/status", ask, .type = CTL_STATUS },
	{ "GET", "/spaced/nodes", ask, .type = CTL_NODES },
	{ "GET", "/spaced/builds", ask, .type = CTL_BUILDS },
	{ "GET", "/spaced/builds/*", read_build, .params = "after:s" },
	{ "GET", "/spaced/sandboxes", list,
	    .params = "search:s state:s source:s offset:s limit:s" },
	{ "POST", "/spaced/sandboxes", ask, .type = CTL_CREATE,
	    .fields = "template:s name:s labels:m groups:l history:b "
		      "no_writes:b ttl:n" },
	{ "GET", "/spaced/sandboxes/*", show, ONE | ROUTE_EVEN_ENDED },
	{ "DELETE", "/spaced/sandboxes/*", ask, ONE, .type = CTL_DESTROY },
	{ "POST", "/spaced/sandboxes/*/pause", ask, ONE, .fields = "disk:b",
	    .type = CTL_PAUSE },
	{ "POST", "/spaced/sandboxes/*/resume", ask, ONE, .type = CTL_RESUME },
	{ "POST", "/spaced/sandboxes/*/restart", ask, ONE,
	    .type = CTL_RESTART },
	{ "POST", "/spaced/sandboxes/*/branch", ask, ONE,
	    .fields = "count:n no_writes:b", .type = CTL_BRANCH },
	{ "POST", "/spaced/sandboxes/*/url", ask, ONE,
	    .fields = "port:n revoke:b", .type = CTL_URL },
	{ "GET", "/spaced/sandboxes/*/samples", list_samples, ONE,
	    .params = "last:s" },
	{ "GET", "/spaced/sandboxes/*/suggest", suggest,
	    ONE | ROUTE_EVEN_ENDED },
	{ 0 },
};
