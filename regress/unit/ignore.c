/* .dockerignore, by the cases of Docker's manual. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"
#include "../../spacectl/ignore.h"

static const struct {
	const char *text, *path;
	int is_ignored;
} cases[] = {
	{ "", "a", 0 },
	{ "# a\n", "# a", 0 },
	{ " # a\n", "# a", 1 },
	{ ".env", ".env", 1 },
	{ ".env", "sub/.env", 0 },
	{ "\xef\xbb\xbf.env \r\nb\r\n", ".env", 1 },
	{ "/a/b/", "a/b/c/d", 1 },
	{ "./a//b/../c", "a/c", 1 },
	{ ".", "a", 0 },
	{ "a/b", "a", 0 },
	{ "*/temp*", "dir/temporary.txt", 1 },
	{ "*/temp*", "dir/sub/temp", 0 },
	{ "temp?", "tempa", 1 },
	{ "*", ".hidden", 1 },
	{ "[^a-c]x", "dx", 1 },
	{ "\\*", "a", 0 },
	{ "**/*.go", "a.go", 1 },
	{ "**/*.go", "a/b/c.go", 1 },
	{ "**.key", "a/b.key", 1 },
	{ "a/**/b/c", "a/b/b/c", 1 },
	{ "a/**/b/c", "a/b/d/c", 0 },
	{ "a/**", "a", 0 },
	{ "a/**", "a/b", 1 },
	{ "*.md\n!README*.md\nREADME-secret.md", "README.md", 0 },
	{ "*.md\n!README*.md\nREADME-secret.md", "README-secret.md", 1 },
	{ "*.md\nREADME-secret.md\n! README*.md", "README-secret.md", 0 },
	{ "*\n!src", "src/main.c", 0 },
	{ "dir\n!dir/kept", "dir/other", 1 },
	{ "!", "a", 0 },
};

static void
test_matches(void **state UNUSED)
{
	struct ignore ignore = { 0 };

	for (size_t i = 0; i < nitems(cases); i++) {
		ignore_parse(&ignore, cases[i].text);
		if (ignore_matches(&ignore, cases[i].path) !=
		    cases[i].is_ignored)
			fail_msg("%s against %s", cases[i].path, cases[i].text);
		ignore_free(&ignore);
	}
}

static void
test_only_some_folders_are_searched(void **state UNUSED)
{
	struct ignore ignore = { 0 };

	ignore_parse(&ignore, "*\n!a/*/kept");
	assert_true(ignore_may_spare(&ignore, "a"));
	assert_true(ignore_may_spare(&ignore, "a/b"));
	assert_false(ignore_may_spare(&ignore, "a/b/c"));
	assert_false(ignore_may_spare(&ignore, "b"));
	ignore_parse(&ignore, "!**/kept");
	assert_true(ignore_may_spare(&ignore, "b/c"));
	ignore_free(&ignore);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_matches),
		cmocka_unit_test(test_only_some_folders_are_searched),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
