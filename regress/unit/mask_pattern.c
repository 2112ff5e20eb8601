/* The shapes of secrets.  Each case has brackets around what is to be marked.
 */

#include <stdlib.h>
#include <string.h>

#include "core/mask_pattern.h"
#include "common.h"

#define OPEN  "\1"
#define CLOSE "\2"
#define S(s)  OPEN s CLOSE
#define ARG   "\3" /* stands for the NUL between arguments */
#define SH    "sh" ARG "-c" ARG

static void
check(const char *const cases[], size_t n)
{
	char text[512], found[1024], *p;
	unsigned char marks[sizeof(text)];
	size_t len, wrong = 0;

	for (size_t i = 0; i < n; i++) {
		len = 0;
		for (const char *c = cases[i]; *c != '\0'; c++)
			if (*c != *OPEN && *c != *CLOSE)
				text[len++] = *c == *ARG ? '\0' : *c;
		memset(marks, 0, sizeof(marks));
		mask_pattern_mark(text, marks, len);
		p = found;
		for (size_t k = 0; k < len; k++) {
			if (marks[k] && (k == 0 || !marks[k - 1]))
				*p++ = *OPEN;
			*p++ = text[k] == '\0' ? *ARG : text[k];
			if (marks[k] && !marks[k + 1])
				*p++ = *CLOSE;
		}
		*p = '\0';
		if (strcmp(found, cases[i]) == 0)
			continue;
		for (p = found; (p = strpbrk(p, OPEN CLOSE ARG)) != NULL;)
			*p = "[]|"[*p - 1];
		print_error("case %zu: %s\n", i, found);
		wrong++;
	}
	assert_int_equal(wrong, 0);
}

/* clang-format off */
static void
marks_urls(void **state UNUSED)
{
	static const char *const cases[] = {
		"git" ARG "clone" ARG "https://me:" S("pw") "@host/a@b" ARG "dir",
		"https://me@corp:" S("p@w:d") "@host/",
		"redis://:" S("pw") "@host:6379/0",
		"postgres://me:" S("a/b+c") "@host/db",
		"https://x-access-token:" S("pw") "@host/org/repo",
		"https://" S("0123456789abcdef0123") "@host/repo",
		"https://" S("pw09aaaa") "@git.test/r",
		SH "pip install git+HTTP://" S("pw") ":@host:80/r@v1",
		SH "curl 'https://host/a?q=" S("1") "&sig=" S("x%2F") "' -o f",
	};

	check(cases, nitems(cases));
}

static void
marks_headers(void **state UNUSED)
{
	static const char *const cases[] = {
		"-H" ARG "Authorization: Bearer " S("abc") ARG "https://host",
		"-H" ARG "proxy-authorization:" S("Custom a b") ARG "url",
		"-H" ARG "Cookie: " S("a=1; b=2") ARG "url",
		"--header=X-Api-Key: " S("abc") ARG "url",
		"-HPRIVATE-TOKEN: " S("abc") ARG "url",
		SH "curl -H 'X-Auth-Token: " S("a b") "' url",
		SH "curl -H \"Authorization: Basic " S("YQ==") "\" url",
		SH "ssh h \"curl -H \\\"Cookie: " S("a b") "\\\" url\"",
		SH "# don't\ncurl -H 'Authorization: " S("a b") "' url",
		"-d" ARG "{\"user\":\"me\",\"password\":" S("\"a b\"") ",\"n\":1}",
		SH "curl -d \"{\\\"token\\\": " S("\\\"a b\\\"") "}\" url",
		"get(url, headers={'Authorization': " S("'Bearer a'") "})",
	};

	check(cases, nitems(cases));
}

static void
marks_variables(void **state UNUSED)
{
	static const char *const cases[] = {
		SH "FOO=" S("abc") " BAR=" S("'a b'") " ./run --fast",
		SH "cd x && export A=" S("\"a \\\" b\"") "; make",
		SH "a=" S("1") " b=" S("x") " run; c=" S("y\\ z") "\nd=" S("w"),
		SH "A=" S("'it'\\''s a'") " run",
		SH "A=" S("a\"b c\"d") " run",
		SH "A=" S("'$ECRET'") " B=" S("$ecret") " run",
		SH "sh -c 'A=" S("b") " run B=" S("c") "' && echo done",
		SH "docker run -e \"A=" S("a b") "\" image",
		"bash" ARG "-l" ARG "-c" ARG "A=" S("b") " run",
		"bash" ARG "-lc" ARG "--" ARG "a=" S("b") " run",
		SH "exec bash -c \"$1\"" ARG "sh" ARG "a=" S("b") " C=" S("d") " run",
		"curl" ARG "-c" ARG "jar" ARG "-d" ARG "A=" S("a b"),
		"env" ARG "A=" S("a b;c") ARG "b=" S("c") ARG "run",
		SH "psql \"host=h password=" S("pw") " dbname=d\"",
		SH "curl -d 'user=me&password=" S("pw") "' url",
		"-c" ARG "connect(password=" S("'a b'") ", port=1)",
		"-c" ARG "env['API_KEY'] = " S("'a'") "\nsecret = " S("b"),
		"-c" ARG "os.environ[\"API_KEY\"]=" S("\"pw23aaaa\"") "; run()",
		SH "python3 -c \"env[\\\"token\\\"]=" S("\\\"a\\\"") "\"",
	};

	check(cases, nitems(cases));
}

