/* spaced.yaml, as people write it and as they get it wrong. */

#include <sys/syscall.h>
#include <sys/wait.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "config/config.h"
#include "confine/confine.h"
#include "common.h"

#define TEMPLATE "templates:\n  t:\n    "
#define CLUSTER                                                             \
	"ca: {cert: /a, key: /b}\ncluster:\n tls: {ca: /a, cert: /b, key: " \
	"/c}\n"
#define MEMBER CLUSTER " node: a\n listen: 192.0.2.1:1\n"

static char error[CONFIG_ERROR_SIZE];

static struct config *
parse_bytes(const void *text, size_t len)
{
	struct config *config = config_parse("f", text, len, error);

	assert_string_equal(error, "");
	assert_non_null(config);
	return (config);
}

static struct config *
parse(const char *text)
{
	return (parse_bytes(text, strlen(text)));
}

static void
refuse(const void *text, size_t len, int line, const char *reason)
{
	char where[32];

	snprintf(where, sizeof(where), line > 0 ? "f:%d: " : "f:", line);
	if (config_parse("f", text, len, error) != NULL ||
	    strncmp(error, where, strlen(where)) != 0 ||
	    strstr(error, reason) == NULL)
		fail_msg("wanted \"%s%s\", got \"%s\"", where, reason, error);
}

static void
check_defaults(struct config *c)
{
	const struct template_config *t = config_template(c, "default");

	assert_string_equal(c->socket, "/run/spaced/spaced.sock");
	assert_string_equal(c->state_dir, "/var/lib/spaced");
	assert_string_equal(c->image_dir, "/var/lib/spaced/images");
	assert_string_equal(c->audit_log, "/var/log/spaced/audit.jsonl");
	assert_true(c->uid_base == 0 && c->vmm.path == NULL);
	assert_true(c->vmm.driver == DRIVER_AUTO && c->vmm.accel == ACCEL_AUTO);
	assert_true(c->limits.sandboxes == 200 &&
	    c->limits.memory == LIMIT_AUTO && c->limits.disk == LIMIT_AUTO);
	assert_true(c->ntemplates == 1 && c->nclients == 0);
	assert_string_equal(t->image, "default");
	assert_true(t->cpus == 1 && t->memory == 512 * MIB &&
	    t->disk == 8 * GIB && t->pool == 2 && t->setup_timeout == 600000 &&
	    t->durable && t->pool_max == 16);
	assert_int_equal(t->env.n + t->nvolumes + t->setup.n, 0);
	assert_int_equal(t->supervise.checkpoint, 0);
	config_free(c);
}

static void
fills_in_defaults(void **state UNUSED)
{
	static const char *const empty[] = { "", "# nothing", "---\n", "{}",
		"\xef\xbb\xbf", "%YAML 1.1\n---\nvmm:\n...\n---\n",
		"socket:\nvmm: ~\nlimits: {}\ntemplates: []\nclients: null\n",
		"templates:\n  default:\n    env:\n    setup:\n    volumes:\n",
		"templates: {default: {env: {}, setup: [], volumes: []}}" };
	char example[8192];

	for (size_t i = 0; i < nitems(empty); i++)
		check_defaults(parse(empty[i]));
	check_defaults(parse_bytes(NULL, 0));
	assert_int_equal(
	    file_read(AT_FDCWD, "etc/spaced.yaml", example, sizeof(example)),
	    0);
	check_defaults(parse(example));
}

static const char full[] =
    "x-small: &small {memory: 128M, cpus: 2, pool: 9}\n"
    "x-big: &big {<<: *small, memory: 1.5 GiB, disk: 100.1M}\n"
    "state_dir: /srv//spaced/./\n"
    "uid_range: 200000 - 265535\n"
    "vmm: {driver: qemu, accel: KVM, path: /opt/qemu}\n"
    "limits: {sandboxes: \"7\", disk: 64M}\n"
    "clients:\n"
    "  agents: {unix_group: 1000, templates: py}\n"
    "  nobody:\n"
    "templates:\n"
    "  py:\n"
    "    pool: 0\n"
    "    <<: [*big, *small]\n"
    "    env: {A: 1.10, B: no, C: , D: 007, E: \"null\", F: a=b}\n"
    "    volumes: {/data/: corpus, /data2: corpus}\n"
    "    setup: |\n"
    "      echo a\n"
    "      echo b\n"
    "    setup_timeout: 1h30m\n"
    "    supervise: {checkpoint: 1m, health: true, interval: 2s,\n"
    "      timeout: 500ms, keep: 7}\n"
    "  listed: {env: [A=1, AB=], setup: [true, \"a: b\"], supervise: {}}\n";

