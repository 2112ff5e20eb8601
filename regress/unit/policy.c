/* Names, addresses, paths and verdicts.  No packet is sent. */

#include "policy/policy_path.h"
#include "egress_fixture.h"

static const char text[] =
    "credentials:\n"
    "  k: {env: K, header: X}\n"
    "  l: {env: L, header: X}\n"
    "  db: {env: D, postgres_user: u}\n"
    "groups:\n"
    "  api:\n"
    "    - {host: api.test, ports: [80, 443], methods: [GET, TRACE],\n"
    "       paths: [/repos/*, /a, '/@s%2fn'], credential: k,\n"
    "       redact: {headers: A}}\n"
    "    - {host: api.test, paths: [/repos/keys*, /pub/x], action: deny}\n"
    "    - {host: api.test, paths: [/pub/*, /repos/*], redact: {patterns: b}}\n"
    "  other: {host: api.test, paths: /repos/two, credential: l}\n"
    "  wild:\n"
    "    - {host: '*.example.org', ports: [80, 443], networks: 10.1.0.0/16}\n"
    "    - {host: bad.example.org, action: deny}\n"
    "    - {host: half.example.org, ports: 80, action: deny}\n"
    "    - {networks: [10.1.9.0/24, 9.9.9.9], action: deny}\n"
    "    - {host: pinned.example.org, protocol: tls}\n"
    "  narrow:\n"
    "    - {host: '*'}\n"
    "    - {host: api.test, paths: /in/*, networks: 10.2.0.0/16}\n"
    "    - {host: api.test, paths: /far/*, resolve: proxy}\n"
    "    - {host: api.test, paths: /users, methods: GET, redact: {patterns: "
    "a}}\n"
    "    - {host: api.test, paths: /both/*, networks: 10.2.0.0/16,\n"
    "       redact: {patterns: b}}\n"
    "  asking:\n"
    "    - {host: api.test, ports: [80, 443]}\n"
    "    - {host: api.test, methods: DELETE, action: ask}\n"
    "    - {host: api.test, paths: /vault/*, action: ask}\n"
    "    - {host: api.test, paths: /vault/key, action: deny}\n"
    "    - {host: only.test, action: ask}\n"
    "    - {host: ssh.test, ports: 22, protocol: tcp, action: ask}\n"
    "  trial:\n"
    "    - {host: api.test}\n"
    "    - {host: api.test, methods: POST, paths: /chat/*, safe: true}\n"
    "    - {host: read.test, ports: 5432, protocol: tcp, safe: true}\n"
    "  tunnel: {host: '*', protocol: tls}\n"
    "  raw:\n"
    "    - {host: ssh.test, ports: 22, protocol: tcp}\n"
    "    - {host: db.test, ports: 5432, protocol: postgres, credential: db}\n"
    "    - {networks: 192.0.2.0/24, ports: 25, protocol: tcp}\n"
    "    - {host: 192.0.2.9}\n"
    "upstream:\n"
    "  internal_networks: [8.8.4.0/24]\n"
    "  proxy: {url: 'http://p.test', credential: l,\n"
    "          except: ['*.example.org', 10.0.0.0/8]}\n";

static struct config *config;
static struct policy *policy;
static struct verdict verdict;

#define GROUPS(...) \
	use_groups( \
	    (char *[]){ __VA_ARGS__ }, nitems(((char *[]){ __VA_ARGS__ })))

static void
use_groups(char *const groups[], size_t n)
{
	policy_free(policy);
	policy = policy_new(config->egress, groups, n);
}

static struct host
host_of(const char *name)
{
	struct host host;

	assert_int_equal(host_parse(&host, name, strlen(name)), 0);
	return (host);
}

static int
request(const char *method, const char *name, uint16_t port, const char *target)
{
	struct host host = host_of(name);
	struct policy_request r = { &host, port, port != 80, method,
		strlen(method), target, strlen(target) };

	return (policy_request(policy, &r, &verdict));
}

static int
get(const char *target)
{
	return (request("GET", "api.test", 443, target));
}

static int
lookup(const char *name, struct address *answer)
{
	struct host host = host_of(name);

	return (policy_dns(policy, &host, answer, &verdict));
}

