/* Widening a range, and trimming its reply, with margins of ten bytes. */

#include "../../proxyd/filter/range.h"
#include "common.h"

static const struct margin ten = { 10, 10 };

static void
ranges_are_widened(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "bytes=50-59", "bytes=40-69" },
		{ "BYTES=3-", "bytes=0-" },
		{ "bytes=50-99999999999999999999999", "bytes=40-" },
		{ "bytes=-5,-7", "bytes=-17" },
		{ "bytes=70-79 , 30-39,", "bytes=20-89" },
		{ "bytes=70-79,-1", "bytes=0-" },
		{ "bytes=" },
		{ "bytes=-" },
		{ "bytes=9-5" },
		{ "bytes=1-2-3" },
		{ "bytes=1-2,x" },
		{ "items=1-2" },
	};
	char wider[RANGE_TEXT_SIZE];
	struct range *r;

	for (size_t i = 0; i < nitems(cases); i++) {
		r = range_new(cases[i][0]);
		assert_int_equal(r == NULL, cases[i][1] == NULL);
		if (r == NULL)
			continue;
		range_widen(r, ten, wider);
		assert_string_equal(wider, cases[i][1]);
		range_free(r);
	}
}

static void
only_what_has_its_margin_is_passed_on(UNUSED void **state)
{
	static const struct {
		const char *asked, *sent;
		enum range_fit fit;
		const char *given;
	} cases[] = {
		{ "bytes=50-59", "bytes 40-69/99", RANGE_TRIMMED,
		    "bytes 50-59/99" },
		{ "bytes=50-", "bytes 40-69/99", RANGE_TRIMMED,
		    "bytes 50-59/99" },
		{ "bytes=55-59,50-56", "bytes 40-69/*", RANGE_TRIMMED,
		    "bytes 50-59/*" },
		{ "bytes=-500", "bytes 0-98/99", RANGE_WHOLE, "" },
		{ "bytes=99-", "bytes 89-98/99", RANGE_BEYOND, "bytes */99" },
		{ "bytes=-0", "bytes 89-98/99", RANGE_BEYOND, "bytes */99" },
		{ "bytes=50-59", "bytes 41-69/99", RANGE_UNFIT, "" },
		{ "bytes=50-59", "bytes 40-59/99", RANGE_UNFIT, "" },
		{ "bytes=50-", "bytes 40-69/*", RANGE_UNFIT, "" },
		{ "bytes=50-59", "bytes 40-69/40", RANGE_UNFIT, "" },
		{ "bytes=50-59", "bytes 40-69/55", RANGE_TRIMMED,
		    "bytes 50-54/55" },
		{ "bytes=50-59", "bytes 40-/99", RANGE_UNFIT, "" },
	};
	struct range_head head;
	struct range *r;

	for (size_t i = 0; i < nitems(cases); i++) {
		r = range_new(cases[i].asked);
		assert_int_equal(
		    range_fit(r, ten, cases[i].sent, -1, NULL, &head),
		    cases[i].fit);
		assert_string_equal(head.content_range, cases[i].given);
		range_free(r);
	}
}

static void
a_body_must_be_as_long_as_its_range(UNUSED void **state)
{
	static const unsigned char body[32];
	struct buf out = { 0 };
	struct range_head head;
	struct range *r;

	for (size_t len = 29; len <= 31; len++) {
		r = range_new("bytes=50-59");
		range_fit(r, ten, "bytes 40-69/99", -1, NULL, &head);
		assert_int_equal(
		    range_trim(r, body, len, 1, &out), len == 30 ? 0 : -1);
		assert_int_equal(out.len, len == 30 ? 10 : 0);
		buf_free(&out);
		range_free(r);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranges_are_widened),
		cmocka_unit_test(only_what_has_its_margin_is_passed_on),
		cmocka_unit_test(a_body_must_be_as_long_as_its_range),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
