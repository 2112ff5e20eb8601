/* Numbers, sizes and durations. */

#include "base/units.h"
#include "common.h"

struct pair {
	const char *text;
	uint64_t n;
};

static void
reads_numbers(void **state UNUSED)
{
	static const char *const bad[] = { "", "-1", "+1", " 1", "1 ", "1.0",
		"0x1", "0", "11", "18446744073709551617" };
	uint64_t n;

	for (size_t i = 0; i < nitems(bad); i++)
		assert_int_equal(units_parse_number(bad[i], 1, 10, &n), -1);
	assert_int_equal(units_parse_number("010", 1, 10, &n), 0);
	assert_int_equal(n, 10);
	assert_int_equal(
	    units_parse_number("18446744073709551615", 0, UINT64_MAX, &n), 0);
	assert_int_equal(n, UINT64_MAX);
}

static void
reads_sizes(void **state UNUSED)
{
	static const struct pair good[] = { { "0", 0 }, { "7B", 7 },
		{ "512M", 512 * MIB }, { "512MiB", 512 * MIB },
		{ "512 MB", 512 * MIB }, { "512Mi", 512 * MIB },
		{ "2g", 2 * GIB }, { "1.5G", 1536 * MIB }, { "0.001K", 2 } };
	static const char *const bad[] = { "", "G", "-1G", "1,5G", "1.G", "1e3",
		"1GG", "1G1M", "1Gbit", "1025P", "99999999999999999999" };
	uint64_t n;

	for (size_t i = 0; i < nitems(good); i++) {
		assert_int_equal(units_parse_size(good[i].text, &n), 0);
		assert_int_equal(n, good[i].n);
	}
	for (size_t i = 0; i < nitems(bad); i++)
		assert_int_equal(units_parse_size(bad[i], &n), -1);
}

static void
reads_durations(void **state UNUSED)
{
	static const struct pair good[] = { { "0", 0 }, { "30", 30000 },
		{ "500ms", 500 }, { "0.0001s", 1 }, { "5m", 300000 },
		{ "10 mins", 600000 }, { "2 secs", 2000 }, { "1.5h", 5400000 },
		{ "1h30m", 5400000 }, { "1h 30m", 5400000 },
		{ "2d", 172800000 } };
	static const char *const bad[] = { "", "s", "-1s", "1h30", "1 30", "1y",
		"1:30", "3654d", "3653d1s", "1.5.5s" };
	uint64_t n;

	for (size_t i = 0; i < nitems(good); i++) {
		assert_int_equal(units_parse_duration(good[i].text, &n), 0);
		assert_int_equal(n, good[i].n);
	}
	for (size_t i = 0; i < nitems(bad); i++)
		assert_int_equal(units_parse_duration(bad[i], &n), -1);
}

static void
writes_for_people(void **state UNUSED)
{
	static const struct pair sizes[] = { { "0B", 0 }, { "1023B", 1023 },
		{ "512M", 512 * MIB }, { "1.5G", 1536 * MIB },
		{ "1.0G", GIB + 1 }, { "1.0G", GIB - 1 },
		{ "16384.0P", UINT64_MAX } };
	static const struct pair durations[] = { { "0ms", 0 },
		{ "1500ms", 1500 }, { "30s", 30000 }, { "1m", 60001 },
		{ "1h30m", 5400000 }, { "2d1h", 176400000 } };
	char out[UNITS_SIZE];

	for (size_t i = 0; i < nitems(sizes); i++)
		assert_string_equal(
		    units_format_size(out, sizes[i].n), sizes[i].text);
	for (size_t i = 0; i < nitems(durations); i++)
		assert_string_equal(units_format_duration(out, durations[i].n),
		    durations[i].text);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_numbers),
		cmocka_unit_test(reads_sizes),
		cmocka_unit_test(reads_durations),
		cmocka_unit_test(writes_for_people),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