static int
connection(const char *name, uint16_t port, const struct address *dialled)
{
	struct host host = host_of(name);

	return (policy_connect(policy, &host, port, dialled, &verdict));
}

static int
resolves_to(const char *name, const char *address)
{
	struct host host = host_of(address);
	struct network self = { host_of("1.2.3.4").address, 128 };

	assert_true(request("GET", name, 443, "/pub/a"));
	return (policy_address(policy, &host.address, 443,
	    &(struct networks){ &self, 1 }, &verdict));
}

static void
hosts_have_one_form(UNUSED void **state)
{
	static const char *const same[][2] = { { "API.Test.", "api.test" },
		{ "_srv._tcp.xn--bcher-kva.a1", "_srv._tcp.xn--bcher-kva.a1" },
		{ "1.2.3.4.", "1.2.3.4" }, { "[::FFFF:102:304]", "1.2.3.4" },
		{ "[2001:DB8:0::1]", "2001:db8::1" },
		{ "1.2.3.4x", "1.2.3.4x" } };
	static const char *const bad[] = { "", ".", "a..b", ".a", "a..", "a b",
		"a\n", "*.a", "a/b", "u@a", "\xc3\xbc.a", "127.1", "2130706433",
		"0x7f.0.0.1", "0177.0.0.1", "1.2.3.0X4", "a.1", "1.2.3.256",
		"[1.2.3.4]", "[::1", "fe80::1%lo", "a:80" };
	char name[300];
	struct host host;

	for (size_t i = 0; i < nitems(same); i++) {
		host = host_of(same[i][0]);
		assert_string_equal(host.name, same[i][1]);
	}
	for (size_t i = 0; i < nitems(bad); i++)
		if (host_parse(&host, bad[i], strlen(bad[i])) != -1)
			fail_msg("took %s", bad[i]);
	assert_int_equal(host_parse(&host, "a.test\0.evil", 12), -1);
	assert_int_equal(host_parse(&host, "::1\0x", 5), -1);

	memset(name, 'a', sizeof(name));
	assert_int_equal(host_parse(&host, name, 63), 0);
	assert_int_equal(host_parse(&host, name, 64), -1);
	for (size_t i = 50; i < sizeof(name); i += 50)
		name[i] = '.';
	assert_int_equal(host_parse(&host, name, 253), 0);
	assert_int_equal(host_parse(&host, name, 254), -1);
}

static void
authorities_give_a_port(UNUSED void **state)
{
	static const struct {
		const char *text;
		int port;
	} cases[] = { { "a.b", 7 }, { "a.b:", 7 }, { "a.b:443", 443 },
		{ "[::1]", 7 }, { "[::1]:80", 80 }, { "::1", -1 },
		{ "a.b:0", -1 }, { "a.b:65536", -1 }, { "a.b:4294967739", -1 },
		{ "a.b:+1", -1 }, { ":80", -1 }, { "a:1:2", -1 } };
	struct host host;
	uint16_t port;

	for (size_t i = 0; i < nitems(cases); i++) {
		port = 7;
		assert_int_equal(
		    host_parse_authority(&host, &port, cases[i].text,
			strlen(cases[i].text)) == 0 ?
			port :
			-1,
		    cases[i].port);
	}
}

/* Snapshots hold both, so neither may ever change. */
static void
addresses_and_placeholders_are_fixed(UNUSED void **state)
{
	char name[ADDRESS_SIZE];
	struct network tiny;
	struct address address = address_synthetic(
	    &config->egress->upstream.dns_pool, "api.example.com");

	assert_string_equal(address_format(name, &address), "198.18.197.188");
	assert_string_equal(
	    egress_credential(config->egress, "db")->placeholder,
	    "spaced-placeholder-08914e07bdaaefe4");
	assert_int_equal(network_parse(&tiny, "10.0.0.4/30"), 0);
	for (int i = 0; i < 100; i++) {
		snprintf(name, sizeof(name), "h%d", i);
		assert_in_range(address_synthetic(&tiny, name).bytes[15], 5, 6);
	}
}

static void
no_groups_allow_nothing(UNUSED void **state)
{
	struct address answer;

	GROUPS("absent", "narrow");
	assert_false(lookup("api.test", &answer));
	assert_false(get("/a"));
	assert_non_null(strstr(verdict.reason, "no egress rules"));
	assert_false(
	    policy_uses(policy, egress_credential(config->egress, "l")));
}

