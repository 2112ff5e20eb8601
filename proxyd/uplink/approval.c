/*
 * A flow waits here before its name is resolved, so that nothing has left.  An
 * answer names one flow, whose head edge can no longer change.  The engine is
 * trusted to know who may answer.
 */

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "approval.h"
#include "grant.h"
#include "uplink.h"

static size_t waiting;

int
approval_is_lacking(const struct flow *f)
{
	return (f->verdict.ask != NULL && f->approval == NULL);
}

static void
stop_waiting(struct flow *f)
{
	loop_free(&f->unanswered);
	f->ask_id = 0;
	waiting--;
}

void
approval_withdraw(struct flow *f)
{
	if (f->ask_id == 0)
		return;
	if (engine != NULL)
		peer_send(engine, UPLINK_WITHDRAWN, f->ask_id, -1, NULL, 0);
	stop_waiting(f);
}

static void
refuse(struct flow *f, unsigned int status, const char *why)
{
	const struct rule *rule = f->verdict.ask;

	verdict_deny(&f->verdict, why);
	f->verdict.rule = rule;
	flow_deny(f, status, "http_request_denied");
}

static void
on_unanswered(int fd UNUSED, short what UNUSED, void *arg)
{
	char limit[UNITS_SIZE], *why;

	why = xasprintf("it needs approval, and nobody answered within %s",
	    units_format_duration(
		limit, grant->egress->upstream.approval_timeout));
	refuse(arg, 403, why);
	free(why);
}

/* Whoever approves sees all of the target and refs, less the secrets. */
void
approval_ask(struct flow *f)
{
	static uint32_t last_id;
	char target[ASK_TARGET_MAX + 1] = "";
	struct record r = flow_describe(f);
	size_t len = r.target != NULL ? strlen(r.target) : 0;

	if (f->ask_id != 0)
		return;
	if (waiting == ASKS_MAX || last_id == UINT32_MAX ||
	    (engine != NULL && peer_queued(engine) > ENGINE_BACKLOG_MAX)) {
		refuse(f, 429,
		    "it needs approval, and too many requests wait for that");
		return;
	}
	if (len > ASK_TARGET_MAX ||
	    (r.refs != NULL && r.refs->len > EGRESS_REFS_MAX)) {
		refuse(f, 403,
		    "it needs approval, and its URL or its list of refs is too "
		    "long to be shown");
		return;
	}
	if (len > 0)
		scrub_scan(scrub, (const unsigned char *)r.target,
		    memcpy(target, r.target, len), len, 1);
	r.texts[EGRESS_RULE] = f->verdict.ask->name;
	f->ask_id = ++last_id;
	f->unanswered = loop_timer(on_unanswered, f);
	loop_add(f->unanswered, grant->egress->upstream.approval_timeout);
	waiting++;
	record_report(UPLINK_ASK, f->ask_id, target, &r);
}

/* An approved flow is judged again, and gets its credential afresh. */
int
approval_answered(void *arg UNUSED, struct msg *msg)
{
	struct flow *f;
	char *text;

	TAILQ_FOREACH(f, &flows, entry)
		if (f->ask_id != 0 && f->ask_id == msg->id)
			break;
	if (f == NULL)
		return (0);
	stop_waiting(f);
	text = xasprintf("%.*s", (int)msg->len, (const char *)msg->data);
	if (msg->type == UPLINK_APPROVE) {
		f->approval = text;
		flow_start(f);
	} else {
		refuse(f, 403, text);
		free(text);
	}
	return (0);
}
