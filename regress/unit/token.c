/* How long a token lives, by what its server says. */

#include <stdlib.h>
#include <string.h>

#include "../../proxyd/token/answer.h"
#include "common.h"

#define NOW  1800000000 /* 2027-01-15T08:00:00Z */
#define DEAD (-1)

static void
a_life_is_unknown_only_if_none_is_given(UNUSED void **state)
{
	static const struct {
		const char *key, *value;
		int seconds;
	} cases[] = {
		{ "scope", "1", 0 },
		{ "expires_in", "null", 0 },
		{ "expires_in", "300", 300 },
		{ "expires_in", "\"300\"", 300 },
		{ "expires_in", "0.5", 1 },
		{ "expires_in", "0", DEAD },
		{ "expires_in", "\"0\"", DEAD },
		{ "expires_in", "-5", DEAD },
		{ "expires_in", "\"soon\"", 60 },
		{ "expires_at", "\"2027-01-15T08:10:00Z\"", 600 },
		{ "expires_at", "\"2027-01-15T00:10:00.25-08:00\"", 600 },
		{ "expires_at", "\"2027-01-16T08:00:00Z\"", 3600 },
		{ "expires_at", "\"2027-01-15T08:00:00Z\"", DEAD },
		{ "expires_at", "\"2027-01-15T08:30:00+01:00\"", DEAD },
		{ "expires_at", "1800000090", 90 },
		{ "expires_at", "1799999999", DEAD },
		{ "expires_at", "\"Friday\"", 60 },
	};
	struct buf body = { 0 };
	struct answer a;
	char *text;

	for (size_t i = 0; i < nitems(cases); i++) {
		text = xasprintf(
		    "{\"token\": \"0123456789abcdef\", \"%s\": %s}",
		    cases[i].key, cases[i].value);
		buf_add(&body, text, strlen(text));
		answer_read(&a, 200, &body, NOW);
		if (cases[i].seconds == DEAD) {
			assert_int_equal(a.outcome, TOKEN_OUTAGE);
			assert_int_equal(a.token.len, 0);
		} else {
			assert_int_equal(a.outcome, TOKEN_WRITTEN);
			assert_int_equal(a.seconds, cases[i].seconds);
		}
		buf_free(&a.token);
		buf_free(&body);
		free(text);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_life_is_unknown_only_if_none_is_given),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