static void
wildcards_match_whole_labels_and_deny_wins(UNUSED void **state)
{
	struct address answer;

	GROUPS("wild");
	assert_true(lookup("a.example.org", &answer));
	assert_true(lookup("a.b.c.example.org", &answer));
	assert_false(lookup("example.org", &answer));
	assert_false(lookup("badexample.org", &answer));
	assert_false(lookup("a.example.org.evil", &answer));
	assert_false(lookup("BAD.example.org.", &answer));
	assert_string_equal(verdict.rule->name, "wild:2");
	assert_false(request("GET", "bad.example.org", 80, "/"));
	assert_true(lookup("half.example.org", &answer));
	assert_false(request("GET", "half.example.org", 80, "/"));
	assert_true(request("GET", "half.example.org", 443, "/"));
	assert_false(request("GET", "a.example.org", 8443, "/"));
	assert_non_null(strstr(verdict.reason, "port"));
}

static void
credentials_and_redactions_combine(UNUSED void **state)
{
	GROUPS("api", "other");
	assert_true(get("/repos/one?to=/repos/keys"));
	assert_string_equal(verdict.credential->name, "k");
	assert_string_equal(verdict.rule->name, "api:1");
	assert_int_equal(verdict.nrules, 2);
	assert_true(request("PUT", "api.test", 443, "/repos/one"));
	assert_null(verdict.credential);
	assert_true(verdict.guarded);
	assert_false(get("/repos/two"));
	assert_non_null(strstr(verdict.reason, "two different credentials"));
	assert_true(request("GET", "api.test", 80, "/a"));
	assert_null(verdict.credential);
	assert_false(request("TRACE", "api.test", 443, "/a"));
	assert_true(request("TRACE", "api.test", 443, "/pub/a"));
	assert_false(request("get", "api.test", 443, "/a"));
	assert_false(request("CONNECT", "api.test", 443, "/pub/a"));
	assert_true(
	    policy_uses(policy, egress_credential(config->egress, "k")));
	assert_false(
	    policy_uses(policy, egress_credential(config->egress, "db")));
}

static void
paths_must_agree_however_they_are_read(UNUSED void **state)
{
	static const char *const allowed[] = { "/a", "/a?b", "/pub/",
		"/pub/a/../b", "/pub/a//b", "/pub/a%2Fb", "/pub/100%",
		"/pub/a;v=1", "/@s%2Fn", "/@s%2fn", "/pub/.git/..x",
		"/pub/xy" };
	static const char *const refused[] = { "/ab", "/a/", "/%61", "/@s/n",
		"*", "a", "/repos/keys", "/repos/KEYS/1", "/repos//keys",
		"/repos/./keys", "/repos/%6beys", "/repos/%256beys",
		"/repos/x/../keys", "/repos/x/..%2fkeys",
		"/repos/x/%2e%2E/keys", "/repos/x\\..\\keys",
		"/repos/x/..;/keys", "/repos/;/keys", "/pub/../repos/a",
		"/repos/../pub/a", "/pub/..", "/pub/x/", "/pub/x;a",
		"/pub/x%00", "/pub/x%3f", "/pub/x#", "/pub/../z%2f..%2fpub/a",
		"/pub/a b", "/repos/x/..;%00/keys%2Fa",
		"/repos/x/..;a%2Fb/%6beys", "/repos/x/..%3B%2500/%256beys" };
	char *huge = xasprintf("/pub/%0*d", PATH_LEN_MAX, 0);

	GROUPS("api", "wild");
	for (size_t i = 0; i < nitems(allowed); i++)
		if (!get(allowed[i]))
			fail_msg("%s: %s", allowed[i], verdict.reason);
	for (size_t i = 0; i < nitems(refused); i++)
		if (get(refused[i]))
			fail_msg("allowed %s", refused[i]);
	assert_false(get(huge));
	assert_true(request("GET", "a.example.org", 443, huge));
	assert_true(request("GET", "a.example.org", 443, "/../%2f//"));
	free(huge);
}

