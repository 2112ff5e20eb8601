/* The PostgreSQL login, against scripted peers. */

#include "../../proxyd/uplink/postgres.h"
#include "../../proxyd/uplink/postgres_scram.h"
#include "egress_fixture.h"

#define BYTES(s) s, sizeof(s) - 1

#define ASK_TLS "\0\0\0\x08\x04\xd2\x16\x2f"
#define STARTUP "\0\0\0\x1e\0\3\0\0user\0root\0database\0d\0\0"
#define OK	"R\0\0\0\x08\0\0\0\0"
#define SASL	"R\0\0\0\x17\0\0\0\x0aSCRAM-SHA-256\0\0"

static struct postgres *pg;
static struct buf in, to_server, to_guest;

static void
assert_took(struct buf *b, const void *wanted, size_t len)
{
	assert_int_equal(b->len, len);
	assert_memory_equal(b->data, wanted, len);
	buf_drop(b, len);
}

static enum postgres_step
server_says(const void *data, size_t len)
{
	buf_add(&in, data, len);
	return (postgres_server(pg, &in, &to_server, &to_guest));
}

static int
finish(UNUSED void **state)
{
	postgres_free(pg);
	pg = NULL;
	buf_free(&in);
	buf_free(&to_server);
	buf_free(&to_guest);
	return (0);
}

/* The guest asks for TLS and to be root, a byte at a time. */
static void
dial(void)
{
	static const char said[] = ASK_TLS STARTUP;

	finish(NULL);
	pg = postgres_new("u", BYTES("pencil"));
	for (size_t i = 0; i < sizeof(said) - 1; i++) {
		buf_add(&in, said + i, 1);
		assert_int_equal(postgres_guest(pg, &in, &to_guest),
		    i + 2 < sizeof(said) ? POSTGRES_WAIT : POSTGRES_DIAL);
	}
	assert_took(&to_guest, BYTES("N"));
	postgres_connected(pg, &to_server);
	assert_took(&to_server, BYTES(ASK_TLS));
}

static void
secure(void)
{
	dial();
	assert_int_equal(server_says(BYTES("S")), POSTGRES_TLS);
	postgres_secured(pg, NULL, &to_server);
	assert_took(
	    &to_server, BYTES("\0\0\0\x1b\0\3\0\0user\0u\0database\0d\0\0"));
}

static void
assert_refused(const void *data, size_t len, const char *reason)
{
	assert_int_equal(server_says(data, len), POSTGRES_FAILED);
	assert_non_null(strstr(postgres_error(pg), reason));
	assert_int_equal(to_guest.data[0], 'E');
	assert_null(memmem(to_guest.data, to_guest.len, BYTES("pencil")));
}

/* The exchange in RFC 7677, section 3. */
#define NONCE "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
#define SALT  ",s=W22ZaJ0SNY7soEsUEjb6gQ=="

