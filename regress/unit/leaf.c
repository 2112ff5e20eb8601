/* edge's cache of certificates, under a clock that the test moves. */

#include "../../proxyd/edge/leaf.h"
#include "../../proxyd/keyd/ca.h"
#include "common.h"

#define NAME   "api.example.com"
#define DAY_MS ((int64_t)24 * 60 * 60 * 1000)

static int64_t now;
static struct ca ca;

/* The linker puts it in the place of wall_ms(). */
int64_t fake_wall_ms(void) __asm__("__wrap_wall_ms");

int64_t
fake_wall_ms(void)
{
	return (now);
}

static void
issue(void)
{
	struct buf der = { 0 };
	struct host host;

	assert_int_equal(host_parse(&host, NAME, strlen(NAME)), 0);
	assert_int_equal(ca_sign(&ca, &host, leaf_public_key(), &der), 0);
	assert_int_equal(leaf_add(NAME, der.data, der.len), 0);
	buf_free(&der);
}

/* How many days the cached certificate was given, or 0 if none is offered. */
static int
days_given(void)
{
	SSL *ssl = leaf_server(NAME, 0);
	int days = 0, seconds;

	if (ssl != NULL)
		ASN1_TIME_diff(&days, &seconds, NULL,
		    X509_get0_notAfter(SSL_get_certificate(ssl)));
	SSL_free(ssl);
	return (days);
}

static void
a_leaf_is_replaced_long_before_it_expires(UNUSED void **state)
{
	int days;

	assert_int_equal(days_given(), 0);
	issue();
	now += DAY_MS / 2;
	assert_true((days = days_given()) >= 7);
	now += days / 2 * DAY_MS;
	assert_int_equal(days_given(), 0);
	issue();
	assert_true(days_given() >= 7);

	/* After the clock is set back, it would not be valid yet. */
	now -= 2 * DAY_MS;
	assert_int_equal(days_given(), 0);
}

static int
make_ca(UNUSED void **state)
{
	struct buf key = { 0 }, cert = { 0 };

	ca_make_key(&key);
	assert_null(ca_load_key(&ca, &key));
	ca_make_cert(&ca, &cert);
	assert_null(ca_load_cert(&ca, &cert));
	buf_free(&key);
	buf_free(&cert);
	return (0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_leaf_is_replaced_long_before_it_expires),
	};

	return (cmocka_run_group_tests(tests, make_ca, NULL));
}
