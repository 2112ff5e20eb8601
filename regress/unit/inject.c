/* What goes into a request's headers, and what of its target into the log. */

#include "base/base64.h"
#include "../../proxyd/filter/inject.h"
#include "../../proxyd/filter/logpath.h"
#include "egress_fixture.h"

static const char text[] =
    "credentials:\n"
    "  plain: {env: A, env_name: A}\n"
    "  bearer: {env: A, header: Authorization, value: 'Bearer {secret}.'}\n"
    "  keep: {env: A, header: Authorization, keep_guest: true}\n"
    "  basic: {env: A, basic_user: ci}\n";

/* "@" is the placeholder, and what follows "Basic " is to be encoded. */
static void
spell(struct buf *out, const struct credential *c, const char *value)
{
	struct buf login = { 0 };
	int basic = strncmp(value, "Basic ", 6) == 0;

	for (const char *p = value; *p != '\0'; p++)
		buf_add(basic && p - value >= 6 ? &login : out,
		    *p == '@' ? c->placeholder : p,
		    *p == '@' ? PLACEHOLDER_LEN : 1);
	if (basic)
		base64_add(out, login.data, login.len);
	buf_free(&login);
}

static const struct {
	const char *credential, *name, *sent[2], *wanted;
} cases[] = {
	{ "plain", "X-Key", { "a @ b @" }, "a S3 b S3" },
	{ "plain", "authorization", { "Basic me:@" }, "Basic me:S3" },
	{ "plain", "Authorization", { "Basic me:own" }, "Basic me:own" },
	{ "plain", "Host", { "@" }, "@" },
	{ "bearer", "X-Key", { NULL }, "Bearer S3." },
	{ "bearer", "authorization", { "Bearer own", "token @" },
	    "Bearer S3." },
	{ "bearer", "Authorization", { "Basic git:@", "Bearer own" },
	    "Basic git:S3" },
	{ "bearer", "Authorization", { "Basic @:" }, "Basic S3:" },
	{ "bearer", "Authorization", { "Basic @:own" }, "Bearer S3." },
	{ "keep", "Authorization", { "own", "more" }, "own" },
	{ "keep", "Authorization", { "token @" }, "S3" },
	{ "keep", "Authorization", { NULL }, "S3" },
	{ "basic", "Authorization", { "Basic root:@" }, "Basic ci:S3" },
};

static void
exactly_one_credential_is_sent(UNUSED void **state)
{
	struct config *config = config_of(text);
	struct buf value = { 0 }, out = { 0 }, wanted = { 0 };
	struct injection in;

	for (size_t i = 0; i < nitems(cases); i++) {
		in = (struct injection){ egress_credential(config->egress,
					     cases[i].credential),
			"S3", 2 };
		for (size_t j = 0; j < 2 && cases[i].sent[j] != NULL; j++) {
			spell(&value, in.credential, cases[i].sent[j]);
			if (inject_header(&in, cases[i].name,
				strlen(cases[i].name), (char *)value.data,
				value.len, &out) == INJECT_KEEP)
				buf_add(&out, value.data, value.len);
			buf_free(&value);
		}
		inject_finish(&in, &out);
		spell(&wanted, in.credential, cases[i].wanted);
		buf_add(&out, "", 1);
		buf_add(&wanted, "", 1);
		assert_string_equal((char *)out.data, (char *)wanted.data);
		buf_free(&out);
		buf_free(&wanted);
	}

	in = (struct injection){ egress_credential(config->egress, "bearer"),
		"S3", 2 };
	assert_int_equal(inject_header(&in, "X-Other", 7,
			     in.credential->placeholder, PLACEHOLDER_LEN, &out),
	    INJECT_KEEP);
	in.credential = egress_credential(config->egress, "plain");
	assert_int_equal(inject_header(&in, "Authorization", 13,
			     "AWS4-HMAC-SHA256 x", 18, &out),
	    INJECT_SIGNED);
	config_free(config);
}

static void
logged_paths_hold_no_values_or_tokens(UNUSED void **state)
{
	static const char *const paths[][2] = {
		{ "/a/b.c?x=1&y=&lone&z=a=b#f", "/a/b.c?x=&y=&&z=" },
		{ "/p/"
		  "charset_normalizer-3.3.2-cp311-cp311-manylinux_2_17_x86_64."
		  "whl",
		    NULL },
		{ "/@scope%2fname/-/name-1.0.0.tgz", NULL },
		{ "/bot123456:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/get",
		    "/bot123456:*/get" },
		{ "/hook/123e4567-e89b-12d3-a456-426614174000", "/hook/*" },
		{ "/k/ghp_16C7e42F292c6912E7710c838347Ae178B4a.json",
		    "/k/*.json" },
		{ "/open-sesame/%6fpen-sesame?open-sesame=1", "/*/*?*=" },
		{ "/\"\\\n\x1b\xff", "/%22%5C%0A%1B%FF" },
	};
	struct scrub *scrub = scrub_new();
	char logged[LOGPATH_SIZE], huge[4096];
	size_t len;

	scrub_add(scrub, "k", "open-sesame", 11);
	for (size_t i = 0; i < nitems(paths); i++) {
		len = logpath(logged, scrub, paths[i][0], strlen(paths[i][0]));
		assert_string_equal(logged, paths[i][paths[i][1] != NULL]);
		assert_int_equal(len, strlen(logged));
	}
	memset(huge, '/', sizeof(huge));
	len = logpath(logged, scrub, huge, sizeof(huge));
	assert_string_equal(logged + len - 4, "/...");
	scrub_free(scrub);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(exactly_one_credential_is_sent),
		cmocka_unit_test(logged_paths_hold_no_values_or_tokens),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
