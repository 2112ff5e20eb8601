/* A flow that has its origin to itself, and whose two ways end one by one. */

#include "base/util.h"
#include "origin.h"

static void
send_body(struct wire *w, struct flow *f)
{
	const unsigned char *data;
	size_t len;

	if (wire_pending(w) >= WIRE_OUT_MAX)
		return;
	data = flow_body(f, &len);
	buf_add(&w->out, data, len);
	flow_sent(f, len);
	if (f->body_ended)
		wire_shutdown(w);
}

static void
run(struct origin *o)
{
	struct flow *f = LIST_FIRST(&o->flows);
	struct wire *w = o->wire;

	f->responding = 1;
	send_body(w, f);
	if (f->reply.len >= FLOW_REPLY_MAX && reply_deliver(f) == -1)
		return;
	if (f->reply.len < FLOW_REPLY_MAX)
		buf_move(&f->reply, &w->in, w->in.len);
	if (w->eof && w->in.len == 0) {
		if (w->error != 0 || w->deaf) {
			reply_cut(f);
			return;
		}
		if (f->reply_state == REPLY_OPEN)
			f->reply_state = REPLY_WHOLE;
	}
	if (reply_deliver(f) == 0 && f->reply_state == REPLY_DELIVERED &&
	    w->shut)
		flow_free(f);
}

const struct carrier carrier_tunnel = { run };
