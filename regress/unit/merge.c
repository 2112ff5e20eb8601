/* Laying diffs over a memory file, against the same done in memory. */

#include <sys/mman.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "../../vmmd/saver/merge.h"
#include "common.h"

#define PAGE  4096
#define SIZE  (8 * CHUNK_SIZE)
#define PAGES (SIZE / PAGE)

static int
empty_file(void)
{
	int fd = memfd_create("merge", 0);

	assert_int_equal(ftruncate(fd, SIZE), 0);
	return (fd);
}

/* One in three is zeros, which are not a hole. */
static void
change_pages(int diff, char *model)
{
	size_t at = random_below(PAGES), n = 1 + random_below(40);

	n = n < PAGES - at ? n : PAGES - at;
	n = random_below(2) ? n : 1;
	memset(model + at * PAGE, random_below(3) ? 1 + random_below(255) : 0,
	    n * PAGE);
	assert_int_equal(
	    write_at(diff, model + at * PAGE, n * PAGE, at * PAGE), 0);
}

static void
holes_keep_and_data_replaces(void **state UNUSED)
{
	static char model[SIZE], merged[SIZE];
	struct sums sums = sums_new(SIZE);
	int target = empty_file(), diff;

	for (int round = 0; round < 200; round++) {
		diff = empty_file();
		for (int n = random_below(12); n > 0; n--)
			change_pages(diff, model);
		assert_int_equal(merge_diff(diff, target, &sums), 0);
		assert_int_equal(read_at(target, merged, SIZE, 0), 0);
		assert_int_equal(memcmp(merged, model, SIZE), 0);
		for (size_t i = 0; i < sums.n; i++)
			assert_int_equal(
			    sums.v[i], sum_chunk(model + i * CHUNK_SIZE));
		close(diff);
	}
	close(target);
	free(sums.v);
}

static void
a_diff_that_is_too_long_stays_within_the_target(void **state UNUSED)
{
	struct sums sums = sums_new(SIZE);
	int target = empty_file(), diff = empty_file();

	assert_int_equal(write_at(diff, "ab", 2, SIZE - 1), 0);
	assert_int_equal(write_at(diff, "c", 1, 2 * SIZE), 0);
	assert_int_equal(merge_diff(diff, target, &sums), 0);
	assert_int_equal(lseek(target, 0, SEEK_END), SIZE);
	assert_int_not_equal(sums.v[sums.n - 1], 0);
	close(diff);
	close(target);
	free(sums.v);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(holes_keep_and_data_replaces),
		cmocka_unit_test(
		    a_diff_that_is_too_long_stays_within_the_target),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
