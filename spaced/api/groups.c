/*
 * Egress.  A request picks among groups, and the engine checks those against
 * what its client is granted.  E2B's own rules only take away from those.
 */

#include <string.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "policy/narrowing.h"
#include "proto/ctl.h"
#include "groups.h"
#include "headers.h"
#include "keys.h"
#include "route.h"
#include "sandboxes.h"

#define GROUP_PREFIX "group:"
#define RULES	     "allowOut:l denyOut:l rules:o"

/* The group that an item of allowOut names, or NULL. */
static const char *
group_of(const json_t *item)
{
	return (text_after(json_string_value(item), GROUP_PREFIX));
}

static int
denies_everywhere(const struct exchange *x, json_t *network)
{
	return (
	    record_list_has(json_object_get(network, "denyOut"), EVERYWHERE) ||
	    json_is_false(
		json_object_get(x->request, "allow_internet_access")));
}

/* Returns how many there are, or -1 with the exchange failed. */
static int
add_exceptions(struct exchange *x, struct buf *args, json_t *network)
{
	int closed = denies_everywhere(x, network), count = 0;
	const char *rule;
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(network, "allowOut"), i, item) {
		if (group_of(item) != NULL)
			continue;
		if (!narrowing_is_exception(rule = json_string_value(item)))
			exchange_fail(x, 400,
			    "allowOut: %.100s is not a name, *.NAME, an "
			    "address "
			    "or a network such as 192.0.2.0/24; leave out any "
			    "scheme, port or path",
			    rule);
		else if (!closed && !narrowing_is_network(rule))
			exchange_fail(x, 400,
			    "allowOut: %.100s would restrict nothing; add "
			    "%s to denyOut",
			    rule, EVERYWHERE);
		if (x->answered)
			return (-1);
		attr_add_string(args, A_ALLOW_OUT, rule);
		count++;
	}
	return (count);
}

/* With no exception, to deny everywhere is to have no groups but those named.
 */
static int
add_denials(
    struct exchange *x, struct buf *args, json_t *network, int has_exceptions)
{
	const char *rule;
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(network, "denyOut"), i, item) {
		if (!narrowing_is_network(rule = json_string_value(item))) {
			exchange_fail(x, 400,
			    "denyOut: %.100s is not an address or a network "
			    "such as 192.0.2.0/24; to keep to certain names, "
			    "deny %s and list them in allowOut",
			    rule, EVERYWHERE);
			return (-1);
		}
		if (strcmp(rule, EVERYWHERE) != 0)
			attr_add_string(args, A_DENY_OUT, rule);
	}
	if (has_exceptions && denies_everywhere(x, network))
		attr_add_string(args, A_DENY_OUT, EVERYWHERE);
	return (0);
}

static void
add_groups(struct exchange *x, struct buf *args, json_t *network, int closed)
{
	json_t *named = json_object_get(x->request, "groups"), *item;
	struct attrs grants = keys_grants(x->client);
	size_t before = args->len, i;

	json_array_foreach(named, i, item)
		attr_add_string(args, A_GROUP, json_string_value(item));
	json_array_foreach(json_object_get(network, "allowOut"), i, item)
		if (group_of(item) != NULL)
			attr_add_string(args, A_GROUP, group_of(item));
	if (args->len == before && !closed && !json_is_array(named))
		ATTR_FOREACH(a, &grants, A_GROUP)
			attr_add_string(args, A_GROUP, a.value);
	if (args->len == before)
		attr_add_number(args, A_NO_GROUPS, 1);
}

int
groups_add(struct exchange *x, struct buf *args, json_t *network)
{
	int exceptions;

	if ((network != x->request &&
		route_check(x, network, RULES " allowPublicTraffic:b") == -1) ||
	    (exceptions = add_exceptions(x, args, network)) == -1 ||
	    add_denials(x, args, network, exceptions > 0) == -1 ||
	    headers_add(x, args, json_object_get(network, "rules")) == -1)
		return (-1);
	add_groups(
	    x, args, network, exceptions == 0 && denies_everywhere(x, network));
	return (0);
}

json_t *
groups_network_json(json_t *sandbox)
{
	json_t *own = json_object_get(sandbox, "network");

	return (json_pack("{sb sO* sO* so*}", "allowPublicTraffic",
	    record_flag(sandbox, "public"), "allowOut",
	    json_object_get(own, "allow_out"), "denyOut",
	    json_object_get(own, "deny_out"), "rules",
	    headers_json(json_object_get(own, "headers"))));
}

static void
reply_groups(struct exchange *x, json_t *sandbox)
{
	exchange_reply(x, 200,
	    json_pack("{sO}", "groups", json_object_get(sandbox, "groups")));
}

static void
show(struct exchange *x)
{
	reply_groups(x, x->sandbox);
}

static void
replace(struct exchange *x, int narrows, answer_fn *fn)
{
	struct buf args = { 0 };

	if (narrows)
		attr_add_number(&args, A_NARROW, 1);
	if (groups_add(x, &args, x->request) == 0)
		engine_ask(x, CTL_GROUPS, &args, fn);
	buf_free(&args);
}

static void
put_groups(struct exchange *x)
{
	if (!json_is_array(json_object_get(x->request, "groups")))
		exchange_fail(x, 400, "groups is missing");
	else
		replace(x, 0, reply_groups);
}

static void
put_network(struct exchange *x)
{
	if (json_is_boolean(json_object_get(x->request, "allowPublicTraffic")))
		exchange_fail(
		    x, 501, "allowPublicTraffic can be given only at create");
	else
		replace(x, 1, sandbox_reply_nothing);
}

const struct route group_routes[] = {
	{ "GET", "/sandboxes/*/groups", show, ROUTE_SANDBOX, DIALECT_REST },
	{ "PUT", "/sandboxes/*/groups", put_groups, ROUTE_SANDBOX, DIALECT_REST,
	    "groups:l" },
	{ "PUT", "/sandboxes/*/network", put_network, ROUTE_SANDBOX,
	    DIALECT_REST, RULES " allow_internet_access:b" },
	{ 0 },
};