static void
check_strings(const struct strings *list, const char *expected)
{
	char joined[256] = "";

	for (size_t i = 0, len = 0; i < list->n; i++)
		len += snprintf(
		    joined + len, sizeof(joined) - len, "%s|", list->v[i]);
	assert_string_equal(joined, expected);
}

static void
check_full(struct config *c)
{
	const struct template_config *t = config_template(c, "py");
	const struct client_config *client = config_client(c, "agents");

	assert_string_equal(c->image_dir, "/srv/spaced/images");
	assert_int_equal(c->uid_base, 200000);
	assert_true(c->vmm.driver == DRIVER_QEMU && c->vmm.accel == ACCEL_KVM);
	assert_string_equal(c->vmm.path, "/opt/qemu");
	assert_true(
	    t->line == 11 && t->pool == 0 && t->pool_max == 0 && t->cpus == 2);
	assert_true(t->memory == 1536 * MIB && t->disk == 101 * MIB);
	check_strings(&t->env, "A=1.10|B=no|C=|D=007|E=null|F=a=b|");
	check_strings(&t->setup, "echo a\necho b\n|");
	assert_true(t->nvolumes == 2 && t->setup_timeout == 5400000);
	assert_string_equal(t->volumes[0].path, "/data");
	assert_string_equal(t->volumes[0].image, "corpus");
	assert_true(t->supervise.checkpoint == 60000 &&
	    t->supervise.interval == 2000 && t->supervise.timeout == 500 &&
	    t->supervise.keep == 7);
	assert_string_equal(t->supervise.health, "true");
	t = config_template(c, "listed");
	assert_true(t->supervise.checkpoint == 300000 &&
	    t->supervise.interval == 30000 && t->supervise.timeout == 30000 &&
	    t->supervise.keep == 3);
	assert_null(t->supervise.health);
	check_strings(&t->env, "A=1|AB=|");
	check_strings(&t->setup, "true|a: b|");
	assert_null(config_template(c, "default"));
	assert_string_equal(client->unix_group, "1000");
	assert_true(client->gid == (gid_t)-1 && client->sandboxes == 7);
	assert_true(strings_contain(&client->templates, "py"));
	assert_int_equal(config_client(c, "nobody")->templates.n, 0);
	config_free(c);
}

struct encoding {
	const char *mark, *newline;
	size_t width, offset;
};

static void
encode(struct buf *b, const struct encoding *e, const char *text)
{
	char unit[2] = "";

	for (; *text != '\0'; text++)
		for (size_t i = 0; i < (*text == '\n' ? strlen(e->newline) : 1);
		     i++) {
			unit[e->offset] = *text == '\n' ? e->newline[i] : *text;
			buf_add(b, unit, e->width);
		}
}

static void
reads_every_encoding(void **state UNUSED)
{
	static const struct encoding encodings[] = { { "", "\n", 1 },
		{ "", "\r\n", 1 }, { "", "\r", 1 },
		{ "\xef\xbb\xbf", "\r\n", 1 }, { "\xff\xfe", "\r\n", 2 },
		{ "\xfe\xff", "\n", 2, 1 } };
	const struct encoding *e;
	struct buf b = { 0 };

	for (e = encodings; e < encodings + nitems(encodings); e++) {
		buf_add(&b, e->mark, strlen(e->mark));
		encode(&b, e, full);
		check_full(parse_bytes(b.data, b.len));
		encode(&b, e, "socket: \x01\n");
		refuse(b.data, b.len, 23, "control characters");
		buf_free(&b);
	}
}

