/* What another node may ask. */

#include <stdlib.h>
#include <string.h>

#include "ipc/attr.h"
#include "proto/cluster.h"
#include "../../spaced/cluster/frame.h"
#include "common.h"

/* The value ends the allocation, so that ASan sees a read past it. */
static const char *
check_with(uint32_t key, const char *value, size_t len)
{
	struct buf body = { 0 };
	const char *why;
	void *exact;

	attr_add_string(&body, A_SANDBOX, "box");
	attr_add(&body, key, value, len);
	exact = memcpy(xcalloc(1, body.len), body.data, body.len);
	why = frame_check_request(
	    &(struct msg){ CLUSTER_FIND, 0, exact, body.len, -1 });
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

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_string_must_be_a_name),
		cmocka_unit_test(an_unknown_kind_is_not_read_as_a_string),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