static void
no_spelling_borrows_a_rules_networks(UNUSED void **state)
{
	GROUPS("narrow");
	assert_true(get("/in/a%2fb"));
	assert_int_equal(verdict.nrules, 1);
	assert_true(get("/admin"));
	assert_int_equal(verdict.nrules, 0);
	assert_false(get("/in/../admin"));
	assert_false(get("/in/%2e%2e/admin"));
	assert_false(get("/far/../admin"));
	assert_false(get("/admin/../both/a"));
	assert_false(get("/BOTH/a"));
}

static void
no_spelling_escapes_a_redaction(UNUSED void **state)
{
	static const char *const same[] = { "/users", "/USERS", "/users/",
		"/a/../Users" };

	GROUPS("narrow");
	for (size_t i = 0; i < nitems(same); i++) {
		assert_true(get(same[i]));
		assert_int_equal(verdict.nrules, 1);
	}
	assert_true(request("get", "api.test", 443, "/users"));
	assert_int_equal(verdict.nrules, 1);
	assert_true(get("/users2"));
	assert_int_equal(verdict.nrules, 0);
}

/* A model of one common server, apart from the code under test. */
static void
serve(const char *target, char *file)
{
	char decoded[128], *d = decoded, *rest = decoded, *part, *slash;

	for (; *target != '\0'; target += *target == '%' ? 3 : 1)
		*d++ = *target != '%' ?
		    *target :
		    (char)strtol((char[]){ target[1], target[2], 0 }, NULL, 16);
	*d = *file = '\0';
	while ((part = strsep(&rest, "/")) != NULL)
		if (strcmp(part, "..") == 0) {
			if ((slash = strrchr(file, '/')) != NULL)
				*slash = '\0';
		} else if (*part != '\0' && strcmp(part, ".") != 0) {
			sprintf(file + strlen(file), "/%s", part);
		}
}

static void
no_spelling_reaches_a_denied_path(UNUSED void **state)
{
	static const char *const parts[] = { "/", "/", "/..", "/.", "%2f",
		"%2e", "/keys", "/%6beys", "/repos", "/pub", "/y", "." };
	char target[128], file[128], *end;
	int allowed = 0;

	GROUPS("api");
	for (int round = 0; round < 20000; round++) {
		end = stpcpy(target, pick(2) ? "/repos" : "/pub");
		for (int n = pick(6); n >= 0; n--)
			end = stpcpy(end, parts[pick(nitems(parts))]);
		if (!get(target))
			continue;
		allowed++;
		serve(target, file);
		if (strncmp(file, "/repos/keys", 11) == 0 ||
		    strncmp(file,
			verdict.credential != NULL ? "/repos" : "/pub", 4) != 0)
			fail_msg("%s reaches %s", target, file);
	}
	assert_true(allowed > 5000);
}

static void
inward_addresses_need_a_grant(UNUSED void **state)
{
	static const char *const inward[] = { "127.0.0.1", "0.0.0.0",
		"10.1.0.1", "172.31.0.1", "192.168.1.1", "169.254.169.254",
		"100.100.100.200", "168.63.129.16", "198.18.0.1", "224.0.0.1",
		"255.255.255.255", "::", "::1", "fe80::1", "fd00:ec2::254",
		"ff02::1", "::7f00:1", "::ffff:127.0.0.1", "64:ff9b::a9fe:a9fe",
		"64:ff9b:1::1", "2002:7f00:1::", "2001::1", "1.2.3.4",
		"::ffff:1.2.3.4", "64:ff9b::1.2.3.4", "8.8.4.4",
		"64:ff9b::8.8.4.4", "9.9.9.9", "64:ff9b::9.9.9.9" };
	static const char *const outward[] = { "8.8.8.8", "172.32.0.1",
		"100.128.0.1", "2606:4700::1", "64:ff9b::8.8.8.8" };

	GROUPS("api", "wild");
	for (size_t i = 0; i < nitems(inward); i++)
		if (resolves_to("api.test", inward[i]))
			fail_msg("allowed %s", inward[i]);
	for (size_t i = 0; i < nitems(outward); i++)
		assert_true(resolves_to("api.test", outward[i]));
	assert_true(resolves_to("a.example.org", "10.1.0.1"));
	assert_true(resolves_to("a.example.org", "8.8.8.8"));
	assert_false(resolves_to("a.example.org", "10.2.0.1"));
	assert_false(resolves_to("a.example.org", "10.1.9.1"));
	assert_false(request("GET", "10.1.0.1", 443, "/"));
}

