/* What suggest prints for lines of the log that could mislead it. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "policy/suggest.h"
#include "common.h"

#define PUSH "/a.git/git-receive-pack"

/* For an allowed POST with these changes, which it takes. */
static const char *
suggested(json_t *changes)
{
	static char *text;
	struct suggestion *s = suggestion_new();
	json_t *rules,
	    *event = json_pack("{ss ss ss ss si ss ss ss}", "event", "egress",
		"verdict", "allow", "protocol", "https", "host", "a.test",
		"port", 443, "method", "POST", "path", "/a", "reason",
		"a rule allows it");
	size_t size;
	FILE *out;

	json_object_update_new(event, changes);
	suggestion_add(s, event);
	free(text);
	assert_non_null(out = open_memstream(&text, &size));
	suggest_print(out, "g", rules = suggestion_rules(s));
	fclose(out);
	json_decref(rules);
	json_decref(event);
	suggestion_free(s);
	return (text);
}

static void
a_bare_address_is_off_unless_it_was_checked(void **state UNUSED)
{
	static const char *const unchecked[][2] = {
		{ "deny", "no rule allows this address and port" },
		{ "deny", "the sandbox has no egress rules" },
		{ "allow", "the guest left before it was sent" },
	};
	const char *text;

	for (size_t i = 0; i < nitems(unchecked); i++) {
		text = suggested(json_pack("{ss ss ss}", "host", "8.8.4.4",
		    "verdict", unchecked[i][0], "reason", unchecked[i][1]));
		assert_non_null(strstr(text, "g: []\n    # INTERNAL"));
		assert_non_null(strstr(text, "# - host: \"8.8.4.4\""));
	}
	text = suggested(
	    json_pack("{ss ss}", "host", "8.8.4.4", "address", "8.8.4.4"));
	assert_null(strchr(text, '#'));
	text = suggested(json_pack("{ss ss ss}", "host", "8.8.4.4", "address",
	    "8.8.4.4", "reason",
	    "approved by root; a rule allows this internal address"));
	assert_non_null(strstr(text, "g:\n    # INTERNAL"));
	assert_non_null(strstr(text, "  action: \"ask\"\n"));
}

static const char *
denied(const char *protocol, int port)
{
	return (suggested(json_pack("{ss si ss ss}", "protocol", protocol,
	    "port", port, "verdict", "deny", "reason",
	    "no rule allows this host and port")));
}

static void
what_was_denied_says_so(void **state UNUSED)
{
	assert_non_null(strstr(denied("https", 443), "g:\n    # DENIED"));
	assert_non_null(strstr(denied("tcp", 22), "g:\n    # DENIED"));
	assert_non_null(strstr(denied("tcp", 80), "g:\n    # DENIED"));
	assert_null(strchr(suggested(json_object()), '#'));
}

static void
a_forgotten_web_port_is_no_tunnel(void **state UNUSED)
{
	assert_non_null(strstr(denied("tcp", 80),
	    "\n    - host: \"a.test\"\n      ports: [80]\n"));
	assert_null(strstr(denied("tcp", 80), "protocol"));
	assert_non_null(strstr(denied("tcp", 22), "protocol: \"tcp\""));
}

static void
a_push_without_refs_allows_none(void **state UNUSED)
{
	static const char *const paths[] = { PUSH, "/a/Git-Receive-%70ack" };

	for (size_t i = 0; i < nitems(paths); i++)
		assert_non_null(
		    strstr(suggested(json_pack("{ss}", "path", paths[i])),
			"  push: []\n"));
	assert_null(strstr(suggested(json_object()), "push"));
}

static const char *
pushed(const char *prefix, int count)
{
	json_t *refs = json_array();

	while (count-- > 0)
		json_array_append_new(refs,
		    json_pack(
			"{so}", "ref", json_sprintf("%s%d", prefix, count)));
	return (suggested(json_pack("{ss so}", "path", PUSH, "refs", refs)));
}

static void
refs_never_fold_into_all_branches(void **state UNUSED)
{
	assert_null(strchr(pushed("refs/heads/b", 9), '*'));
	assert_null(strchr(pushed("refs/b", 9), '*'));
	assert_null(strchr(pushed("refs/tags/v", 300), '*'));
	assert_non_null(strstr(pushed("refs/tags/v", 300), "# More refs"));
	assert_non_null(strstr(
	    pushed("refs/heads/agent/", 9), "push: [\"refs/heads/agent/*\"]"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_bare_address_is_off_unless_it_was_checked),
		cmocka_unit_test(what_was_denied_says_so),
		cmocka_unit_test(a_forgotten_web_port_is_no_tunnel),
		cmocka_unit_test(a_push_without_refs_allows_none),
		cmocka_unit_test(refs_never_fold_into_all_branches),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
