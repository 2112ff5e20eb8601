/* HTTP/2 with a server, which is not trusted: many flows at a time. */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "../h2.h"
#include "origin.h"

/* The server is further off than edge, so its window is that much wider. */
#define WINDOW_FACTOR 4
#define WINDOW_MAX    MIB

/*
 * nghttp2's callbacks only take notes here, and settle() acts on them.  So no
 * flow leaves while nghttp2 runs.
 */
struct exchange {
	int32_t id; /* 0 until it is submitted */
	size_t window;
	size_t held;	    /* of f->reply, still counted against that window */
	struct buf block;   /* the fields that are arriving */
	struct buf interim; /* the last whole 1xx */
	struct buf head, trailers;
	int has_head, invited, sent, deferred, ended, closed;
	uint32_t error;
};

static struct flow *
flow_of(nghttp2_session *session, int32_t id)
{
	return (nghttp2_session_get_stream_user_data(session, id));
}

static struct exchange *
exchange_of(nghttp2_session *session, int32_t id)
{
	struct flow *f = flow_of(session, id);

	return (f != NULL ? f->carried : NULL);
}

static ssize_t
read_body(nghttp2_session *session, int32_t id, uint8_t *dst, size_t max,
    uint32_t *flags, nghttp2_data_source *source UNUSED, void *arg UNUSED)
{
	struct flow *f = flow_of(session, id);
	const unsigned char *data;
	size_t left, len;

	if (f == NULL)
		return (NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE);
	data = flow_body(f, &left);
	if (left == 0 && !f->body_ended) {
		exchange_of(session, id)->deferred = 1;
		return (NGHTTP2_ERR_DEFERRED);
	}
	if ((len = left < max ? left : max) > 0)
		memcpy(dst, data, len);
	flow_sent(f, len);
	if (len == left && f->body_ended &&
	    h2_finish(session, id, &f->body_trailers, flags) == -1)
		return (NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE);
	return (len);
}

static int
on_header(nghttp2_session *session, const nghttp2_frame *frame,
    const uint8_t *name, size_t name_len, const uint8_t *value,
    size_t value_len, uint8_t flags UNUSED, void *arg UNUSED)
{
	struct exchange *x = exchange_of(session, frame->hd.stream_id);

	if (x != NULL &&
	    h2_collect(&x->block, name, name_len, value, value_len) == -1)
		return (NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE);
	return (0);
}

static void
file_block(struct exchange *x)
{
	struct buf *place = &x->trailers;
	struct head head;

	if (!x->has_head) {
		h2_parse(&x->block, &head);
		x->invited |= head.status == 100;
		x->has_head = head.status >= 200;
		place = x->has_head ? &x->head : &x->interim;
	}
	buf_free(place);
	*place = x->block;
	x->block = (struct buf){ 0 };
}

static void
note_reset(struct flow *f, uint32_t code)
{
	f->server_reset = 1;
	f->server_error = h2_known_error(code);
}

static int
on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg UNUSED)
{
	struct exchange *x = exchange_of(session, frame->hd.stream_id);

	if (x != NULL && !x->ended && frame->hd.type == NGHTTP2_RST_STREAM)
		note_reset(flow_of(session, frame->hd.stream_id),
		    frame->rst_stream.error_code);
	if (x == NULL ||
	    (frame->hd.type != NGHTTP2_HEADERS &&
		frame->hd.type != NGHTTP2_DATA))
		return (0);
	if (frame->hd.type == NGHTTP2_HEADERS)
		file_block(x);
	if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
		x->ended = 1;
	return (0);
}

static int
on_chunk(nghttp2_session *session, uint8_t flags UNUSED, int32_t id,
    const uint8_t *data, size_t len, void *arg UNUSED)
{
	struct flow *f = flow_of(session, id);

	nghttp2_session_consume_connection(session, len);
	if (f != NULL) {
		buf_add(&f->reply, data, len);
		exchange_of(session, id)->held += len;
	}
	return (0);
}

static int
on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *arg UNUSED)
{
	struct exchange *x = exchange_of(session, frame->hd.stream_id);

	if (x != NULL)
		x->sent = 1;
	return (0);
}

static int
on_close(nghttp2_session *session, int32_t id, uint32_t error, void *arg)
{
	struct exchange *x = exchange_of(session, id);

	if (x != NULL) {
		x->closed = 1;
		x->error = error;
		origin_wake(arg);
	}
	return (0);
}

static void
submit(struct origin *o, struct flow *f, struct exchange *x)
{
	nghttp2_data_provider body = { .read_callback = read_body };
	const nghttp2_nv *list;
	size_t n;

	list = h2_list(&f->head, o->tls ? "https" : "http", &n);
	x->id = nghttp2_submit_request(o->state, NULL, list, n,
	    f->head.flags & HEAD_END ? NULL : &body, f);
	x->closed = x->id < 0;
	x->window = WINDOW_FACTOR * LINK_WINDOW;
}