static const struct {
	const char *text;
	int line;
	const char *reason;
} mistakes[] = {
	{ "\nsokcet: /a", 2, "key \"sokcet\"; did you mean \"socket\"?" },
	{ "State-Dir: /a", 1, "did you mean \"state_dir\"?" },
	{ TEMPLATE "mem: 1G", 3, "in t; did you mean \"memory\"?" },
	{ TEMPLATE "x-a: 1", 3, "unknown key" },
	{ "\"\\e[2J\": 1", 1, "\\x1b[2J" },
	{ "vmm:\nlimits:\nvmm:", 3, "key \"vmm\", first given on line 1" },
	{ "vmm:\n\taccel: kvm", 2, "indent with spaces" },
	{ "vmm:\nsocket:/a\nlimits:", 2, "space after the colon" },
	{ "\nsocket:\xc2\xa0/a\nvmm: {}", 2, "no-break space" },
	{ "vmm:\n\xc2\xa0path: /a", 2, "no-break space" },
	{ "vmm: a\n  accel: kvm", 2, "indentation" },
	{ "vmm:\nsocket: \"/a\n\n", 3, "begins on line 2" },
	{ "vmm: {accel: kvm\n", 1, "expected ',' or '}'" },
	{ "vmm:\n---\nlimits:", 2, "second document" },
	{ "\nsocket: /caf\xe9/a", 2, "UTF-8" },
	{ "socket: \"/a\\0b\"", 1, "NUL" },
	{ "socket: !env S", 1, "unknown tag" },
	{ "[a]: b", 1, "plain text" },
	{ "- a", 1, "not a list" },
	{ "vmm: qemu", 1, "vmm: expected \"key: value\"" },
	{ "vmm: *v", 1, "no anchor &v" },
	{ "x-a: &a [*a]", 1, "no anchor &a" },
	{ "vmm: {<<: a}", 1, "takes a mapping" },
	{ "x-a: &a big\nlimits: {disk: *a}", 2, "disk: expected a size" },
	{ "vmm: {accel: tcg}", 1, "auto, kvm or emulate, not \"tcg\"" },
	{ "vmm: {driver: firecracker, accel: emulate}", 1, "cannot emulate" },
	{ "vmm: {path: /a/firecracker-v1, accel: emulate}", 1,
	    "cannot emulate" },
	{ "vmm:\n  network_rate: 10M", 2, "only the firecracker driver" },
	{ "vmm: {kernel_options: a -- b}", 1, "one line of ASCII" },
	{ "vmm: {kernel_options: \"a\\nb\"}", 1, "one line of ASCII" },
	{ "socket: [/a]", 1, "not a list" },
	{ "socket: a.sock", 1, "not an absolute path" },
	{ "socket: /run/", 1, "names a folder" },
	{ "state_dir: ~/a", 1, "not an absolute path" },
	{ "state_dir: ''", 1, "not an absolute path" },
	{ "state_dir: /.", 1, "itself" },
	{ "state_dir: \"/a\\nb\"", 1, "control characters" },
	{ "socket: /a\naudit_log: //a", 2, "same file" },
	{ "uid_range: 0", 1, "room for 65536 uids" },
	{ "uid_range: 200000-265534", 1, "room for" },
	{ "uid_range: 4294901760", 1, "room for" },
	{ "uid_range: 200000-", 1, "room for" },
	{ "limits: {sandboxes: 0}", 1, "from 1 to 2000" },
	{ "\nlimits: {memory: 256M}", 2, "default needs 512M" },
	{ TEMPLATE "durable: maybe", 3, "expected true or false" },
	{ TEMPLATE "memory: 512", 3, "such as 512M" },
	{ TEMPLATE "cpus: 0.5", 3, "whole number" },
	{ TEMPLATE "pool: -1", 3, "whole number" },
	{ TEMPLATE "poolmax: 3", 3, "did you mean \"pool_max\"" },
	{ TEMPLATE "pool_max: 1", 3, "less than pool (2)" },
	{ TEMPLATE "image: ../a", 3, "not a name" },
	{ TEMPLATE "setup_timeout: 0", 3, "duration" },
	{ TEMPLATE "supervise: yes", 3, "supervise" },
	{ TEMPLATE "supervise: {checkpoint: 0}", 3, "duration" },
	{ TEMPLATE "supervise: {keep: 0}", 3, "whole number" },
	{ TEMPLATE "supervise: {helth: x}", 3, "health" },
	{ TEMPLATE "supervise: {health: [a, b]}", 3, "one value" },
	{ TEMPLATE "setup:\n    - a\n    - echo a: b", 5, "quote" },
	{ TEMPLATE "env: {A=1}", 3, "write NAME: value" },
	{ TEMPLATE "env: {A: [1]}", 3, "A: expected one value" },
	{ TEMPLATE "env: [A]", 3, "NAME=value" },
	{ TEMPLATE "env: [A=1, A=2]", 3, "again" },
	{ TEMPLATE "volumes: {data: a}", 3, "not an absolute path" },
	{ TEMPLATE "volumes: {/: a}", 3, "itself" },
	{ TEMPLATE "volumes: {/a/../proc: a}", 3, "without \"..\"" },
	{ TEMPLATE "volumes: {//proc/a: a}", 3, "guest's kernel" },
	{ TEMPLATE "volumes: {/a: }", 3, "name the image" },
	{ TEMPLATE "volumes: {/a: /srv/a}", 3, "not a name" },
	{ TEMPLATE "volumes: {/a: a,\n     /a/: b}", 4, "/a on line 3" },
	{ TEMPLATE "volumes: {/a/b: a, /a: b}", 3, "overlaps" },
	{ TEMPLATE "volumes: {a, b, c, d, e, f, g, h, i}", 3, "most is 8" },
	{ "templates:\n  a b:", 2, "not a name" },
	{ "clients:\n  root:", 2, "taken" },
	{ "clients: {a: {unix_group: ''}}", 1, "not a group" },
	{ "clients:\n  a:\n    templates:\n    - default\n    - defualt", 5,
	    "unknown template \"defualt\"; did you mean \"default\"?" },
	{ CLUSTER, 2, "node is missing" },
	{ CLUSTER " node: a\n listen: 0.0.0.0:1", 5, "this host's own" },
	{ CLUSTER " node: a\n listen: a:1", 5, "an address and a port" },
	{ MEMBER " etcd: 192.0.2.1:2379", 6, "begins with https://" },
	{ MEMBER " etcd: https://me:pw@e", 6, "no user" },
	{ MEMBER " etcd: http://192.0.2.1:2379", 6, "off loopback" },
	{ MEMBER " etcd: https://e\n lease: 1s", 7, "5s" },
	{ MEMBER " etcd: https://e\n store: {url: https://s/}", 7, "bucket" },
	{ MEMBER " etcd: https://e\n store: {url: https://b.s, key_file: /a,\n"
		 "  addressing_style: virtual}",
	    2, "together" },
	{ MEMBER " etcd: https://e\n snapshot_key_file: /a", 2, "together" },
	{ "cluster: {node: a, listen: 192.0.2.1:1, etcd: https://e,\n"
	  "  tls: {ca: /a, cert: /b, key: /c}}",
	    1, "add a ca section" },
};

