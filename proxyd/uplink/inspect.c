/*
 * Keeping a request's body back until it has been judged, within a budget that
 * all of the sandbox's requests share.  edge is not trusted.
 */

#include <sys/param.h>

#include <strings.h>

#include "base/util.h"
#include "../filter/push.h"
#include "approval.h"
#include "inspect.h"

#define BUDGET (64 * MIB)

static size_t spent;

int
inspect_has_room(struct flow *f, size_t size)
{
	if (size > f->charged && size - f->charged > BUDGET - spent)
		return (0);
	spent = spent - f->charged + size;
	f->charged = size;
	return (1);
}

size_t
inspect_repay(struct flow *f, size_t len)
{
	size_t credited = MIN(len, f->body_credited);

	f->body_credited -= credited;
	inspect_has_room(f, f->charged - MIN(credited, f->charged));
	return (len - credited);
}

void
inspect_free(struct flow *f)
{
	spent -= f->charged;
	push_free(f->push);
	signing_free(f);
}

int
inspect_coding(const struct head *head)
{
	int is_gzip = 0;

	FIELDS_FOREACH(field, &head->fields) {
		if (field.kind != FIELD_CONTENT_ENCODING ||
		    strcasecmp(field.value, "identity") == 0)
			continue;
		if (is_gzip++ ||
		    (strcasecmp(field.value, "gzip") != 0 &&
			strcasecmp(field.value, "x-gzip") != 0))
			return (-1);
	}
	return (is_gzip);
}

/* The body may be larger than edge's window, and wait for a 100. */
static void
ask_for_more(struct flow *f)
{
	f->inspecting = f->was_inspected = 1;
	link_consumed(&f->link, f->body.len - f->body_credited);
	f->body_credited = f->body.len;
	reply_invite(f);
}

static void
drain(struct flow *f)
{
	struct head head = { .status = f->answer_status,
		.reason = http_reason(f->answer_status),
		.length = f->reply.len };
	struct buf fields = { 0 };

	if (!f->body_ended) {
		ask_for_more(f);
		buf_free(&f->body);
		f->body_credited = 0;
		return;
	}
	fields_add_text(&fields, "Content-Type", f->answer_type);
	fields_add_text(&fields, "Cache-Control", "no-store");
	fields_add_text(
	    &fields, "Proxy-Status", "spaced; error=http_request_denied");
	head.fields = fields_of(&fields);
	link_send_response(&f->link, &head);
	buf_free(&fields);

	filter_free(f->filter);
	f->filter = NULL;
	f->inspecting = 0;
	f->responding = 1;
	f->reply_state = REPLY_WHOLE;
	reply_deliver(f);
}

void
inspect_answer(
    struct flow *f, unsigned int status, const char *type, struct buf *body)
{
	approval_withdraw(f);
	f->answer_status = status;
	f->answer_type = type;
	buf_move(&f->reply, body, body->len);
	buf_free(body);
	drain(f);
}

void
inspect_run(struct flow *f)
{
	enum inspection step;

	if (f->answer_status != 0) {
		drain(f);
		return;
	}
	if ((step = fetches_inspect(f)) == INSPECT_PASS &&
	    (step = pushes_inspect(f)) == INSPECT_PASS)
		step = signing_inspect(f);
	if (step == INSPECT_WAIT)
		ask_for_more(f);
	if (step != INSPECT_PASS)
		return;

	/* The guest has had its 100, so the server is not asked for one. */
	if (f->was_inspected)
		f->head.flags &= ~HEAD_CONTINUE;
	f->inspecting = 0;
	flow_route(f);
}
