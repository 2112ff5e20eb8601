/* The gateway's sections of spaced.yaml. */

#include "egress_fixture.h"

#define KEY \
	"credentials: {k: {file: /k, header: X}, l: {file: /l, header: X}}\n"
#define RULE(text)  KEY "groups: {g: [" text "]}"
#define CREDS(text) "credentials: {k: " text "}"

static const char example[] =
    "templates: {default: {setup_groups: [mirrors]}}\n"
    "credentials:\n"
    "  forge: {file: /f, env_name: T, header: Authorization,\n"
    "          value: 'Bearer {secret}'}\n"
    "  mirror: {env: PW, basic_user: ci, keep_guest: true}\n"
    "  partner: {file: /p.key, client_cert: /p.crt}\n"
    "  reports: {command: [vault, read], ttl: 5m, postgres_user: reports}\n"
    "groups:\n"
    "  forge:\n"
    "    - host: API.Example.com.\n"
    "      methods: [GET, post]\n"
    "      paths: ['/repos/acme/*', '/caf\xc3\xa9 x']\n"
    "      credential: forge\n"
    "      redact: {headers: [Set-Cookie], json_fields: [ssn],\n"
    "               patterns: ['\\b\\d{16}\\b']}\n"
    "    - {host: api.example.com, paths: [/repos/acme/keys*], action: deny}\n"
    "  mirrors:\n"
    "    - {host: '*.example.org', ports: [80, 8000-8099], name: any mirror}\n"
    "  warehouse:\n"
    "    - {host: db.corp.example, ports: [5432], protocol: postgres,\n"
    "       networks: [192.0.2.0/24], credential: reports}\n"
    "upstream:\n"
    "  ca_file: /ca.pem\n"
    "  hosts: {DB.corp.example: [192.0.2.7, '2001:db8::7']}\n"
    "  proxy: {url: 'http://proxy.corp.example:3128/', credential: mirror,\n"
    "          except: ['*.corp.example', 10.0.0.0/8]}\n"
    "  internal_networks: [198.51.100.0/24]\n"
    "ca: {cert: /ca.crt, key: /ca.key}\n"
    "clients: {a: {groups: [forge, mirrors], default_groups: [mirrors]}}\n";

static void
every_key_is_read(UNUSED void **state)
{
	struct config *config = config_of(example);
	const struct egress *e = config->egress;
	const struct rule *forge = egress_group(e, "forge")->rules;
	const struct rule *mirror = egress_group(e, "mirrors")->rules;
	const struct credential *reports = egress_credential(e, "reports");

	assert_string_equal(forge->name, "forge:1");
	assert_string_equal(forge->host, "api.example.com");
	assert_int_equal(forge->ports[0].first, 443);
	assert_string_equal(forge->methods.v[1], "POST");
	assert_string_equal(forge->paths.v[1], "/caf%C3%A9%20x");
	assert_int_equal(forge->credential->kind, CREDENTIAL_HEADER);
	assert_non_null(forge->redact->compiled[0]);
	assert_true(forge[1].deny && forge[1].ports[0].last == UINT16_MAX);
	assert_string_equal(mirror->name, "any mirror");
	assert_int_equal(mirror->ports[1].last, 8099);
	assert_int_equal(reports->kind, CREDENTIAL_POSTGRES);
	assert_null(reports->command.v[2]);
	assert_string_equal(reports->user, "nobody");
	assert_int_equal(reports->ttl, 300000);
	assert_int_equal(
	    egress_credential(e, "partner")->kind, CREDENTIAL_CLIENT_CERT);
	assert_int_equal(e->upstream.nhosts, 2);
	assert_string_equal(e->upstream.hosts[1].name, "db.corp.example");
	assert_int_equal(e->upstream.proxy->port, 3128);
	assert_true(e->upstream.proxy->credential->keep_guest);
	assert_int_equal(e->upstream.proxy->except_networks.n, 1);
	assert_int_equal(e->upstream.dns_pool.bits, 96 + 15);
	assert_string_equal(e->ca.key, "/ca.key");
	assert_string_equal(config->templates[0].setup_groups.v[0], "mirrors");
	assert_int_equal(config->clients[0].groups.n, 2);
	assert_int_equal(config->clients[0].default_groups.n, 1);
	config_free(config);
}

