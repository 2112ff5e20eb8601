/* The byte queue, against a counter. */

#include "base/buf.h"
#include "common.h"

static void
keeps_order_and_stays_small(void **state UNUSED)
{
	struct buf b = { 0 };
	size_t added = 0, taken = 0, n, most = 0;
	unsigned char *p;

	for (int i = 0; i < 20000; i++) {
		n = random_below(300);
		p = buf_reserve(&b, n + random_below(50));
		for (size_t j = 0; j < n; j++)
			p[j] = added++ % 251;
		b.len += n;
		most = b.len > most ? b.len : most;
		n = random_below(b.len + 1);
		for (size_t j = 0; j < n; j++)
			assert_int_equal(b.data[j], taken++ % 251);
		buf_drop(&b, n);
		assert_int_equal(b.len, added - taken);
	}
	assert_in_range(b.size, 1, 2 * most + 350 + 64);
	buf_free(&b);
}

static void
is_usable_when_empty(void **state UNUSED)
{
	struct buf b = { 0 };

	buf_add(&b, NULL, 0);
	buf_drop(&b, 0);
	assert_non_null(buf_reserve(&b, 0));
	buf_free(&b);
	buf_add(&b, "ab", 3);
	assert_string_equal((char *)b.data, "ab");
	buf_free(&b);
	buf_free(&b);
}

static void
moves_in_order(void **state UNUSED)
{
	struct buf to = { 0 }, from = { 0 };
	const unsigned char *whole;

	buf_add(&from, "ab", 2);
	whole = from.data;
	buf_move(&to, &from, 2);
	assert_ptr_equal(to.data, whole);
	assert_int_equal(from.len, 0);

	buf_add(&from, "cd", 2);
	buf_move(&to, &from, 2);
	assert_int_equal(to.len, 4);
	assert_memory_equal(to.data, "abcd", 4);

	buf_drop(&to, 4);
	buf_add(&from, "ef", 2);
	buf_move(&to, &from, 1);
	assert_int_equal(to.len, 1);
	assert_int_equal(to.data[0], 'e');
	assert_int_equal(from.len, 1);
	assert_int_equal(from.data[0], 'f');
	buf_free(&to);
	buf_free(&from);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keeps_order_and_stays_small),
		cmocka_unit_test(is_usable_when_empty),
		cmocka_unit_test(moves_in_order),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
