/* HTTP/1.1 with the guest: one exchange at a time, each a stream to uplink. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "http/http1.h"
#include "http/write1.h"
#include "guest.h"

struct exchange {
	struct http1 request;
	/* The request's, with HEAD_CONTINUE until that is sent. */
	unsigned int flags;
	int is_head;
	int responding, responded, chunked;
};

static void
write_head(struct guest *g, const struct head *head, int chunked)
{
	struct buf *out = &g->wire->out;

	buf_add_text(out, "HTTP/1.1 ");
	write1_number(out, head->status, 10);
	buf_add_text(out, " ");
	buf_add_text(out,
	    *head->reason != '\0' ? head->reason : http_reason(head->status));
	buf_add_text(out, "\r\n");
	write1_fields(out, head, chunked);
}

/* Where one request ends is now in doubt, so the connection goes too. */
static void
refuse(struct guest *g, unsigned int status, const char *error, const char *why)
{
	struct exchange *x = g->state;
	struct head head;
	const char *body;

	stream_report(&g->place, IPPROTO_TCP, why);
	if (x->responding && !x->responded) {
		guest_break(g);
		return;
	}
	if (!x->responding) {
		body = http_refusal(&head, status, error, why);
		head.flags = HEAD_CLOSE;
		write_head(g, &head, 0);
		buf_add_text(&g->wire->out, body);
	}
	guest_finish(g);
}

static void
end_response(struct guest *g)
{
	struct exchange *x = g->state;

	x->responded = 1;
	g->held = 0;
	link_close(&g->stream.link);
}

static void
on_interim(struct guest *g, struct head *head)
{
	struct exchange *x = g->state;

	head->flags = head->status == 101 ? HEAD_WEBSOCKET : 0;
	head->length = -1;
	if (!(x->flags & HEAD_HTTP10))
		write_head(g, head, 0);
	if (head->status == 100)
		x->flags &= ~HEAD_CONTINUE;
	if (head->status == 101)
		tunnel_start(g);
}

static void
on_response(void *arg, const struct head *response)
{
	struct guest *g = arg;
	struct exchange *x = g->state;
	struct head head = *response;
	int ended = head.flags & HEAD_END;

	if (head.status < 200) {
		on_interim(g, &head);
		return;
	}
	if (ended && !x->is_head && head.status != 204 && head.status != 304)
		head.length = 0;
	if (!ended && head.length == -1) {
		x->chunked = !(x->flags & HEAD_HTTP10);
		x->flags |= x->chunked ? 0 : HEAD_CLOSE;
	}
	/* With no 100, the body may or may not come. */
	if ((x->flags & HEAD_CONTINUE) && x->request.state != HTTP1_DONE)
		x->flags |= HEAD_CLOSE;
	x->flags |= head.flags & HEAD_CLOSE;
	head.flags = x->flags & (HEAD_CLOSE | HEAD_HTTP10);
	write_head(g, &head, x->chunked);
	x->responding = 1;
	if (ended)
		end_response(g);
}

static void
on_data(void *arg, const void *data, size_t len)
{
	struct guest *g = arg;
	struct exchange *x = g->state;

	write1_data(&g->wire->out, x->chunked, data, len);
	g->held += len;
}

static void
on_end(void *arg, const struct fields *trailers)
{
	struct guest *g = arg;
	struct exchange *x = g->state;

	if (x->chunked)
		write1_last_chunk(&g->wire->out, trailers);
	end_response(g);
}

/* Each step returns 1 after progress, and 0 to wait or if the phase is over. */
static int
read_head(struct guest *g, struct exchange *x)
{
	static const struct stream_ops ops = { .response = on_response,
		.data = on_data,
		.end = on_end,
		.cut = tunnel_cut };
	struct link_request r = { g->place, g->hello.name };
	ssize_t used;

	if (wire_pending(g->wire) >= WIRE_OUT_MAX)
		return (0);
	used = http1_parse_request(&x->request, &g->wire->in, &r.head);
	if (used == -1)
		refuse(g, x->request.status, "http_request_error",
		    x->request.error);
	else if (used == 0 && g->wire->eof)
		guest_finish(g);
	if (used <= 0)
		return (0);
	buf_drop(&g->wire->in, used);
	if (r.head.method == NULL)
		return (1);

	if (stream_open(&g->stream, &ops, g, g->wire) == -1) {
		refuse(g, 503, "connection_limit_reached", "too many streams");
		return (0);
	}
	x->flags = r.head.flags;
	x->is_head = strcmp(r.head.method, "HEAD") == 0;
	link_send_request(&g->stream.link, &r);
	guest_idle(g, 0);
	return (1);
}

/* After an early response the stream is closed, and the body goes nowhere. */
static int
read_body(struct guest *g, struct exchange *x)
{
	struct link_stream *link = &g->stream.link;
	size_t max = link->open ? link_credit(link) : SIZE_MAX;
	struct http1_piece piece;
	ssize_t used;

	used = http1_parse_body(&x->request, &g->wire->in, max, &piece);
	if (used == -1)
		refuse(g, x->request.status, "http_request_error",
		    x->request.error);
	else if (used == 0 && max > 0 && g->wire->eof)
		(x->responded ? guest_finish : guest_break)(g);
	if (used <= 0)
		return (0);
	link_send_data(link, piece.data, piece.len);
	if (x->request.state == HTTP1_DONE)
		link_send(
		    link, LINK_END, piece.trailers.data, piece.trailers.len);
	buf_drop(&g->wire->in, used);
	return (1);
}

static int
step(struct guest *g, struct exchange *x)
{
	if (x->responded && (x->flags & HEAD_CLOSE)) {
		guest_finish(g);
		return (0);
	}
	if (x->request.state == HTTP1_HEAD)
		return (read_head(g, x));
	guest_tend(g);
	if (x->request.state != HTTP1_DONE)
		return (read_body(g, x));
	if (!x->responded)
		return (0);
	memset(x, 0, sizeof(*x));
	guest_idle(g, 1);
	return (1);
}

static void
run(struct guest *g)
{
	while (step(g, g->state))
		continue;
}

void
serve1_start(struct guest *g)
{
	guest_enter(g, run, xcalloc(1, sizeof(struct exchange)), free);
	guest_idle(g, 1);
}
