/* Requests that wait for approval.  The engine decides who may answer. */

#include "proto/ctl.h"
#include "engine.h"
#include "route.h"

static void
list(struct exchange *x)
{
	engine_ask(x, CTL_APPROVALS, &(struct buf){ 0 }, engine_pass_answer);
}

static void
on_answered(struct exchange *x, json_t *answered)
{
	if (json_array_size(answered) > 0)
		exchange_reply(
		    x, 200, json_incref(json_array_get(answered, 0)));
	else
		exchange_fail(x, 404, "%.64s: " CTL_NOT_WAITING, x->subject);
}

static void
answer(struct exchange *x, int is_approved)
{
	struct buf args = { 0 };

	attr_add_string(&args, A_APPROVAL, x->subject);
	attr_add_number(&args, A_CANCEL, !is_approved);
	engine_ask(x, CTL_APPROVE, &args, on_answered);
}

static void
approve(struct exchange *x)
{
	answer(x, 1);
}

static void
deny(struct exchange *x)
{
	answer(x, 0);
}

const struct route approval_routes[] = {
	{ "GET", "/approvals", list, 0, DIALECT_REST },
	{ "POST", "/approvals/*/approve", approve, 0, DIALECT_REST },
	{ "POST", "/approvals/*/deny", deny, 0, DIALECT_REST },
	{ 0 },
};
