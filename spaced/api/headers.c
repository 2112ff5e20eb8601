/* The values here are a client's secrets, so no message quotes one. */

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "policy/narrowing.h"
#include "headers.h"
#include "route.h"

#define HOSTS_MAX    10
#define PER_HOST_MAX 20
#define HIDDEN	     "***"

static int
is_repeated(json_t *headers, const char *name)
{
	const char *other;
	json_t *value;

	json_object_foreach(headers, other, value)
		if (other != name && strcasecmp(other, name) == 0)
			return (1);
	return (0);
}

static void
add_header(struct exchange *x, struct buf *args, const struct host *host,
    const char *name, const char *value)
{
	char *header = xasprintf("%s %s", host->name, name);

	if (!narrowing_is_header_name(name))
		exchange_fail(x, 400,
		    "rules: %.64s cannot be set: it is no header's name, or "
		    "the "
		    "gateway judges or filters by it",
		    name);
	else if (!narrowing_is_value(value))
		exchange_fail(x, 400,
		    "rules: the value of %s must be one line of up to %d "
		    "bytes, "
		    "with no blank at either end",
		    name, HEADER_VALUE_MAX);
	else if (strstr(value, "${e2b.") != NULL)
		exchange_fail(x, 501,
		    "rules: %s: ${e2b.secrets.NAME} and "
		    "${e2b.identity.tokens.NAME} are not supported by spaced; "
		    "give the value itself, which is kept sealed",
		    name);
	else if (strcmp(value, HIDDEN) == 0)
		exchange_fail(x, 400,
		    "rules: %s: " HIDDEN " is how a value is hidden; give the "
		    "value itself again",
		    name);
	attr_add_string(args, A_HEADER, header);
	attr_add_string(args, A_SECRET, value);
	free(header);
}

static void
add_host(struct exchange *x, struct buf *args, const char *key, json_t *list)
{
	json_t *rule = json_array_get(list, 0), *value;
	json_t *transform = json_object_get(rule, "transform");
	json_t *headers = json_object_get(transform, "headers");
	const char *name;
	struct host host;

	if (host_parse(&host, key, strlen(key)) == -1)
		exchange_fail(x, 400,
		    "rules: %.100s is not a host; give its exact name", key);
	else if (!json_is_array(list) || json_array_size(list) > 1 ||
	    (rule != NULL && !json_is_object(rule)))
		exchange_fail(x, 400, "rules: %s must have a list of one rule",
		    host.name);
	else if (route_check(x, rule, "transform:o") == 0 &&
	    route_check(x, transform, "headers:m") == 0 &&
	    json_object_size(headers) > PER_HOST_MAX)
		exchange_fail(x, 400, "rules: %s has over %d headers",
		    host.name, PER_HOST_MAX);
	json_object_foreach(headers, name, value) {
		if (x->answered)
			return;
		if (is_repeated(headers, name))
			exchange_fail(
			    x, 400, "rules: %.64s is given twice", name);
		else
			add_header(
			    x, args, &host, name, json_string_value(value));
	}
}

int
headers_add(struct exchange *x, struct buf *args, json_t *rules)
{
	const char *key;
	json_t *list;

	if (json_object_size(rules) > HOSTS_MAX)
		exchange_fail(x, 400, "rules has over %d hosts", HOSTS_MAX);
	json_object_foreach(rules, key, list)
		if (!x->answered)
			add_host(x, args, key, list);
	return (x->answered ? -1 : 0);
}

json_t *
headers_json(json_t *headers)
{
	json_t *rules = json_is_array(headers) ? json_object() : NULL;
	json_t *item, *names;
	const char *text;
	size_t i, len;

	json_array_foreach(headers, i, item) {
		if ((text = json_string_value(item)) == NULL ||
		    text[len = strcspn(text, " ")] == '\0')
			continue;
		if (json_object_getn(rules, text, len) == NULL)
			json_object_setn_new(rules, text, len,
			    json_pack("[{s{s{}}}]", "transform", "headers"));
		if (json_unpack(json_object_getn(rules, text, len), "[{s{so}}]",
			"transform", "headers", &names) == 0)
			json_object_set_new(
			    names, text + len + 1, json_string(HIDDEN));
	}
	return (rules);
}