static const char *const mistakes[][2] = {
	{ CREDS("hunter2"), "does not belong here" },
	{ CREDS("{header: X}"), "one of file, env and command" },
	{ CREDS("{file: /a, env: B}"), "one of file, env and command" },
	{ CREDS("{file: a}"), "absolute" },
	{ CREDS("{file: /a, ttl: 1m}"), "go with a command" },
	{ CREDS("{command: vault read}"), "no shell" },
	{ CREDS("{env: A=B}"), "variable's name" },
	{ CREDS("{env: A, value: '{secret}'}"), "name the header" },
	{ CREDS("{env: A, header: X, value: Bearer}"), "{secret} once" },
	{ CREDS("{env: A, header: X, value: \"{secret}\\r\\nY: z\"}"),
	    "one line" },
	{ CREDS("{env: A, header: 'X: y'}"), "header's name" },
	{ CREDS("{env: A, header: host}"), "framing" },
	{ CREDS("{env: A, header: X, basic_user: u}"), "at most one" },
	{ CREDS("{env: A, basic_user: 'u:p'}"), "name alone" },
	{ CREDS("{env: A, keep_guest: true}"), "goes with header" },
	{ CREDS("{env: A}") "\ngroups: {g: {host: a.b, credential: k}}",
	    "never be sent" },
	{ CREDS("{env: A, postgres_user: u}") "\ngroups: {g: {host: a.b, "
					      "credential: k}}",
	    "needs \"protocol: postgres\"" },
	{ RULE("{ports: [80]}"), "needs a host or networks" },
	{ RULE("{hosts: a.b}"), "did you mean \"host\"" },
	{ RULE("{host: 'https://a.b'}"), "scheme" },
	{ RULE("{host: 'a.*.b'}"), "a wildcard is" },
	{ RULE("{host: b\xc3\xbc"
	       "cher.example}"),
	    "xn--" },
	{ RULE("{host: 0x7f.1}"), "not a host" },
	{ RULE("{host: a.b, ports: [0]}"), "1 to 65535" },
	{ RULE("{host: a.b, ports: [90-80]}"), "1 to 65535" },
	{ RULE("{host: a.b, paths: []}"), "leave the key out" },
	{ RULE("{host: , networks: 10.0.0.0/8}"), "leave the key out" },
	{ RULE("{host: a.b, methods: ['*']}"), "not a method" },
	{ "groups:\n g:\n  host: a.b\n  paths: /a/*, /b/*", "in brackets" },
	{ RULE("{host: a.b, redact: {json_fields: 'a,b'}}"), "in brackets" },
	{ RULE("{host: a.b, paths: [repos]}"), "begin the path" },
	{ RULE("{host: a.b, paths: ['/a?b=c']}"), "query" },
	{ RULE("{networks: [10.0.0.1/8]}"), "past its prefix" },
	{ RULE("{host: a.b, credential: kk}"), "did you mean \"k\"" },
	{ RULE("{host: '*', credential: k}"), "so wide" },
	{ RULE("{host: '*.com', credential: k}"), "so wide" },
	{ RULE("{host: '*.CO.uk.', credential: k}"), "so wide" },
	{ RULE("{networks: 0.0.0.0/0, credential: k}"), "so wide" },
	{ RULE("{host: a.b, protocol: tls, credential: k}"), "inspection" },
	{ RULE("{host: a.b, protocol: tcp, paths: /a}"), "inspection" },
	{ RULE("{host: a.b, protocol: postgres, credential: k}"),
	    "postgres_user" },
	{ RULE("{host: '*.a.b', protocol: tcp}"), "carries no name" },
	{ RULE("{host: a.b, action: deny, credential: k}"), "no use" },
	{ RULE("{host: a.b, action: deny, networks: 10.0.0.0/8}"), "separate" },
	{ RULE("{host: 192.0.2.1, action: deny, networks: 10.0.0.0/8}"),
	    "separate" },
	{ RULE("{host: a.b, resolve: proxy}"), "no proxy" },
	{ RULE("{host: a.b, redact: {patterns: ['(']}}"), "bad pattern" },
	{ RULE("{host: a.b, redact: {patterns: [\"\\bx\"]}}"),
	    "single quotes" },
	{ RULE("{host: x.a.b, credential: k}, {host: '*.a.b', credential: l}"),
	    "two different credentials" },
	{ RULE("{host: a.b, credential: k, paths: /a/*},"
	       "{host: a.b, credential: l, paths: /*.json}"),
	    "two different credentials" },
	{ RULE("{host: x.a.b, protocol: tls}, {host: '*.a.b', credential: k}"),
	    "both tunnelled" },
	{ RULE("{host: a.b, protocol: tls}, {host: a.b, paths: /x, action: "
	       "deny}"),
	    "both tunnelled" },
	{ RULE("{host: a.b, protocol: tls}, {host: a.b, paths: /x}"),
	    "both tunnelled" },
	{ RULE("{host: a.b, protocol: tcp}, {host: b.b, protocol: tcp},"
	       "{host: c.b, protocol: tcp}") "\nupstream: {dns_pool: "
					     "10.0.0.0/30}",
	    "same address" },
	{ KEY "groups: {g: {host: a.b, credential: k}, h: {host: a.b, "
	      "credential: l}}\n"
	      "templates: {t: {setup_groups: [g, h]}}",
	    "two different credentials" },
	{ RULE("") "\nclients: {c: {default_groups: [g]}}", "not among" },
	{ "clients: {c: {groups: [g]}}", "define it under groups" },
	{ "upstream: {dns_pool: 'fc00::/64'}", "IPv4" },
	{ "upstream: {dns_pool: 192.0.0.0/16}", "overlaps" },
	{ "upstream: {hosts: {a.b: c.d}}", "IP address" },
	{ "upstream: {proxy: {url: 'socks5://a.b'}}", "expected a URL" },
	{ "upstream: {proxy: {url: 'http://u:hunter2@a.b'}}", "basic_user" },
	{ "upstream: {proxy: {except: a.b}}", "url" },
	{ "ca: {cert: /a}", "both" },
};

