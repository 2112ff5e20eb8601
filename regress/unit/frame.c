/* What another node may ask, and answer. */

#include <stdlib.h>
#include <string.h>

#include "ipc/attr.h"
#include "proto/cluster.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "../../spaced/cluster/frame.h"
#include "common.h"

/* The value ends the allocation, so that ASan sees a read past it. */
static const char *
check_with(uint32_t key, const char *value, size_t len)
{
	struct buf body = { 0 };
	enum error_code code;
	const char *why;
	void *exact;

	attr_add_string(&body, A_SANDBOX, "box");
	attr_add(&body, key, value, len);
	exact = memcpy(xcalloc(1, body.len), body.data, body.len);
	why = frame_check_request(
	    &(struct msg){ CLUSTER_FIND, 0, exact, body.len, -1 }, &code);
	free(exact);
	buf_free(&body);
	return (why);
}

static void
a_string_must_be_a_name(void **state UNUSED)
{
	assert_null(check_with(A_SNAPSHOT, "one", 4));
	assert_non_null(check_with(A_SNAPSHOT, "one", 3));
	assert_non_null(check_with(A_SNAPSHOT, "a b", 4));
}

static void
an_unknown_kind_is_not_read_as_a_string(void **state UNUSED)
{
	const uint32_t key = ATTR_STRING | ATTR_NUMBER | 1;

	assert_null(check_with(key, "one", 3));
	assert_null(check_with(key, "a b", 4));
}

static int
is_answer(uint32_t type, const char *body, size_t len)
{
	return (frame_is_answer(&(struct msg){ type, 0, body, len, -1 }));
}

/* The engine would take a malformed one for a fault of this process. */
static void
an_error_needs_a_code_and_a_short_text(void **state UNUSED)
{
	static const char large[sizeof(struct error) + PEER_TEXT_MAX + 1] = {
		ERROR_FAILED
	};

	assert_true(is_answer(CTL_ERROR, "\1\0\0\0no", 6));
	assert_true(is_answer(CTL_ERROR, "\377\0\0\0", 4));
	assert_true(is_answer(CTL_ERROR, large, sizeof(large) - 1));
	assert_false(is_answer(CTL_ERROR, large, sizeof(large)));
	assert_false(is_answer(CTL_ERROR, "\0\0\0\0no", 6));
	assert_false(is_answer(CTL_ERROR, "no", 2));
	assert_true(is_answer(CLUSTER_DECLINED, "no", 2));
	assert_false(is_answer(CLUSTER_DECLINED, large, PEER_TEXT_MAX + 1));
	assert_false(is_answer(CLUSTER_DONE, "{}", 2));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_string_must_be_a_name),
		cmocka_unit_test(an_unknown_kind_is_not_read_as_a_string),
		cmocka_unit_test(an_error_needs_a_code_and_a_short_text),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
