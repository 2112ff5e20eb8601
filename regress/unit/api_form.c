/* The parsers of API requests, on what the SDKs never send. */

#include <stdlib.h>
#include <string.h>

#include "../../spaced/api/bridge/multipart.h"
#include "../../spaced/api/form.h"
#include "common.h"

static void
reads_queries(void **state UNUSED)
{
	static const char *const bad[] = { "a=%", "a=%4", "a=%00", "a=%ff",
		"%ff=a", "path=a&path=b" };
	json_t *got = form_parse_query("a=1+%2B%201&&b&state=x&state=y");
	json_t *wanted = json_pack(
	    "{ss ss ss}", "a", "1 + 1", "b", "", "state", "x,y");

	assert_true(json_equal(got, wanted));
	for (size_t i = 0; i < nitems(bad); i++)
		assert_null(form_parse_query(bad[i]));
	json_decref(got);
	json_decref(wanted);
}

static void
reads_times(void **state UNUSED)
{
	int64_t ms;

	assert_int_equal(form_parse_time("1970-01-02T00:00:00Z", &ms), 0);
	assert_int_equal(ms, 86400000);
	assert_int_equal(
	    form_parse_time("1970-01-01T02:00:01.234567+01:30", &ms), 0);
	assert_int_equal(ms, 1801234);
	assert_int_equal(form_parse_time("1970-01-01T00:00:00", &ms), -1);
	assert_int_equal(form_parse_time("1970-01-01T00:00:00Zx", &ms), -1);
}

static void
reads_users(void **state UNUSED)
{
	char *user = form_parse_user("basic cm9vdDpwdw==");

	assert_string_equal(user, "root");
	free(user);
	assert_null(form_parse_user("Basic cm9vdA=="));
	assert_null(form_parse_user("Basic cgB0Og=="));
	assert_null(form_parse_user("Bearer cm9vdDo="));
	assert_null(form_parse_user("B"));
}

static void
counts_values(void **state UNUSED)
{
	static const unsigned char text[] = "[\",{\\\",[\\\\\",[1,2]]";

	assert_int_equal(form_count_values(text, sizeof(text) - 1), 5);
}

static int
parse_all(struct multipart *m, const char *text)
{
	struct buf in = { 0 };
	ssize_t used;

	*m = (struct multipart){ "b" };
	buf_add(&in, text, strlen(text));
	while ((used = multipart_parse(m, &in)) > 0)
		buf_drop(&in, used);
	buf_free(&in);
	return (used);
}

#define PART(parameters)                                                       \
	"--b\r\ncontent-disposition: form-data" parameters "\r\n\r\nx\r\n--b-" \
	"-"

static void
reads_filenames(void **state UNUSED)
{
	struct multipart m;

	assert_int_equal(
	    parse_all(
		&m, PART("; filename=\"a; name=x%22\\\"%41\"; name=file")),
	    0);
	assert_int_equal(m.state, MULTIPART_DONE);
	assert_string_equal(m.filename, "a; name=x\"\"%41");
	assert_int_equal(parse_all(&m, PART("; filename=\"name=file\"")), -1);
	assert_int_equal(parse_all(&m, "--b\r\n\r\nx\r\n--b--"), -1);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_queries),
		cmocka_unit_test(reads_times),
		cmocka_unit_test(reads_users),
		cmocka_unit_test(counts_values),
		cmocka_unit_test(reads_filenames),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