static void
names_each_mistake(void **state UNUSED)
{
	char *text;

	for (size_t i = 0; i < nitems(mistakes); i++)
		refuse(mistakes[i].text, strlen(mistakes[i].text),
		    mistakes[i].line, mistakes[i].reason);
	refuse("vmm:\n\0", 6, 2, "control characters");
	config_free(parse(text = xasprintf("socket: /%0106d", 0)));
	free(text);
	text = xasprintf("socket: /%0107d", 0);
	refuse(text, strlen(text), 1, "too long");
	free(text);
}

/* head, then part with "@" as its number and "^" as the one before. */
static void
repeat(struct buf *b, const char *head, const char *part, size_t count)
{
	buf_add(b, head, strlen(head));
	for (size_t i = 1; i <= count; i++)
		for (const char *p = part; *p != '\0'; p++)
			if (*p == '@' || *p == '^')
				b->len += snprintf(buf_reserve(b, 32), 32,
				    "%zu", i - (*p == '^'));
			else
				buf_add(b, p, 1);
}

static void
refuses_the_absurd(void **state UNUSED)
{
	static const struct {
		const char *head, *part;
		size_t count;
		const char *reason;
	} cases[] = {
		{ "", "#", CONFIG_SIZE_MAX + 1, "larger than 1024 KiB" },
		{ "", "[", CONFIG_SIZE_MAX, "levels deep" },
		{ "", "{a: ", 200000, "levels deep" },
		{ "", "- ", 400000, "levels deep" },
		{ "", "%TAG !@! a\n", 50000, "%TAG" },
		{ "- &0 a\n", "- &@ [*^]\n", 40000, "levels deep" },
		{ "- &0 a\n", "- &@ [*^,*^,*^,*^]\n", 25, "too many values" },
		{ "- &0 {a: 1}\n", "- &@ {<<: *^, k@: 1}\n", 20000, "" },
		{ "x-a: [", "a,", 500000, "too many values" },
		{ "", "k@:\n", 100000, "unknown key" },
		{ "templates:\n", " t@:\n", 50000, "too many" },
		{ TEMPLATE "setup: ", "a", 128 * KIB, "shorter than 128K" },
	};
	struct buf b = { 0 };

	for (size_t i = 0; i < nitems(cases); i++) {
		repeat(&b, cases[i].head, cases[i].part, cases[i].count);
		refuse(b.data, b.len, 0, cases[i].reason);
		buf_free(&b);
	}
}

static void
needs_only_memory(void **state UNUSED)
{
	static const struct syscall_rule memory[] = { ALLOW(brk), ALLOW(mmap),
		ALLOW(mremap), ALLOW(munmap), ALLOW(madvise), ALLOW(exit_group),
		SYSCALLS_END };
	static const struct syscall_rule *const lists[] = { memory, NULL };
	struct buf b = { 0 };
	int status;
	pid_t pid;

	repeat(&b, "templates:\n", " t@: {env: {A: 1}}\n", 1000);
	if ((pid = fork()) == 0) {
		confine_syscalls(lists);
		for (size_t i = 0; i < nitems(mistakes); i++)
			config_parse("f", mistakes[i].text,
			    strlen(mistakes[i].text), error);
		syscall(SYS_exit_group,
		    config_parse("f", full, strlen(full), error) == NULL ||
			config_parse("f", b.data, b.len, error) == NULL);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	buf_free(&b);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(needs_only_memory),
		cmocka_unit_test(fills_in_defaults),
		cmocka_unit_test(reads_every_encoding),
		cmocka_unit_test(names_each_mistake),
		cmocka_unit_test(refuses_the_absurd),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
