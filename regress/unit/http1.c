/* The HTTP/1.1 parser: what it takes, and all that it must refuse. */

#include <stdio.h>
#include <string.h>

#include "http/http1.h"
#include "common.h"

#define POST	"POST / HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

static struct http1 parser;
static struct buf in, body;
static struct head head;
static struct http1_piece piece;

static void
begin(const char *text)
{
	memset(&parser, 0, sizeof(parser));
	buf_free(&in);
	buf_free(&body);
	buf_add(&in, text, strlen(text));
}

/* Returns 1 for a whole message, 0 for a part of one, or -1. */
static int
finish(ssize_t used)
{
	while (used > 0) {
		buf_drop(&in, used);
		if (parser.state == HTTP1_DONE)
			return (1);
		if ((used = http1_parse_body(&parser, &in, 3, &piece)) > 0)
			buf_add(&body, piece.data, piece.len);
	}
	return (used);
}

static int
request(const char *text)
{
	begin(text);
	return (finish(http1_parse_request(&parser, &in, &head)));
}

static int
response(const char *method, const char *text)
{
	begin(text);
	return (finish(http1_parse_response(&parser, &in, method, &head)));
}

#define assert_fields(fields, text)                                     \
	do {                                                            \
		assert_int_equal((fields).len, sizeof(text));           \
		assert_memory_equal((fields).data, text, sizeof(text)); \
	} while (0)

static void
tokens_are_those_of_the_rfc(void **state UNUSED)
{
	for (int i = 0; i < 256; i++) {
		char c = i;

		assert_int_equal(http_is_token(&c, 1),
		    i > ' ' && i < 0x7f && !strchr("\"(),/:;<=>?@[\\]{}", i));
	}
}

static void
fields_for_one_hop_are_left_out(void **state UNUSED)
{
	assert_int_equal(
	    request("GET /a%2fb?c HTTP/1.1\r\nhOsT: h:1\r\n"
		    "Connection: Upgrade, mine\r\nMine: 1\r\n"
		    "Upgrade: websocket\r\nTE: trailers\r\n"
		    "Proxy-Authorization: x\r\nKept: \t a b \r\n\r\n"),
	    1);
	assert_string_equal(head.target, "/a%2fb?c");
	assert_string_equal(head.authority, "h:1");
	assert_int_equal(head.flags, HEAD_END | HEAD_WEBSOCKET | HEAD_TRAILERS);
	assert_fields(head.fields, "Kept\0a b");
}

static void
a_server_cannot_hide_its_coding(void **state UNUSED)
{
	assert_int_equal(response("HEAD",
			     "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n"
			     "Connection: content-encoding\r\n\r\n"),
	    1);
	assert_fields(head.fields, "Content-Encoding\0gzip");
}

static void
an_absolute_target_is_split(void **state UNUSED)
{
	assert_int_equal(
	    request("GET HTTPS://H:443?q HTTP/1.1\r\nHost: h\r\n\r\n"), 1);
	assert_string_equal(head.authority, "H:443");
	assert_string_equal(head.target, "/?q");
	assert_int_equal(head.flags, HEAD_END | HEAD_ABSOLUTE | HEAD_HTTPS);
}

static void
a_body_ends_where_it_says(void **state UNUSED)
{
	assert_int_equal(
	    request(CHUNKED "00a ;x=\"y\"\r\n0123456789\r\n"
			    "0\r\nSum: 1\r\nHost: other\r\n\r\nGET"),
	    1);
	assert_int_equal(body.len, 10);
	assert_fields(piece.trailers,
	    "Sum\0"
	    "1");
	assert_int_equal(in.len, 3);

	assert_int_equal(
	    request(
		POST "Content-Length: 4\r\nContent-Length: 4\r\n\r\nabcdGET"),
	    1);
	assert_int_equal(in.len, 3);
	assert_int_equal(
	    response("GET", "HTTP/1.1 304\r\nContent-Length: 9\r\n\r\n"), 1);
	assert_int_equal(response("GET", "HTTP/1.1 200 OK\r\n\r\nabcd"), 0);
	assert_true(head.flags & HEAD_CLOSE);
	assert_int_equal(body.len, 4);
}

static void
ambiguity_is_refused(void **state UNUSED)
{
	static const char *const bad[] = {
		POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
		POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
		POST "Content-Length: 1, 1\r\n\r\n",
		POST "Content-Length: +1\r\n\r\n",
		POST "Content-Length:\r\n\r\n",
		POST "Content-Length: 9223372036854775808\r\n\r\n",
		POST "Content-Length : 1\r\n\r\n",
		POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
		POST "Transfer-Encoding: chunked\r\n"
		     "Transfer-Encoding: chunked\r\n\r\n",
		POST "A: b\r\n c\r\n\r\n",
		POST "A: b\nC: d\r\n\r\n",
		POST "A: b\rC: d\r\n\r\n",
		POST ": b\r\n\r\n",
		POST "Host: h\r\n\r\n",
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
		"GET / HTTP/1.1\r\n\r\n",
		"GET  / HTTP/1.1\r\nHost: h\r\n\r\n",
		"GET /a b HTTP/1.1\r\nHost: h\r\n\r\n",
		"GET /a#b HTTP/1.1\r\nHost: h\r\n\r\n",
		"GET http://a/ HTTP/1.1\r\nHost: b\r\n\r\n",
		"GET ftp://h/ HTTP/1.1\r\nHost: h\r\n\r\n",
		"GET / HTTP/2.0\r\n",
		"SSH-2.0-OpenSSH\r\n",
		"\x05\x01",
		CHUNKED "\r\n",
		CHUNKED "-1\r\n",
		CHUNKED "0x1\r\n",
		CHUNKED "1 \r\n",
		CHUNKED "1\na\r\n",
		CHUNKED "1;a\rb\r\n",
		CHUNKED "10000000000000001\r\n",
		CHUNKED "1\r\nab",
		CHUNKED "1\r\na\n",
		CHUNKED "0\r\n\n",
	};

	for (size_t i = 0; i < nitems(bad); i++)
		if (request(bad[i]) != -1 || parser.status != 400)
			fail_msg("not refused: %s", bad[i]);
	assert_int_equal(response("GET", "HTTP/1.1 20 OK\r\n\r\n"), -1);
	assert_int_equal(response("GET", "HTTP/1.1 2000\r\n\r\n"), -1);
	assert_int_equal(response("GET", "220 mail.example.com ESMTP"), -1);
}

static void
a_head_may_be_long_but_not_endless(void **state UNUSED)
{
	static char text[HTTP_HEAD_MAX + 64];

	snprintf(text, sizeof(text), POST "A: %0*d\r\n\r\n", 64 << 10, 0);
	assert_int_equal(request(text), 1);
	snprintf(text, sizeof(text), POST "A: %0*d", (int)HTTP_HEAD_MAX, 0);
	assert_int_equal(request(text), -1);
	assert_int_equal(parser.status, 431);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(tokens_are_those_of_the_rfc),
		cmocka_unit_test(fields_for_one_hop_are_left_out),
		cmocka_unit_test(a_server_cannot_hide_its_coding),
		cmocka_unit_test(an_absolute_target_is_split),
		cmocka_unit_test(a_body_ends_where_it_says),
		cmocka_unit_test(ambiguity_is_refused),
		cmocka_unit_test(a_head_may_be_long_but_not_endless),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