static void
inspection_wins_where_a_rule_needs_it(UNUSED void **state)
{
	GROUPS("tunnel");
	assert_true(connection("api.test", 443, NULL));
	assert_int_equal(verdict.protocol, PROTOCOL_TLS);
	assert_false(connection("1.2.3.4", 443, NULL));

	GROUPS("tunnel", "api", "wild");
	assert_true(connection("api.test", 443, NULL));
	assert_int_equal(verdict.protocol, PROTOCOL_HTTP);
	assert_true(get("/elsewhere"));
	assert_false(get("/repos/keys"));
	assert_true(connection("a.example.org", 443, NULL));
	assert_int_equal(verdict.protocol, PROTOCOL_HTTP);
	assert_true(connection("pinned.example.org", 443, NULL));
	assert_int_equal(verdict.protocol, PROTOCOL_TLS);
	assert_false(connection("bad.example.org", 443, NULL));
}

static void
connections_are_judged_by_address_and_port(UNUSED void **state)
{
	struct address api, db, bare = host_of("192.0.2.5").address;
	struct host host;

	GROUPS("api", "raw", "wild");
	assert_true(lookup("db.test", &db) && lookup("api.test", &api));
	assert_true(policy_accept(policy, &db, 5432, &host, &verdict));
	assert_string_equal(host.name, "db.test");
	assert_int_equal(verdict.protocol, PROTOCOL_POSTGRES);
	assert_string_equal(verdict.credential->name, "db");
	assert_false(policy_accept(policy, &db, 22, &host, &verdict));
	assert_true(policy_accept(policy, &api, 443, &host, &verdict));
	assert_int_equal(verdict.protocol, PROTOCOL_HTTP);

	assert_true(connection("api.test", 443, &api));
	assert_false(connection("a.example.org", 443, &api));
	assert_true(connection("api.test", 443, &bare));
	assert_true(connection("192.0.2.9", 443, NULL));
	assert_false(connection("192.0.2.9", 443, &bare));

	assert_true(policy_accept(policy, &bare, 25, &host, &verdict));
	assert_int_equal(verdict.protocol, PROTOCOL_TCP);
	assert_true(policy_address(policy, &bare, 25, NULL, &verdict));
	assert_false(policy_accept(policy, &bare, 26, &host, &verdict));
}

static void
the_proxy_has_exceptions(UNUSED void **state)
{
	struct host hosts[] = { host_of("api.test"), host_of("11.0.0.1"),
		host_of("a.example.org"), host_of("10.0.0.1") };

	GROUPS("wild");
	for (size_t i = 0; i < nitems(hosts); i++)
		assert_int_equal(
		    policy_proxy(policy, &hosts[i]) != NULL, i < 2);
	assert_true(
	    policy_uses(policy, egress_credential(config->egress, "l")));
}

static int
setup(UNUSED void **state)
{
	config = config_of(text);
	return (0);
}

/* Each rule is led by + to allow, or - to deny. */
#define NARROW(...) use_narrowing((const char *[]){ __VA_ARGS__, NULL })

static void
use_narrowing(const char *const rules[])
{
	struct buf list = { 0 };

	for (; *rules != NULL; rules++)
		attr_add_string(&list,
		    **rules == '+'     ? A_ALLOW_OUT :
			**rules == '=' ? A_HEADER :
					 A_DENY_OUT,
		    *rules + 1);
	policy_narrow(policy, &(struct attrs){ list.data, list.len });
	buf_free(&list);
}

static void
a_narrowing_keeps_to_its_names(UNUSED void **state)
{
	struct address answer;

	GROUPS("wild", "api", "raw");
	NARROW("-0.0.0.0/0", "+*.A.example.org", "+ssh.test.", "+new.test");
	assert_true(lookup("x.a.example.org", &answer));
	assert_true(resolves_to("x.a.example.org", "8.8.8.8"));
	assert_true(connection("ssh.test", 22, NULL));
	assert_false(lookup("a.example.org", &answer));
	assert_non_null(strstr(verdict.reason, "deny_out"));
	assert_false(get("/a"));
	assert_false(connection("db.test", 5432, NULL));
	assert_false(connection("192.0.2.1", 25, NULL));
	assert_false(lookup("new.test", &answer));
}

