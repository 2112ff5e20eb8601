/* A flow's life, and the guest's half of its bytes.  edge is not trusted. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "approval.h"
#include "flow.h"
#include "inspect.h"
#include "origin.h"
#include "postgres.h"

/* No more, or edge could run out of credit while we wait for more. */
#define REPLAY_MAX  (LINK_WINDOW / 2)
#define RETRIES_MAX 2

struct flows flows = TAILQ_HEAD_INITIALIZER(flows);

struct flow *
flow_new(uint32_t id, enum flow_kind kind, const struct link_place *place)
{
	struct flow *f = xcalloc(1, sizeof(*f));

	if (link_open(&f->link, id) == -1) {
		free(f);
		return (NULL);
	}
	TAILQ_INSERT_TAIL(&flows, f, entry);
	f->kind = kind;
	f->place = *place;
	address_from_v4(&f->dialled, &place->addr);
	f->tunnel = kind != FLOW_HTTP;
	f->head.length = -1;
	return (f);
}

void
flow_free(struct flow *f)
{
	if (!f->recorded)
		flow_record(f, "the guest left before it was sent");
	approval_withdraw(f);
	free(f->approval);
	resolve_cancel(&f->wait);
	origin_leave(f);
	link_close(&f->link);
	TAILQ_REMOVE(&flows, f, entry);
	filter_free(f->filter);
	inspect_free(f);
	range_free(f->range);
	loop_free(&f->waited);
	loop_free(&f->token_wait);
	loop_free(&f->continue_timer);
	buf_free(&f->waiting_text);
	postgres_free(f->login);
	buf_wipe(&f->fields);
	buf_free(&f->kept);
	buf_free(&f->body);
	buf_free(&f->body_trailers);
	buf_free(&f->reply);
	buf_free(&f->reply_trailers);
	free(f);
}

void
flow_wake(struct flow *f)
{
	if (f->origin != NULL)
		origin_wake(f->origin);
	else if (f->responding)
		reply_deliver(f);
	else if (f->inspecting)
		inspect_run(f);
	else if (f->kind == FLOW_POSTGRES && !f->wait.waiting && f->ask_id == 0)
		login_hear_guest(f);
}

int
flow_is_guarded(const struct flow *f)
{
	return (f->verdict.guarded && !filter_is_idle(f->filter));
}

/* A body that belies its head could smuggle a second request. */
static void
refuse_body(struct flow *f)
{
	verdict_deny(&f->verdict, "the request's body is malformed");
	flow_record(f, NULL);
	link_send(&f->link, LINK_RESET, NULL, 0);
	flow_free(f);
}

void
flow_add_body(struct flow *f, const void *data, size_t len)
{
	f->body_total += len;
	if (f->body_ended ||
	    (f->head.length != -1 && f->body_total > f->head.length)) {
		refuse_body(f);
		return;
	}
	if (f->tunnel && f->started)
		flow_report_write(f);
	buf_add(&f->body, data, len);
	flow_wake(f);
}

void
flow_end_body(struct flow *f, const struct fields *trailers)
{
	if (f->body_ended ||
	    (f->head.length != -1 && f->body_total != f->head.length) ||
	    request_keep_trailers(f, trailers) == -1) {
		refuse_body(f);
		return;
	}
	f->body_ended = 1;
	flow_wake(f);
}

const unsigned char *
flow_body(const struct flow *f, size_t *len)
{
	*len = f->body.len - f->body_sent;
	return (*len > 0 ? f->body.data + f->body_sent : NULL);
}

void
flow_sent(struct flow *f, size_t len)
{
	f->body_sent += len;
	if (f->body_sent > REPLAY_MAX || f->responding)
		f->body_spent = 1;
	if (!f->body_spent)
		return;
	buf_drop(&f->body, f->body_sent);
	link_consumed(&f->link,
	    f->was_inspected ? inspect_repay(f, f->body_sent) : f->body_sent);
	f->body_sent = 0;
	if (f->body.len == 0)
		buf_free(&f->body);
}

void
flow_fail(struct flow *f, struct failure failure)
{
	if (!f->recorded)
		flow_record(f, failure.why);
	if (f->responding)
		reply_cut(f);
	else
		reply_refuse(f, failure);
}

static int
is_idempotent(const char *method)
{
	static const char *const methods[] = { "GET", "HEAD", "OPTIONS", "PUT",
		"DELETE" };

	for (size_t i = 0; i < nitems(methods); i++)
		if (strcmp(method, methods[i]) == 0)
			return (1);
	return (0);
}

/*
 * A server may close a connection just as we reuse it.  The guest did not
 * choose to reuse it, so try again where that is safe (RFC 9112, 9.3.1).  What
 * was approved once is not risked twice.
 */
void
flow_lost(struct flow *f, int unprocessed, struct failure failure)
{
	if (f->responding || f->interims > 0 || f->body_spent ||
	    f->retries++ == RETRIES_MAX ||
	    (!unprocessed &&
		(f->origin->uses == 1 || f->approval != NULL ||
		    !is_idempotent(f->head.method)))) {
		flow_fail(f, failure);
		return;
	}
	origin_leave(f);
	loop_free(&f->continue_timer);
	f->started = f->server_reset = 0;
	f->body_sent = 0;
	flow_start(f);
}
