/* Escaping, names and times. */

#include <string.h>

#include "base/text.h"
#include "common.h"

static void
escapes_all_that_is_not_plain(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "caf\xc3\xa9 \xf0\x9f\x98\x80",
		    "caf\xc3\xa9 \xf0\x9f\x98\x80" },
		{ "\x1b[2J\r\n\x7f", "\\x1b[2J\\x0d\\x0a\\x7f" },
		{ "\xc2\x9b", "\\xc2\\x9b" },			/* CSI */
		{ "\xc0\xaf", "\\xc0\\xaf" },			/* overlong */
		{ "\xe0\x80\xaf", "\\xe0\\x80\\xaf" },		/* overlong */
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" },		/* surrogate */
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* too high */
		{ "\xe2\x80\xa8", "\\xe2\\x80\\xa8" },		/* new line */
		{ "\xe2\x80\x8f", "\\xe2\\x80\\x8f" }, /* right-to-left marks */
		{ "\xd8\x9c", "\\xd8\\x9c" },
		{ "\xe2\x82", "\\xe2\\x82" },
	};
	const char *in;
	char out[64];

	for (size_t i = 0; i < nitems(cases); i++) {
		in = cases[i][0];
		assert_int_equal(
		    text_escape(out, 4 * strlen(in) + 1, in, strlen(in), 0),
		    strlen(cases[i][1]));
		assert_string_equal(out, cases[i][1]);
		assert_int_equal(text_is_printable(in), i == 0);
	}
	text_escape(out, sizeof(out), "a\n\t\r", 5, TEXT_KEEP_LINES);
	assert_string_equal(out, "a\n\t\\x0d\\x00");
}

static void
cuts_between_characters(void **state UNUSED)
{
	static const size_t fits[] = { 0, 1, 1, 3, 3, 3, 3, 7 };
	char out[8];

	for (size_t size = 1; size <= sizeof(out); size++) {
		assert_int_equal(text_escape(out, size, "a\xc3\xa9\n", 4, 0),
		    fits[size - 1]);
		assert_int_equal(strlen(out), fits[size - 1]);
	}
}

static void
knows_names(void **state UNUSED)
{
	static const char *const bad[] = { "", ".", "..", "-a", "_a", "a/b",
		"a b", "a\n", "\xc3\xa9" };
	char name[NAME_SIZE + 1] = "";

	for (size_t i = 0; i < nitems(bad); i++)
		assert_false(text_is_name(bad[i]));
	assert_true(text_is_name("3.11_a-B"));
	assert_true(text_is_name(memset(name, 'a', NAME_SIZE - 1)));
	assert_false(text_is_name(memset(name, 'a', NAME_SIZE)));
}

static void
writes_times(void **state UNUSED)
{
	char out[TIME_SIZE];

	text_time(out, 1709251199007);
	assert_string_equal(out, "2024-02-29T23:59:59.007Z");
	text_time(out, -1);
	assert_string_equal(out, "1969-12-31T23:59:59.999Z");

	/* A guest's clock may say anything. */
	text_time(out, INT64_MAX);
	assert_string_equal(out, "9999-12-31T23:59:59.999Z");
	text_time(out, INT64_MIN);
	assert_string_equal(out, "1000-01-01T00:00:00.000Z");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(escapes_all_that_is_not_plain),
		cmocka_unit_test(cuts_between_characters),
		cmocka_unit_test(knows_names),
		cmocka_unit_test(writes_times),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