static void
a_narrowing_never_widens(UNUSED void **state)
{
	GROUPS("wild");
	NARROW("-0.0.0.0/0", "+*", "+0.0.0.0/0", "+::/0", "+10.0.0.0/8");
	assert_true(resolves_to("a.example.org", "10.1.0.1"));
	assert_false(resolves_to("a.example.org", "10.2.0.1"));
	assert_false(resolves_to("a.example.org", "10.1.9.1"));
	assert_false(resolves_to("a.example.org", "169.254.169.254"));
	assert_false(request("GET", "bad.example.org", 443, "/"));
	assert_false(request("GET", "a.example.org", 444, "/"));
	assert_false(get("/a"));
	assert_false(connection("8.8.8.8", 443, NULL));

	/* A header has a tunnel opened, which gains nothing of the wider rule.
	 */
	NARROW("=pinned.example.org X-Key");
	assert_true(request("GET", "pinned.example.org", 443, "/"));
	assert_int_equal(verdict.protocol, PROTOCOL_HTTP);
	assert_true(resolves_to("pinned.example.org", "8.8.8.8"));
	assert_false(resolves_to("pinned.example.org", "10.1.0.1"));
}

static void
a_narrowing_judges_addresses(UNUSED void **state)
{
	GROUPS("wild", "raw");
	NARROW("-8.8.0.0/16", "+8.8.8.8", "-192.0.2.7");
	assert_true(resolves_to("a.example.org", "8.8.8.8"));
	assert_true(resolves_to("a.example.org", "8.9.8.8"));
	assert_false(resolves_to("a.example.org", "8.8.8.9"));
	assert_false(resolves_to("a.example.org", "64:ff9b::8.8.8.9"));
	assert_true(connection("192.0.2.8", 25, NULL));
	assert_false(connection("192.0.2.7", 25, NULL));

	NARROW("-0.0.0.0/0", "+8.8.8.0/24");
	assert_true(resolves_to("a.example.org", "8.8.8.9"));
	assert_false(resolves_to("a.example.org", "8.9.8.8"));
	assert_false(resolves_to("a.example.org", "2600::1"));
	NARROW("-damaged");
	assert_false(request("GET", "a.example.org", 443, "/"));

	/* No address would be seen. */
	GROUPS("narrow");
	NARROW("-8.8.8.8");
	assert_true(get("/near"));
	assert_false(get("/far/x"));
	NARROW("-0.0.0.0/0", "+api.test");
	assert_true(get("/far/x"));
}

static int
asks(const char *method, uint16_t port, const char *target)
{
	return (
	    request(method, "api.test", port, target) && verdict.ask != NULL);
}

static void
deny_beats_ask_beats_allow(UNUSED void **state)
{
	GROUPS("asking", "tunnel", "raw");
	assert_true(get("/a") && verdict.ask == NULL);
	assert_int_equal(verdict.protocol, PROTOCOL_HTTP);
	assert_true(asks("DELETE", 443, "/a"));
	assert_true(asks("delete", 443, "/a"));
	assert_true(asks("DELETE", 80, "/a"));
	assert_true(asks("GET", 443, "/vault/a"));
	assert_true(asks("GET", 80, "/VAULT/a"));
	assert_true(asks("GET", 443, "/a/../vault/a"));
	assert_true(asks("GET", 443, "/%2576ault/a"));
	assert_false(request("DELETE", "api.test", 443, "/vault/key"));
	assert_true(
	    request("GET", "only.test", 443, "/") && verdict.ask != NULL);
	assert_false(request("GET", "only.test", 80, "/"));
	assert_true(connection("ssh.test", 22, NULL) && verdict.ask != NULL);
}

