/*
 * HTTP/1.1, as requests and as responses.  How the bytes are cut up makes no
 * difference, and whatever is accepted reads the same once it is written again.
 */

#include <stdlib.h>
#include <string.h>

#include "http/http1.h"
#include "http/write1.h"

struct reader {
	int response;
	struct http1 parser;
	struct buf in, body;
	struct buf whole; /* the messages that have ended, written again */
	struct buf head;
	int chunked;
};

static ssize_t
read_head(struct reader *r)
{
	struct head h = { 0 };
	ssize_t used;

	used = r->response ?
	    http1_parse_response(&r->parser, &r->in, "GET", &h) :
	    http1_parse_request(&r->parser, &r->in, &h);
	if (used <= 0 || r->parser.state == HTTP1_HEAD)
		return (used);
	if (!fields_are_whole(&h.fields) || !fields_are_valid(&h.fields))
		abort();
	if (r->response) {
		buf_add_text(&r->head, "HTTP/1.1 ");
		write1_number(&r->head, h.status, 10);
		buf_add_text(&r->head, " ");
		buf_add_text(&r->head, h.reason);
	} else {
		buf_add_text(
		    &r->head, strcmp(h.method, "CONNECT") ? h.method : "C");
		buf_add_text(&r->head, " ");
		buf_add_text(&r->head, h.target);
		buf_add_text(&r->head, " HTTP/1.1\r\nHost: x");
	}
	buf_add_text(&r->head, "\r\n");
	r->chunked = r->parser.state == HTTP1_CHUNK_SIZE;
	h.flags = 0;
	write1_fields(&r->head, &h, r->chunked);
	return (used);
}

static int
step(struct reader *r, size_t max)
{
	struct http1_piece piece = { 0 };
	ssize_t used;

	if (r->parser.state == HTTP1_HEAD)
		used = read_head(r);
	else if ((used = http1_parse_body(&r->parser, &r->in, max, &piece)) > 0)
		buf_add(&r->body, piece.data, piece.len);
	if (used <= 0)
		return (used);
	buf_drop(&r->in, used);
	if (r->parser.state != HTTP1_DONE)
		return (1);

	if (!fields_are_valid(&piece.trailers))
		abort();
	buf_add(&r->whole, r->head.data, r->head.len);
	write1_data(&r->whole, r->chunked, r->body.data, r->body.len);
	if (r->chunked)
		write1_last_chunk(&r->whole, &piece.trailers);
	buf_free(&r->head);
	buf_free(&r->body);
	memset(&r->parser, 0, sizeof(r->parser));
	return (1);
}

static struct buf
rewrite(int response, const uint8_t *data, size_t len, size_t piece)
{
	struct reader r = { response };
	int rv = 0;

	for (size_t at = 0; at < len && rv != -1; at += piece) {
		buf_add(&r.in, data + at, len - at < piece ? len - at : piece);
		while ((rv = step(&r, piece)) == 1)
			continue;
	}
	buf_free(&r.in);
	buf_free(&r.head);
	buf_free(&r.body);
	return (r.whole);
}

static void
expect_same(const struct buf *expected, struct buf got)
{
	if (got.len != expected->len ||
	    (got.len > 0 && memcmp(got.data, expected->data, got.len) != 0))
		abort();
	buf_free(&got);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf once;

	/* Writing adds spaces, which could take a head over its limit. */
	if (len > HTTP_HEAD_MAX / 2)
		return (0);
	for (int response = 0; response < 2; response++) {
		once = rewrite(response, data, len, len);
		expect_same(&once, rewrite(response, data, len, 1));
		expect_same(&once, rewrite(response, once.data, once.len, 7));
		buf_free(&once);
	}
	return (0);
}
