/* Comparing the features that a snapshot needs with those that a host has. */

#include "base/cpu.h"
#include "common.h"

static void
only_a_feature_that_has_gone_is_a_lack(void **state UNUSED)
{
	struct cpu_features few = { { 0x1, 0, 0x20 } }, many = few;
	char text[64] = "";

	assert_false(cpu_features_lack(&few, &many, text, sizeof(text)));
	many.words[2] |= 1U << 11; /* RTM, which microcode turns off */
	assert_false(cpu_features_lack(&many, &few, text, sizeof(text)));
	assert_true(cpu_features_lack(&few, &many, text, sizeof(text)));
	assert_string_equal(text, "CPUID leaf 0x7.0, EBX bit 11");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_feature_that_has_gone_is_a_lack),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
