/* HTTP/2 with the guest: each of its streams is one to uplink. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "../h2.h"
#include "guest.h"

#define STREAMS_MAX   128
#define STREAM_WINDOW NGHTTP2_INITIAL_WINDOW_SIZE

struct server {
	struct guest *guest;
	nghttp2_session *session;
	LIST_HEAD(, exchange) exchanges;
	int closing; /* once idle: some clients take nothing after a GOAWAY */
};

struct exchange {
	LIST_ENTRY(exchange) entry;
	struct server *server;
	int32_t id;
	struct stream stream;

	struct buf block; /* the request's head, and later its trailers */
	struct buf request;
	int oversized, request_ended, sent_end;

	struct buf response, trailers;
	int responding, response_ended, broken;
};

static void
exchange_free(struct exchange *x)
{
	stream_cancel(&x->stream);
	LIST_REMOVE(x, entry);
	buf_free(&x->block);
	buf_free(&x->request);
	buf_free(&x->response);
	buf_free(&x->trailers);
	free(x);
}

static void
exchange_reset(struct exchange *x, uint32_t code)
{
	stream_cancel(&x->stream);
	nghttp2_submit_rst_stream(x->server->session, 0, x->id, code);
}

/* Some clients would take NO_ERROR for the end of a whole response. */
static void
exchange_cut(struct exchange *x)
{
	exchange_reset(x,
	    x->stream.error != NGHTTP2_NO_ERROR ? x->stream.error :
						  NGHTTP2_INTERNAL_ERROR);
}

static ssize_t
read_response(nghttp2_session *session, int32_t id, uint8_t *dst, size_t len,
    uint32_t *flags, nghttp2_data_source *source, void *arg UNUSED)
{
	struct exchange *x = source->ptr;

	if (x->response.len == 0 && !x->response_ended) {
		if (x->broken)
			exchange_cut(x);
		return (NGHTTP2_ERR_DEFERRED);
	}
	if (len > x->response.len)
		len = x->response.len;
	if (len > 0)
		memcpy(dst, x->response.data, len);
	buf_drop(&x->response, len);
	link_consumed(&x->stream.link, len);
	if (x->response.len == 0 && x->response_ended &&
	    h2_finish(session, id, &x->trailers, flags) == -1)
		return (NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE);
	return (len);
}

static void
on_response(void *arg, const struct head *head)
{
	struct exchange *x = arg;
	nghttp2_session *session = x->server->session;
	nghttp2_data_provider body = { { .ptr = x }, read_response };
	const nghttp2_nv *list;
	size_t n;

	list = h2_list(head, NULL, &n);
	if (head->status < 200) {
		nghttp2_submit_headers(session, 0, x->id, NULL, list, n, NULL);
		return;
	}
	x->responding = 1;
	x->server->closing |= (head->flags & HEAD_CLOSE) != 0;
	if (head->flags & HEAD_END)
		link_close(&x->stream.link);
	if (nghttp2_submit_response(session, x->id, list, n,
		head->flags & HEAD_END ? NULL : &body) != 0)
		exchange_reset(x, NGHTTP2_INTERNAL_ERROR);
}

static void
on_data(void *arg, const void *data, size_t len)
{
	struct exchange *x = arg;

	buf_add(&x->response, data, len);
	nghttp2_session_resume_data(x->server->session, x->id);
}

static void
on_end(void *arg, const struct fields *trailers)
{
	struct exchange *x = arg;

	buf_add(&x->trailers, trailers->data, trailers->len);
	x->response_ended = 1;
	link_close(&x->stream.link);
	nghttp2_session_resume_data(x->server->session, x->id);
}

static void
on_cut(void *arg, int deliver)
{
	struct exchange *x = arg;

	x->broken = 1;
	if (deliver && x->responding)
		nghttp2_session_resume_data(x->server->session, x->id);
	else
		exchange_cut(x);
}

static void
refuse(
    struct exchange *x, unsigned int status, const char *error, const char *why)
{
	struct head head;
	const char *body = http_refusal(&head, status, error, why);

	stream_report(&x->server->guest->place, IPPROTO_TCP, why);
	on_response(x, &head);
	on_data(x, body, head.length);
	x->response_ended = 1;
}

static void
start_request(struct exchange *x)
{
	static const struct stream_ops ops = { .response = on_response,
		.data = on_data,
		.end = on_end,
		.cut = on_cut };
	struct guest *g = x->server->guest;
	struct link_request r = { g->place, g->hello.name };
	const char *error;

	if (x->oversized)
		refuse(
		    x, 431, "http_request_error", "the header is over 80 KiB");
	else if ((error = h2_parse(&x->block, &r.head)) != NULL)
		refuse(x, 400, "http_request_error", error);
	else if (stream_open(&x->stream, &ops, x, g->wire) == -1)
		refuse(x, 503, "connection_limit_reached", "too many streams");
	else {
		if ((x->sent_end = x->request_ended))
			r.head.flags |= HEAD_END;
		link_send_request(&x->stream.link, &r);
	}
	buf_free(&x->block);
}

