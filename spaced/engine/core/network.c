/* A sandbox's narrowing, from attributes to JSON and back. */

#include "base/record.h"
#include "base/util.h"
#include "core/network.h"

#define SUMMARY_MAX 4096 /* bytes */

static const struct {
	uint32_t key;
	const char *name;
} lists[] = {
	{ A_ALLOW_OUT, "allow_out" },
	{ A_DENY_OUT, "deny_out" },
	{ A_HEADER, "headers" },
};

json_t *
network_from(const struct attrs *list)
{
	json_t *network = json_object(), *items;

	for (size_t i = 0; i < nitems(lists); i++) {
		if (attrs_count(list, lists[i].key) == 0)
			continue;
		json_object_set_new(
		    network, lists[i].name, items = json_array());
		ATTR_FOREACH(a, list, lists[i].key)
			json_array_append_new(items, json_string(a.value));
	}
	if (attrs_count(list, A_SEALED) > 0)
		json_object_set_new(network, "sealed",
		    json_string(attrs_string(list, A_SEALED)));
	if (attrs_number(list, A_NO_WRITES, 0) != 0)
		json_object_set_new(network, "no_writes", json_true());
	if (json_object_size(network) > 0)
		return (network);
	json_decref(network);
	return (NULL);
}

void
network_add_attrs(struct buf *list, json_t *network)
{
	json_t *item;
	size_t j;

	for (size_t i = 0; i < nitems(lists); i++)
		json_array_foreach(
		    json_object_get(network, lists[i].name), j, item)
			attr_add_string(list, lists[i].key,
			    json_is_string(item) ? json_string_value(item) :
						   "");
	if (record_flag(network, "no_writes"))
		attr_add_number(list, A_NO_WRITES, 1);
	if (*record_text(network, "sealed") != '\0')
		attr_add_string(list, A_SEALED, record_text(network, "sealed"));
}

json_t *
network_forbid_writes(json_t *network, int is_forbidden)
{
	json_t *copy;

	if (!is_forbidden)
		return (network);
	copy = json_pack("{sb}", "no_writes", 1);
	json_object_update_missing(copy, network);
	json_decref(network);
	return (copy);
}

json_t *
network_json(json_t *network)
{
	json_t *shown = json_copy(network);

	json_object_del(shown, "sealed");
	return (shown);
}

json_t *
network_summary(json_t *network)
{
	json_t *shown = network_json(network), *items;

	if (json_dumpb(shown, NULL, 0, JSON_COMPACT) <= SUMMARY_MAX)
		return (shown);
	for (size_t i = 0; i < nitems(lists); i++)
		if ((items = json_object_get(shown, lists[i].name)) != NULL)
			json_object_set_new(shown, lists[i].name,
			    json_integer(json_array_size(items)));
	return (shown);
}
