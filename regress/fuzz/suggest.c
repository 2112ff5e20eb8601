/*
 * The input is lines of the audit log.  What is suggested is a valid group, has
 * no wildcard host, and opens no special address without a word.
 */

#include <stdio.h>

#include "base/util.h"
#include "policy/suggest.h"
#include "egress_fuzz.h"

/* The only reasons to refuse it: credentials are not known here. */
static int
is_excused(const char *error)
{
	return (strstr(error, "credential") != NULL ||
	    strstr(error, "tunnelled unread") != NULL ||
	    strstr(error, "the same address") != NULL);
}

static void
check(const struct egress_group *group, const char *text)
{
	const struct rule *rule;

	for (size_t i = 0; i < group->nrules; i++) {
		rule = &group->rules[i];
		REQUIRE(rule->host == NULL || rule->host[0] != '*');
		for (size_t j = 0; j < rule->networks.n; j++)
			REQUIRE(rule->networks.v[j].bits == 128 &&
			    (!address_is_special(&rule->networks.v[j].base) ||
				strstr(text, "# INTERNAL") != NULL));
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *lines = strndup((const char *)data, len), *rest = lines, *text;
	struct suggestion *s = suggestion_new();
	char error[CONFIG_ERROR_SIZE];
	struct config *config;
	json_t *value;
	size_t size;
	FILE *out;

	while (rest != NULL) {
		value = json_loads(strsep(&rest, "\n"), 0, NULL);
		suggestion_add(s, value);
		json_decref(value);
	}
	REQUIRE((out = open_memstream(&text, &size)) != NULL);
	fputs("groups:\n", out);
	suggest_print(out, "g", value = suggestion_rules(s));
	fclose(out);
	if ((config = config_parse("f", text, size, error)) != NULL) {
		REQUIRE(config->egress->ngroups == 1);
		check(config->egress->groups, text);
	} else
		REQUIRE(is_excused(error));
	config_free(config);
	json_decref(value);
	suggestion_free(s);
	free(text);
	free(lines);
	return (0);
}