/* After an early response the stream is closed, and the body goes nowhere. */
static void
relay_request(struct exchange *x)
{
	struct link_stream *link = &x->stream.link;
	size_t len = x->request.len;
	struct head trailers;

	if (link->open && len > link_credit(link))
		len = link_credit(link);
	if (len > 0) {
		link_send_data(link, x->request.data, len);
		buf_drop(&x->request, len);
		nghttp2_session_consume_stream(x->server->session, x->id, len);
	}
	if (x->request.len > 0 || !x->request_ended || x->sent_end)
		return;
	x->sent_end = 1;
	if (link->open && (x->oversized || h2_parse(&x->block, &trailers)))
		exchange_reset(x, NGHTTP2_PROTOCOL_ERROR);
	else if (link->open)
		link_send(
		    link, LINK_END, trailers.fields.data, trailers.fields.len);
}

static int
on_begin_headers(
    nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
	struct server *server = arg;
	struct exchange *x;

	if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return (0);
	x = xcalloc(1, sizeof(*x));
	x->server = server;
	x->id = frame->hd.stream_id;
	LIST_INSERT_HEAD(&server->exchanges, x, entry);
	nghttp2_session_set_stream_user_data(session, x->id, x);
	guest_idle(server->guest, 0);
	return (0);
}

static int
on_header(nghttp2_session *session, const nghttp2_frame *frame,
    const uint8_t *name, size_t name_len, const uint8_t *value,
    size_t value_len, uint8_t flags UNUSED, void *arg UNUSED)
{
	struct exchange *x = nghttp2_session_get_stream_user_data(
	    session, frame->hd.stream_id);

	if (x != NULL &&
	    h2_collect(&x->block, name, name_len, value, value_len) == -1)
		x->oversized = 1;
	return (0);
}

static int
on_chunk(nghttp2_session *session, uint8_t flags UNUSED, int32_t id,
    const uint8_t *data, size_t len, void *arg UNUSED)
{
	struct exchange *x = nghttp2_session_get_stream_user_data(session, id);

	nghttp2_session_consume_connection(session, len);
	if (x != NULL)
		buf_add(&x->request, data, len);
	return (0);
}

static int
on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg UNUSED)
{
	struct exchange *x = nghttp2_session_get_stream_user_data(
	    session, frame->hd.stream_id);

	if (x != NULL && frame->hd.type == NGHTTP2_RST_STREAM) {
		link_send(&x->stream.link, LINK_RST_STREAM,
		    &frame->rst_stream.error_code, sizeof(uint32_t));
		link_close(&x->stream.link);
	}
	if (x == NULL ||
	    (frame->hd.type != NGHTTP2_HEADERS &&
		frame->hd.type != NGHTTP2_DATA))
		return (0);
	if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
		x->request_ended = 1;
	if (frame->hd.type == NGHTTP2_HEADERS &&
	    frame->headers.cat == NGHTTP2_HCAT_REQUEST)
		start_request(x);
	return (0);
}

static int
on_invalid_frame(nghttp2_session *session UNUSED,
    const nghttp2_frame *frame UNUSED, int error, void *arg)
{
	struct server *server = arg;

	stream_report(
	    &server->guest->place, IPPROTO_TCP, nghttp2_strerror(error));
	return (0);
}

static int
on_close(nghttp2_session *session, int32_t id, uint32_t code UNUSED, void *arg)
{
	struct exchange *x = nghttp2_session_get_stream_user_data(session, id);
	struct server *server = arg;

	if (x != NULL)
		exchange_free(x);
	if (!LIST_EMPTY(&server->exchanges))
		return (0);
	guest_idle(server->guest, 1);
	if (server->closing)
		nghttp2_session_terminate_session(session, NGHTTP2_NO_ERROR);
	return (0);
}

static void
run(struct guest *g)
{
	struct server *server = g->state;
	struct exchange *x;

	if (h2_receive(server->session, g->wire) == -1) {
		stream_report(&g->place, IPPROTO_TCP, "this is not HTTP/2");
		guest_break(g);
		return;
	}
	LIST_FOREACH(x, &server->exchanges, entry)
		relay_request(x);
	if (h2_send(server->session, g->wire) == -1 || g->wire->eof)
		guest_finish(g);
}

static void
server_free(void *state)
{
	struct server *server = state;
	struct exchange *x, *next;

	nghttp2_session_del(server->session);
	LIST_FOREACH_SAFE(x, &server->exchanges, entry, next)
		exchange_free(x);
	free(server);
}

void
serve2_start(struct guest *g)
{
	struct server *server = xcalloc(1, sizeof(*server));
	nghttp2_session_callbacks *cb;

	if (nghttp2_session_callbacks_new(&cb) != 0)
		fatalx("out of memory");
	nghttp2_session_callbacks_set_on_begin_headers_callback(
	    cb, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(cb, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(cb, on_chunk);
	nghttp2_session_callbacks_set_on_frame_recv_callback(cb, on_frame);
	nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(
	    cb, on_invalid_frame);
	nghttp2_session_callbacks_set_on_stream_close_callback(cb, on_close);
	server->guest = g;
	server->session = h2_session(cb, server, 1, STREAMS_MAX, STREAM_WINDOW);
	guest_enter(g, run, server, server_free);
	guest_idle(g, 1);
}
