/* The order in which a word matches sandboxes and snapshots. */

#include "base/name.h"
#include "common.h"

#define ID "1a2b3c4d5e6f"

static void
live_names_come_first_and_own_before_others(void **state UNUSED)
{
	assert_int_equal(name_rank("web", ID, "web", 1, 1), 4);
	assert_int_equal(name_rank("web", ID, "web", 0, 1), 3);
	assert_int_equal(name_rank("web", ID, "web", 1, 0), 2);
	assert_int_equal(name_rank("web", ID, "web", 0, 0), 1);
	assert_int_equal(name_rank("web", ID, "web", 8, 16), 4);
}

static void
an_id_matches_by_prefix_whoever_owns_it(void **state UNUSED)
{
	for (int is_own = 0; is_own <= 1; is_own++) {
		assert_int_equal(name_rank("1a", ID, "web", is_own, 1), 2);
		assert_int_equal(name_rank(ID, ID, "", is_own, 1), 2);
		assert_int_equal(name_rank("1a", ID, "web", is_own, 0), 1);
	}
}

static void
nothing_else_matches(void **state UNUSED)
{
	assert_int_equal(name_rank("we", ID, "web", 1, 1), 0);
	assert_int_equal(name_rank("webs", ID, "web", 1, 1), 0);
	assert_int_equal(name_rank("a2b", ID, "web", 1, 1), 0);
	assert_int_equal(name_rank(ID "0", ID, "web", 1, 1), 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(live_names_come_first_and_own_before_others),
		cmocka_unit_test(an_id_matches_by_prefix_whoever_owns_it),
		cmocka_unit_test(nothing_else_matches),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