/* Pass a block on as a head, and free it. */
static int
pass_head(struct flow *f, struct buf *place, int bodiless)
{
	struct buf block = *place;
	const char *error;
	struct head head;
	int rv = -1;

	if (block.len == 0)
		return (0);
	*place = (struct buf){ 0 };
	if ((error = h2_parse(&block, &head)) != NULL)
		flow_fail(
		    f, (struct failure){ 502, "http_protocol_error", error });
	else {
		if (bodiless ||
		    (head.status >= 200 && strcmp(f->head.method, "HEAD") == 0))
			head.flags |= HEAD_END;
		rv = reply_head(f, &head);
	}
	buf_free(&block);
	return (rv);
}

static void
return_window(struct origin *o, struct flow *f, struct exchange *x)
{
	size_t window = MIN(WINDOW_FACTOR * f->link.window, WINDOW_MAX);

	if (x->held > f->reply.len)
		nghttp2_session_consume_stream(
		    o->state, x->id, x->held - f->reply.len);
	x->held = f->reply.len;
	if (x->window < window) {
		x->window = window;
		nghttp2_session_set_local_window_size(
		    o->state, 0, x->id, x->window);
	}
}

/* This may free f, and no other flow. */
static void
settle(struct origin *o, struct flow *f, int lost)
{
	struct exchange *x = f->carried;
	struct head trailers;

	if (x->id == 0 && !lost)
		submit(o, f, x);
	if (x->invited)
		reply_invite(f);
	if (pass_head(f, &x->interim, 0) == -1 ||
	    pass_head(f, &x->head,
		x->ended && f->reply.len == 0 && x->trailers.len == 0) == -1)
		return;
	if (x->ended && h2_parse(&x->trailers, &trailers) == NULL) {
		reply_end(f, &trailers.fields);
		return;
	}
	if (x->closed || x->ended || lost) {
		/* nghttp2 also gives this to streams that a GOAWAY left out. */
		if (x->error == NGHTTP2_REFUSED_STREAM)
			note_reset(f, x->error);
		if (!x->sent || x->error == NGHTTP2_REFUSED_STREAM) {
			/* If the server takes few streams, spread them out. */
			o->retired = f->unshared = 1;
			flow_lost(f, 1, origin_failure(o));
		} else if (lost && !x->closed && f->responding)
			reply_lost(f);
		else if (lost && !f->server_reset)
			flow_lost(f, 0, origin_failure(o));
		else
			flow_fail(f,
			    (struct failure){ 502, "http_protocol_error",
				"the server's reply is malformed" });
		return;
	}
	if (f->responding && reply_deliver(f) == -1)
		return;
	return_window(o, f, x);
	if (x->deferred && (f->body.len > f->body_sent || f->body_ended)) {
		x->deferred = 0;
		nghttp2_session_resume_data(o->state, x->id);
	}
}

static void
settle_all(struct origin *o, int lost)
{
	struct flow *f, *next;

	if (lost || !nghttp2_session_check_request_allowed(o->state))
		o->retired = 1;
	LIST_FOREACH_SAFE(f, &o->flows, on_origin, next)
		settle(o, f, lost);
}

static void
run(struct origin *o)
{
	int lost = h2_receive(o->state, o->wire) == -1 || o->wire->eof;

	settle_all(o, lost);
	if (!lost && h2_send(o->state, o->wire) == -1)
		settle_all(o, 1);
}

static void
open_client(struct origin *o)
{
	nghttp2_session_callbacks *cb;

	if (nghttp2_session_callbacks_new(&cb) != 0)
		fatalx("out of memory");
	nghttp2_session_callbacks_set_on_header_callback(cb, on_header);
	nghttp2_session_callbacks_set_on_frame_recv_callback(cb, on_frame);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(cb, on_chunk);
	nghttp2_session_callbacks_set_on_frame_send_callback(cb, on_sent);
	nghttp2_session_callbacks_set_on_stream_close_callback(cb, on_close);
	o->state = h2_session(cb, o, 0, 0, WINDOW_FACTOR * LINK_WINDOW);
}

static void
close_client(struct origin *o)
{
	nghttp2_session_del(o->state);
}

static int
has_room(const struct origin *o)
{
	return (o->nflows < nghttp2_session_get_remote_settings(o->state,
				NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS));
}

static void
add_flow(struct origin *o UNUSED, struct flow *f)
{
	f->carried = xcalloc(1, sizeof(struct exchange));
}

static int
remove_flow(struct origin *o, struct flow *f)
{
	struct exchange *x = f->carried;

	if (x->id > 0 && !x->closed) {
		nghttp2_session_set_stream_user_data(o->state, x->id, NULL);
		nghttp2_submit_rst_stream(o->state, 0, x->id,
		    f->guest_reset ? h2_known_error(f->guest_error) :
				     NGHTTP2_CANCEL);
		origin_wake(o);
	}
	buf_free(&x->block);
	buf_free(&x->interim);
	buf_free(&x->head);
	buf_free(&x->trailers);
	free(x);
	f->carried = NULL;
	return (0);
}

const struct carrier carrier_http2 = { run, open_client, close_client, has_room,
	add_flow, remove_flow };