static void
mistakes_are_named(UNUSED void **state)
{
	char error[CONFIG_ERROR_SIZE];
	const char *text;

	for (size_t i = 0; i < nitems(mistakes); i++) {
		text = mistakes[i][0];
		if (config_parse("f", text, strlen(text), error) != NULL ||
		    strstr(error, mistakes[i][1]) == NULL)
			fail_msg("%s\ngave: %s", text, error);
		assert_memory_equal(error, "f:", 2);
		assert_null(strstr(error, "hunter2"));
	}
}

static void
rules_that_can_hold_together_are_accepted(UNUSED void **state)
{
	static const char *const texts[] = {
		RULE("{host: '*.example.co.uk', credential: k}"),
		RULE("{host: '*.co.example', credential: k}"),
		RULE("{host: '*'}, {host: pinned.a.b, protocol: tls}"),
		RULE("{host: '*', protocol: tls}, {host: a.b, credential: k}"),
		RULE("{host: a.b, credential: k, paths: /a/*},"
		     "{host: a.b, credential: l, paths: /b/*}"),
		RULE("{host: a.b, credential: k, methods: GET},"
		     "{host: a.b, credential: l, methods: PUT}"),
		RULE("{host: a.b}, {host: b.b}, {host: c.b}") "\nupstream: "
							      "{dns_pool: "
							      "10.0.0.0/30}",
	};

	for (size_t i = 0; i < nitems(texts); i++)
		config_free(config_of(texts[i]));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_key_is_read),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(rules_that_can_hold_together_are_accepted),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
