/* A guest's connection whose bytes edge carries unread, each way to its end. */

#include "base/util.h"
#include "guest.h"

void
tunnel_data(void *guest, const void *data, size_t len)
{
	struct guest *g = guest;

	buf_add(&g->wire->out, data, len);
	g->held += len;
}

void
tunnel_end(void *guest, const struct fields *trailers UNUSED)
{
	struct guest *g = guest;

	g->got_end = 1;
	wire_shutdown(g->wire);
}

void
tunnel_cut(void *guest, int deliver)
{
	if (deliver)
		guest_break(guest);
	else
		guest_abort(guest);
}

static void
run(struct guest *g)
{
	struct link_stream *link = &g->stream.link;
	struct buf *in = &g->wire->in;
	size_t len = in->len < link_credit(link) ? in->len : link_credit(link);

	link_send_data(link, in->data, len);
	buf_drop(in, len);
	if (g->wire->eof && in->len == 0 && !g->sent_end) {
		link_send(link, LINK_END, NULL, 0);
		g->sent_end = 1;
	}
	guest_tend(g);
	if (g->sent_end && g->got_end) {
		link_close(link);
		guest_finish(g);
	}
}

void
tunnel_start(struct guest *g)
{
	static const struct stream_ops ops = {
		.data = tunnel_data, .end = tunnel_end, .cut = tunnel_cut
	};

	g->stream.ops = &ops;
	g->stream.arg = g;
	guest_enter(g, run, NULL, NULL);
}