static void
marks_options(void **state UNUSED)
{
	static const char *const cases[] = {
		"x" ARG "--password" ARG S("a b") ARG "file",
		"x" ARG "--token=" S("a b") ARG "file",
		"x" ARG "-Ddb.password=" S("pw") ARG "-api-key" ARG S("-k"),
		SH "x --client-secret \\\n  " S("'a b'") " --pass " S("p") " f",
		"-c" ARG "run(['x', '--token', " S("'abc'") "])",
		"curl" ARG "-u" ARG "me:" S("a b") ARG "url",
		"curl" ARG "-ume:" S("pw") ARG "--user=me:" S("pw") ARG "url",
		SH "curl -fsSLu me@corp:" S("pw") " -U 'me:" S("a b") "' url",
		SH "curl -u " S("0123456789abcdef") ": url",
		SH "mysql -u root -p" S("pw") " db; mkdir -p dir",
		"sshpass" ARG "-p" ARG S("pw") ARG "ssh" ARG "-p" ARG "22",
		SH "docker login -u me -p " S("pw") " host",
		SH "redis-cli -a " S("pw") " ping",
		SH "echo " S("pw") " | docker login --password-stdin host",
		SH "aws configure set aws_secret_access_key " S("abc"),
		SH "npm config set //r/:_authToken " S("pw27aaaa") " -g",
		"npm" ARG "set" ARG "//r:80/a/:_password" ARG S("pw") ARG "-g",
		SH "npm config set '//r/:_auth' " S("'pw'"),
		"curl -b " S("session=pw20aaaa"),
		"curl" ARG "-b" ARG S("session=pw20aaaa") ARG "url",
		SH "curl -b " S("session=pw20aaaa") " url",
		SH "curl -sb " S("a=pw") " url; curl -b" S("a=pw") " url",
		SH "curl url \\\n -b " S("a=pw") " -b " S("'b=1; c=2'"),
		SH "psql -c \"ALTER USER me PASSWORD " S("'a b'") "\"",
	};

	check(cases, nitems(cases));
}

static void
marks_tokens(void **state UNUSED)
{
	static const char *const cases[] = {
		"x" ARG S("ghp_0123456789abcdefghij") ARG S("eyJhbGciOiJ9.e30.c2ln"),
		"-----BEGIN EC PRIVATE KEY-----" S("\nYWJj\n") "-----END",
	};

	check(cases, nitems(cases));
}

static void
leaves_what_ran(void **state UNUSED)
{
	static const char *const cases[] = {
		"",
		"dd" ARG "if=/dev/zero" ARG "of=/x" ARG "bs=1M",
		SH "pip install a==1.2 && ls --color=auto && sort --key 2 -u f",
		SH "A=$(cat f) B=\"$(id)\" TOKEN=$OTHER run; test $A == b",
		SH "curl -H \"Authorization: Bearer $TOKEN\" -u me:$PW url",
		SH "x --password-file f --max-tokens 5 --no-password db",
		SH "docker run -u 1000:1000 -p 80:80 repo/auth:1.2 date -u +%H:%M",
		SH "git clone ssh://git@host:22/repo git@host:a/b",
		SH "git clone ssh://git@host git@host:path; git checkout -b fix",
		SH "curl -obuild https://host/a@b; env['TOKEN']==x",
		SH "curl http://host:8080/@scope/a http://[::1]/a@b",
		"python3" ARG "-c" ARG "x=f(1)\ntoken = get()\nprint(x, end='')",
		"cp" ARG "my_token" ARG "/etc/passwd" ARG "task-0123456789abcdef0",
	};

	check(cases, nitems(cases));
}
/* clang-format on */

static void
marks_all_that_it_does_not_read(void **state UNUSED)
{
	static unsigned char marks[MASK_PATTERN_MAX + 2];
	static char text[sizeof(marks)];

	memset(text, ' ', sizeof(text));
	mask_pattern_mark(text, marks, sizeof(text));
	assert_memory_equal(marks + MASK_PATTERN_MAX - 1, "\0\1\1", 3);
}

static void
knows_secret_names(void **state UNUSED)
{
	assert_true(mask_pattern_is_secret_name("db.Password"));
	assert_true(mask_pattern_is_secret_name("apiKey"));
	assert_false(mask_pattern_is_secret_name("token_budget"));
	assert_false(mask_pattern_is_secret_name("bypass"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(marks_urls),
		cmocka_unit_test(marks_headers),
		cmocka_unit_test(marks_variables),
		cmocka_unit_test(marks_options),
		cmocka_unit_test(marks_tokens),
		cmocka_unit_test(leaves_what_ran),
		cmocka_unit_test(marks_all_that_it_does_not_read),
		cmocka_unit_test(knows_secret_names),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
