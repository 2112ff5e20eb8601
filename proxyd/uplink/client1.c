/* HTTP/1.1 with a server, which is not trusted: one flow at a time. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "http/http1.h"
#include "http/write1.h"
#include "origin.h"

struct exchange {
	struct http1 response;
	int sent_head, sent_all, chunked;
};

/* HTTP/2 may split Cookie, which HTTP/1.1 may not (RFC 9113, 8.2.3). */
static struct fields
join_cookies(const struct fields *fields)
{
	static struct buf joined, cookies;

	buf_drop(&joined, joined.len);
	buf_drop(&cookies, cookies.len);
	FIELDS_FOREACH(field, fields) {
		if (field.kind != FIELD_COOKIE) {
			fields_add_field(&joined, &field);
			continue;
		}
		buf_add_text(&cookies, cookies.len > 0 ? "; " : "");
		buf_add(&cookies, field.value, field.value_len);
	}
	if (cookies.len > 0)
		fields_add(&joined, "cookie", strlen("cookie"),
		    (const char *)cookies.data, cookies.len);
	return (fields_of(&joined));
}

static void
send_head(struct origin *o, struct exchange *x, struct flow *f)
{
	struct buf *out = &o->wire->out;
	char authority[HOST_SIZE + 8];
	struct head head = f->head;

	if (o->http == 2) {
		head.fields = join_cookies(&head.fields);
		if ((head.flags & HEAD_END) && head.method[0] == 'P')
			head.length = 0; /* POST, PUT and PATCH need one */
	}
	if (o->forwarded) {
		origin_authority(
		    authority, &o->host, o->port == 80 ? 0 : o->port);
		head.authority = authority;
	}
	buf_reserve(out, head.fields.len + 512);
	buf_add_text(out, head.method);
	buf_add_text(out, o->forwarded ? " http://" : " ");
	buf_add_text(out, o->forwarded ? head.authority : "");
	buf_add_text(
	    out, o->forwarded && *head.target == '*' ? "" : head.target);
	buf_add_text(out, " HTTP/1.1\r\nHost: ");
	buf_add_text(out, head.authority);
	buf_add_text(out, "\r\n");
	x->chunked = !(head.flags & HEAD_END) && head.length == -1;
	write1_fields(out, &head, x->chunked);
	x->sent_head = 1;
}

static void
send_body(struct origin *o, struct exchange *x, struct flow *f)
{
	struct fields trailers = fields_of(&f->body_trailers);
	const unsigned char *data;
	size_t len;

	/*
	 * A server that refuses before the body may take whatever follows for
	 * another request, which nothing has judged.
	 */
	if (f->body_held)
		return;
	if (x->sent_all || wire_pending(o->wire) >= WIRE_OUT_MAX)
		return;
	data = flow_body(f, &len);
	write1_data(&o->wire->out, x->chunked, data, len);
	flow_sent(f, len);
	if (f->body_ended && x->chunked)
		write1_last_chunk(&o->wire->out, &trailers);
	x->sent_all = f->body_ended;
}

static void
fail_to_parse(struct exchange *x, struct flow *f)
{
	char why[128];

	snprintf(why, sizeof(why), "the server's reply is malformed: %s",
	    x->response.error);
	flow_fail(f, (struct failure){ 502, "http_protocol_error", why });
}

/* Each step returns 1 after progress, and 0 to wait or if the flow has left. */
static int
read_head(struct origin *o, struct exchange *x, struct flow *f)
{
	struct buf *in = &o->wire->in;
	struct head head;
	ssize_t used;

	used = http1_parse_response(&x->response, in, f->head.method, &head);
	if (used == -1)
		fail_to_parse(x, f);
	else if (used == 0 && o->wire->eof && in->len == 0)
		flow_lost(f, 0, origin_failure(o));
	else if (used == 0 && o->wire->eof)
		flow_fail(f, origin_failure(o));
	if (used <= 0)
		return (0);
	buf_drop(in, used);
	/* A server that did not ask for the body may not have read it. */
	if ((head.flags & HEAD_CLOSE) ||
	    (head.status >= 200 && (f->head.flags & HEAD_CONTINUE) &&
		!f->invited))
		o->retired = 1;
	if (reply_head(f, &head) == -1)
		return (0);
	if (head.status == 101) {
		origin_set_carrier(o, &carrier_tunnel);
		origin_wake(o);
		return (0);
	}
	if (x->response.state != HTTP1_DONE)
		return (1);
	reply_end(f, &(struct fields){ 0 });
	return (0);
}

static int
read_body(struct origin *o, struct exchange *x, struct flow *f)
{
	struct wire *w = o->wire;
	struct http1_piece piece;
	ssize_t used;

	if (f->reply.len >= FLOW_REPLY_MAX)
		return (reply_deliver(f) == 0 && f->reply.len < FLOW_REPLY_MAX);
	used = http1_parse_body(&x->response, &w->in, SIZE_MAX, &piece);
	if (used > 0 && piece.len == (size_t)used) {
		buf_move(&f->reply, &w->in, used);
	} else if (used > 0) {
		buf_add(&f->reply, piece.data, piece.len);
		buf_drop(&w->in, used);
	} else if (used == 0 && w->eof && w->error == 0 &&
	    x->response.state == HTTP1_UNTIL_CLOSE)
		x->response.state = HTTP1_DONE;

	if (x->response.state == HTTP1_DONE)
		reply_end(f, &piece.trailers);
	else if (used > 0)
		return (1);
	else if (used == -1 || w->eof)
		reply_cut(f);
	else
		reply_deliver(f);
	return (0);
}

static void
run(struct origin *o)
{
	struct flow *f = LIST_FIRST(&o->flows);
	struct exchange *x = o->state;

	/* What comes between exchanges must not be taken for an answer. */
	if ((f == NULL || (!x->sent_head && o->uses > 1)) &&
	    (o->wire->in.len > 0 || o->wire->eof)) {
		o->retired = 1;
		if (f != NULL)
			flow_lost(f, 1, origin_failure(o));
		return;
	}
	if (f == NULL)
		return;
	if (!x->sent_head)
		send_head(o, x, f);
	send_body(o, x, f);
	while (
	    (x->response.state == HTTP1_HEAD ? read_head : read_body)(o, x, f))
		continue;
}

static void
open_client(struct origin *o)
{
	o->state = xcalloc(1, sizeof(struct exchange));
}

static void
close_client(struct origin *o)
{
	free(o->state);
}

static int
has_room(const struct origin *o)
{
	return (o->nflows == 0);
}

static int
remove_flow(struct origin *o, struct flow *f UNUSED)
{
	struct exchange *x = o->state;
	int clean = x->sent_all && x->response.state == HTTP1_DONE &&
	    o->wire->in.len == 0 && wire_pending(o->wire) == 0;

	if (o->wire->eof)
		o->retired = 1;
	memset(x, 0, sizeof(*x));
	return (clean ? 0 : -1);
}

const struct carrier carrier_http1 = { .run = run,
	.open = open_client,
	.close = close_client,
	.has_room = has_room,
	.remove = remove_flow };
