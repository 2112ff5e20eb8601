/* Errors on the wire, and the codes that the schema gives. */

#include <stdlib.h>
#include <string.h>

#include "ipc/attr.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "proto/schema.h"
#include "common.h"

static void
the_code_comes_first_and_the_text_has_no_nul(void **state UNUSED)
{
	struct buf body = { 0 };
	struct msg msg;
	char *text;

	ctl_error_add(&body, ERROR_NO_SANDBOX, "gone");
	assert_int_equal(body.len, 8);
	assert_memory_equal(body.data, "\3\0\0\0gone", 8);
	msg = (struct msg){ CTL_ERROR, 0, body.data, body.len, -1 };
	assert_int_equal(ctl_error_code(&msg), ERROR_NO_SANDBOX);
	assert_string_equal(text = ctl_error_text(&msg), "gone");
	msg.type = CTL_OK;
	assert_int_equal(ctl_error_code(&msg), 0);
	free(text);
	buf_free(&body);
}

static void
a_body_of_the_wrong_size_has_no_code(void **state UNUSED)
{
	static char long_text[PEER_TEXT_MAX + 2];
	struct buf body = { 0 };
	struct msg msg;
	char *text;

	memset(long_text, 'x', sizeof(long_text) - 1);
	ctl_error_add(&body, ERROR_FAILED, long_text);
	assert_int_equal(body.len, sizeof(struct error) + PEER_TEXT_MAX);
	buf_add(&body, "x", 1);
	msg = (struct msg){ CTL_ERROR, 0, body.data, body.len, -1 };
	assert_int_equal(ctl_error_code(&msg), 0);
	msg.len--;
	assert_int_equal(ctl_error_code(&msg), ERROR_FAILED);
	msg.len = sizeof(struct error) - 1;
	assert_int_equal(ctl_error_code(&msg), 0);
	assert_string_equal(text = ctl_error_text(&msg), "");
	free(text);
	buf_free(&body);
}

/* The code with which the schema refuses a request of one bad string. */
static enum error_code
refusal(uint32_t type, uint32_t key)
{
	enum error_code code = 0;
	struct buf body = { 0 };

	attr_add_string(&body, key, "not a name");
	assert_non_null(schema_check(type, body.data, body.len, &code));
	buf_free(&body);
	return (code);
}

static void
what_cannot_be_a_name_is_not_found(void **state UNUSED)
{
	assert_int_equal(refusal(CTL_SHOW, A_SANDBOX), ERROR_NO_SANDBOX);
	assert_int_equal(refusal(CTL_FORGET, A_SNAPSHOT), ERROR_NOT_FOUND);
	assert_int_equal(refusal(CTL_CREATE, A_TEMPLATE), ERROR_NOT_FOUND);
	assert_int_equal(refusal(CTL_CREATE, A_GROUP), ERROR_NOT_FOUND);
}

static void
any_other_fault_is_invalid(void **state UNUSED)
{
	assert_int_equal(refusal(CTL_CREATE, A_NAME), ERROR_INVALID);
	assert_int_equal(refusal(CTL_STATUS, A_SANDBOX), ERROR_INVALID);
	assert_int_equal(refusal(CTL_OK, A_SANDBOX), ERROR_INVALID);

	/* This lacks its SANDBOX. */
	assert_int_equal(refusal(CTL_SNAPSHOT, A_NAME), ERROR_INVALID);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_code_comes_first_and_the_text_has_no_nul),
		cmocka_unit_test(a_body_of_the_wrong_size_has_no_code),
		cmocka_unit_test(what_cannot_be_a_name_is_not_found),
		cmocka_unit_test(any_other_fault_is_invalid),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