static void
scram_matches_the_standard(UNUSED void **state)
{
	static const char *const bad[] = { "r=other" NONCE SALT ",i=4096",
		"r=rOprNGfwEbeRWgbNEkqO" SALT ",i=4096", "r=" NONCE SALT ",i=0",
		"r=" NONCE SALT ",i=99999999999", "r=" NONCE ",s=,i=1", "m=x",
		"" };
	struct scram scram = { 0 };

	scram_first(
	    &scram, "user", "rOprNGfwEbeRWgbNEkqO", NULL, 0, &to_server);
	assert_took(&to_server, BYTES("n,,n=user,r=rOprNGfwEbeRWgbNEkqO"));
	for (size_t i = 0; i < nitems(bad); i++)
		assert_int_equal(scram_final(&scram, BYTES("pencil"), bad[i],
				     strlen(bad[i]), &to_server),
		    -1);
	assert_int_equal(scram_final(&scram, BYTES("pencil"),
			     BYTES("r=" NONCE SALT ",i=4096"), &to_server),
	    0);
	assert_took(&to_server,
	    BYTES("c=biws,r=" NONCE
		  ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
	assert_int_equal(
	    scram_verify(&scram,
		BYTES("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")),
	    0);
	assert_int_equal(
	    scram_verify(&scram,
		BYTES("v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")),
	    -1);
	scram_clear(&scram);
}

static void
a_server_that_asks_for_nothing_is_relayed(UNUSED void **state)
{
	secure();
	assert_int_equal(server_says(BYTES(OK "Z")), POSTGRES_READY);
	assert_took(&in, BYTES(OK "Z"));
}

/* A server that knows 3.2 says nothing of versions; an older one does. */
static void
no_option_or_unknown_version_reaches_the_server(UNUSED void **state)
{
	for (int minor = 0; minor <= 2; minor += 2) {
		char told[] = "v\0\0\0\x13\0\3\0?\0\0\0\1_pq_.z\0";

		finish(NULL);
		pg = postgres_new("u", BYTES("pencil"));
		buf_add(&in, BYTES("\0\0\0\x16\0\3\0\x09_pq_.z\0y\0k\0v\0\0"));
		assert_int_equal(
		    postgres_guest(pg, &in, &to_guest), POSTGRES_DIAL);
		postgres_secured(pg, NULL, &to_server);
		assert_took(
		    &to_server, BYTES("\0\0\0\x14\0\3\0\2user\0u\0k\0v\0\0"));
		if (minor == 0)
			server_says(BYTES("v\0\0\0\x0c\0\3\0\0\0\0\0\0"));
		assert_int_equal(server_says(BYTES(OK)), POSTGRES_READY);
		told[8] = (char)minor;
		assert_took(&to_guest, BYTES(told));
	}
}

static void
the_password_needs_tls_and_scram(UNUSED void **state)
{
	dial();
	assert_refused(BYTES("N"), "TLS");
	dial();
	assert_refused(BYTES("S" OK), "TLS");
	secure();
	assert_refused(BYTES("R\0\0\0\x08\0\0\0\3"), "weaker");
	assert_int_equal(to_server.len, 0);
	secure();
	assert_refused(BYTES("R\0\0\0\x0c\0\0\0\5salt"), "weaker");
	secure();
	assert_int_equal(server_says(BYTES(SASL)), POSTGRES_WAIT);
	assert_refused(BYTES(OK), "did not prove");
}

static void
the_servers_words_stay_from_the_guest(UNUSED void **state)
{
	secure();
	assert_refused(BYTES("E\0\0\0\x14"
			     "C28P01\0Mpencil\0\0"),
	    "password");
	secure();
	assert_refused(BYTES("HTTP/1.1 400"), "not PostgreSQL");
}

static void
bad_start_ups_are_refused(UNUSED void **state)
{
	static const struct {
		const char *text;
		size_t len;
	} bad[] = { { BYTES("GET / HTTP/1.1") }, { BYTES("\0\0\0\4") },
		{ BYTES("\0\0\0\x09\0\2\0\0\0") },
		{ BYTES("\0\0\0\x0a\0\3\0\0a\0") },
		{ BYTES(ASK_TLS ASK_TLS ASK_TLS) } };

	for (size_t i = 0; i < nitems(bad); i++) {
		finish(NULL);
		pg = postgres_new("u", BYTES("pencil"));
		buf_add(&in, bad[i].text, bad[i].len);
		assert_int_equal(
		    postgres_guest(pg, &in, &to_guest), POSTGRES_FAILED);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(scram_matches_the_standard),
		cmocka_unit_test(a_server_that_asks_for_nothing_is_relayed),
		cmocka_unit_test(
		    no_option_or_unknown_version_reaches_the_server),
		cmocka_unit_test(the_password_needs_tls_and_scram),
		cmocka_unit_test(the_servers_words_stay_from_the_guest),
		cmocka_unit_test(bad_start_ups_are_refused),
	};

	return (cmocka_run_group_tests(tests, NULL, finish));
}