static void
a_method_in_the_query_is_judged_too(UNUSED void **state)
{
	static const char *const refused[] = { "/a?_method=DELETE",
		"/a?b;%5fMETHOD=%64elete&c", "/a?.method=DELETE",
		"/a?_method=DELETE+", "/a?_method=DELETE%00",
		"/a?_method=DELETE&_method=POST", "/vault/a?_method=PUT" };
	static const char *const allowed[] = { "/a?_method=put",
		"/a?_method=", "/a?_method", "/a?a_method=DELETE",
		"/vault/a?_method=post" };

	GROUPS("asking");
	for (size_t i = 0; i < nitems(refused); i++)
		assert_false(request("POST", "api.test", 443, refused[i]));
	for (size_t i = 0; i < nitems(allowed); i++)
		assert_true(request("POST", "api.test", 443, allowed[i]));
	GROUPS("api");
	assert_true(get("/a?_method=get"));
	assert_false(get("/a?_method=PUT"));
	GROUPS("trial");
	assert_false(request("POST", "api.test", 443, "/chat/a?_method=PUT"));
}

static void
only_reads_leave_a_trial(UNUSED void **state)
{
	static const struct {
		const char *method, *target;
		int writes;
	} cases[] = {
		{ "GET", "/a?method=x&a_method=y", 0 },
		{ "HEAD", "/a", 0 },
		{ "OPTIONS", "*", 0 },
		{ "POST", "/a.git/git-upload-pack", 0 },
		{ "POST", "/my%20repo/git-upload-pack", 0 },
		{ "POST", "/chat/a", 0 },
		{ "POST", "/a", 1 },
		{ "get", "/a", 1 },
		{ "PUT", "/chat/a", 1 },
		{ "POST", "/chat/../send", 1 },
		{ "GET", "/a?_method=DELETE", 1 },
		{ "GET", "/a?b=c&%5FMethod=PUT", 1 },
		{ "PUT", "/a/git-upload-pack", 1 },
		{ "POST", "/send?/git-upload-pack", 1 },
		{ "POST", "/send;/git-upload-pack", 1 },
		{ "POST", "/send%3f/git-upload-pack", 1 },
		{ "POST", "/a.git/git-receive-pack", 1 },
	};
	struct buf list = { 0 };

	GROUPS("trial", "raw");
	for (size_t i = 0; i < nitems(cases); i++) {
		assert_true(
		    request(cases[i].method, "api.test", 443, cases[i].target));
		assert_int_equal(verdict.writes, cases[i].writes);
	}
	assert_true(connection("ssh.test", 22, NULL) && verdict.writes);

	attr_add_number(&list, A_NO_WRITES, 1);
	policy_narrow(policy, &(struct attrs){ list.data, list.len });
	buf_free(&list);
	for (size_t i = 0; i < nitems(cases); i++)
		assert_int_equal(
		    request(cases[i].method, "api.test", 443, cases[i].target),
		    !cases[i].writes);
	assert_false(connection("ssh.test", 22, NULL));
	assert_false(connection("db.test", 5432, NULL));
	assert_true(connection("read.test", 5432, NULL));
}

static int
teardown(UNUSED void **state)
{
	policy_free(policy);
	config_free(config);
	return (0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hosts_have_one_form),
		cmocka_unit_test(authorities_give_a_port),
		cmocka_unit_test(addresses_and_placeholders_are_fixed),
		cmocka_unit_test(no_groups_allow_nothing),
		cmocka_unit_test(wildcards_match_whole_labels_and_deny_wins),
		cmocka_unit_test(credentials_and_redactions_combine),
		cmocka_unit_test(paths_must_agree_however_they_are_read),
		cmocka_unit_test(no_spelling_borrows_a_rules_networks),
		cmocka_unit_test(no_spelling_escapes_a_redaction),
		cmocka_unit_test(no_spelling_reaches_a_denied_path),
		cmocka_unit_test(inward_addresses_need_a_grant),
		cmocka_unit_test(inspection_wins_where_a_rule_needs_it),
		cmocka_unit_test(connections_are_judged_by_address_and_port),
		cmocka_unit_test(the_proxy_has_exceptions),
		cmocka_unit_test(a_narrowing_keeps_to_its_names),
		cmocka_unit_test(a_narrowing_never_widens),
		cmocka_unit_test(a_narrowing_judges_addresses),
		cmocka_unit_test(deny_beats_ask_beats_allow),
		cmocka_unit_test(a_method_in_the_query_is_judged_too),
		cmocka_unit_test(only_reads_leave_a_trial),
	};

	return (cmocka_run_group_tests(tests, setup, teardown));
}
