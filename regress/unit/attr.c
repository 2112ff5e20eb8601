/* Attribute lists. */

#include "ipc/attr.h"
#include "common.h"

static void
gives_back_what_was_added(void **state UNUSED)
{
	const char *args[] = { "sh", "", "-c" };
	struct buf b = { 0 };
	struct attrs list;
	size_t n = 0;

	for (size_t i = 0; i < nitems(args); i++) {
		attr_add_string(&b, A_ARG, args[i]);
		attr_add_number(&b, A_PID, UINT64_MAX - i);
	}
	attr_add(&b, 0x70001, "later", 5);
	attr_add(&b, A_SEED, NULL, 0);
	assert_int_equal(attrs_parse(&list, b.data, b.len), 0);
	ATTR_FOREACH(a, &list, A_ARG) {
		assert_string_equal(a.value, args[n % nitems(args)]);
		n++;
	}
	assert_int_equal(n, 3);
	assert_int_equal(attrs_count(&list, 0), 8);
	assert_int_equal(attrs_count(&list, A_SEED), 1);
	assert_int_equal(attrs_number(&list, A_PID, 0), UINT64_MAX);
	assert_int_equal(attrs_number(&list, A_PORT, 9), 9);
	assert_int_equal(attrs_number(&list, A_ARG, 9), 9);
	assert_null(attrs_string(&list, A_USER));
	assert_null(attrs_string(&list, A_PID));
	buf_free(&b);
}

static void
refuses_bad_values(void **state UNUSED)
{
	const struct attr bad[] = { { 0, "", 0 }, { A_ARG, "", 0 },
		{ A_ARG, "ab", 2 }, { A_ARG, "a\0b", 4 }, { A_PID, "123", 4 },
		{ A_PID, "12345678", 9 } };
	struct buf b = { 0 };
	struct attrs list;

	for (size_t i = 0; i < nitems(bad); i++) {
		attr_add_string(&b, A_USER, "root");
		attr_add(&b, bad[i].key, bad[i].value, bad[i].len);
		assert_int_equal(attrs_parse(&list, b.data, b.len), -1);
		assert_int_equal(attrs_count(&list, 0), 0);
		buf_free(&b);
	}
}

static void
refuses_every_truncation(void **state UNUSED)
{
	struct buf b = { 0 };
	struct attrs list;

	attr_add_string(&b, A_USER, "root");
	for (size_t len = 1; len < b.len; len++)
		assert_int_equal(attrs_parse(&list, b.data, len), -1);
	assert_int_equal(attrs_parse(&list, NULL, 0), 0);
	buf_free(&b);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(gives_back_what_was_added),
		cmocka_unit_test(refuses_bad_values),
		cmocka_unit_test(refuses_every_truncation),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
