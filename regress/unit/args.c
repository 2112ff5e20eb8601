/* spacectl's command line. */

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/util.h"
#include "ipc/attr.h"
#include "../../spacectl/commands.h"

static struct args args;
static struct buf request;

/* Words are split at spaces. */
static int
parse(const char *line)
{
	static char text[256], *argv[32];
	char *rest = text;

	args_free(&args);
	snprintf(text, sizeof(text), "%s", line);
	for (size_t i = 0; (argv[i] = strsep(&rest, " ")) != NULL; i++)
		continue;
	return (args_parse(&args, commands, argv));
}

static struct attrs
encoded(const char *line)
{
	struct attrs attrs;

	assert_int_equal(parse(line), 0);
	buf_free(&request);
	args_encode(&args, args.command->options, &request);
	assert_int_equal(attrs_parse(&attrs, request.data, request.len), 0);
	return (attrs);
}

static void
options_end_at_the_program(UNUSED void **state)
{
	static const char *const lines[] = {
		"exec -it -u me box -- ls --json --",
		"exec -ti --user=me box ls --json --",
		"exec box -itume ls --json --",
		"-s x exec -i --tty --user me -- box ls --json --",
	};

	for (size_t i = 0; i < nitems(lines); i++) {
		assert_int_equal(parse(lines[i]), 0);
		assert_true(args_has(&args, OPT_STDIN));
		assert_true(args_has(&args, OPT_TTY));
		assert_false(args_has(&args, OPT_JSON));
		assert_string_equal(args.options[OPT_USER].text, "me");
		assert_int_equal(args.count, 4);
		assert_string_equal(args.words[0], "box");
		assert_string_equal(args.words[1], "ls");
		assert_string_equal(args.words[3], "--");
		assert_null(args.words[4]);
	}
	assert_int_equal(parse("inspect box --json"), 0);
	assert_string_equal(args.command->name, "show");
	assert_true(args_has(&args, OPT_JSON));
}

static void
values_become_attributes(UNUSED void **state)
{
	struct attrs attrs;

	setenv("MINE", "a=b", 1);
	unsetenv("UNSET");
	attrs = encoded("run -e MINE -e UNSET -e X= --ttl 1s --ttl 2m "
			"--timeout 0 --label a=1 -l b=2 true");
	assert_string_equal(attrs_string(&attrs, A_ENV), "MINE=a=b");
	assert_int_equal(attrs_count(&attrs, A_ENV), 2);
	assert_int_equal(attrs_count(&attrs, A_LABEL), 2);
	assert_int_equal(attrs_number(&attrs, A_TTL, 0), 120000);
	assert_int_equal(attrs_count(&attrs, A_TIMEOUT), 0);
	attrs = encoded("set box --ttl 0");
	assert_int_equal(attrs_number(&attrs, A_TTL, 1), 0);
}

static void
signals_are_spelled_as_kill_and_docker_do(UNUSED void **state)
{
	static const char *const lines[] = { "kill -19 b 1", "kill -STOP b 1",
		"kill -stop b 1", "kill -SIGSTOP b 1", "kill -s STOP b 1",
		"-s sock kill b 1 --signal=19" };
	struct attrs attrs;

	for (size_t i = 0; i < nitems(lines); i++) {
		attrs = encoded(lines[i]);
		assert_int_equal(attrs_number(&attrs, A_SIGNAL, 0), SIGSTOP);
	}
	assert_int_equal(args_signal("65"), -1);
	assert_int_equal(args_signal("SIG"), -1);
}

static void
mistakes_are_named(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "lsit", "lsit" },
		{ "list --al", "--al" },
		{ "list -aZ", "-Z" },
		{ "list --all=yes", "no value" },
		{ "list extra", "extra" },
		{ "create --name", "needs a value" },
		{ "create --ttl soon", "soon" },
		{ "create --label =v", "KEY=VALUE" },
		{ "create --timeout 1s", "--timeout" },
		{ "kill -BOGUS b 1", "BOGUS" },
		{ "audit --after -1", "number" },
		{ "exec box --", "too few" },
		{ "--json", "no command" },
	};

	for (size_t i = 0; i < nitems(cases); i++) {
		assert_int_equal(parse(cases[i][0]), -1);
		assert_non_null(strstr(args.why, cases[i][1]));
	}
}

static void
ports(UNUSED void **state)
{
	static const char *const bad[] = { "", "0", "80:0", "65536", ":80",
		"80:", "1:2:3", "http", "-1:80" };
	uint16_t local, port;

	assert_int_equal(args_ports("65535", &local, &port), 0);
	assert_true(local == 65535 && port == 65535);
	assert_int_equal(args_ports("0:80", &local, &port), 0);
	assert_true(local == 0 && port == 80);
	for (size_t i = 0; i < nitems(bad); i++)
		assert_int_equal(args_ports(bad[i], &local, &port), -1);
}

static void
guest_paths(UNUSED void **state)
{
	static const char *const local[] = { "", "file", "./a:b", "/a:b", ":b",
		"a/b:c" };

	assert_string_equal(args_guest_path("box:/a:b"), "/a:b");
	assert_string_equal(args_guest_path("0f:"), "");
	for (size_t i = 0; i < nitems(local); i++)
		assert_null(args_guest_path(local[i]));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(options_end_at_the_program),
		cmocka_unit_test(values_become_attributes),
		cmocka_unit_test(signals_are_spelled_as_kill_and_docker_do),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(ports),
		cmocka_unit_test(guest_paths),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
