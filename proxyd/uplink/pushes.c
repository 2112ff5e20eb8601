/*
 * git pushes.  Each one's refs are read for the audit log, and where a rule
 * limits them, none of the push is sent until all have been judged.
 */

#include <sys/param.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/policy_path.h"
#include "policy/policy_push.h"
#include "../filter/push.h"
#include "grant.h"
#include "inspect.h"

#define SERVICE	    "git-receive-pack"
#define REPORT_TYPE "application/x-" SERVICE "-result"
#define BY_GATEWAY  "spaced gateway: "

/* Why a push is denied.  It lasts until the next one is judged. */
static char why[512];

static int
names_service(const char *text)
{
	size_t len;
	char *decoded;
	int found;

	if (strchr(text, '%') == NULL)
		return (strcasestr(text, SERVICE) != NULL);
	decoded = xstrdup(text);
	len = path_read(
	    decoded, text, strlen(text), PATH_DECODE | PATH_DECODE_AGAIN);
	for (size_t i = 0; i < len; i++)
		if (decoded[i] == '\0')
			decoded[i] = ' ';
	found = strcasestr(decoded, SERVICE) != NULL;
	free(decoded);
	return (found);
}

/*
 * Whether any server might take the request for a push, and if so under which
 * rules.  Where no rule has "push" or asks, only the target is looked at.
 */
static int
is_push(const struct flow *f, struct push_limits *limits)
{
	const struct head *head = &f->request.head;
	const char *target = head->target;
	int found;

	if ((head->flags & HEAD_END) || head->length == 0)
		return (0);
	found = names_service(target);
	if (!f->verdict.limits_push && f->verdict.ask == NULL) {
		*limits = (struct push_limits){ 0 };
		return (found);
	}
	FIELDS_FOREACH(field, &head->fields) {
		if (field.kind == FIELD_CONTENT_TYPE ||
		    field.kind == FIELD_TARGET_OVERRIDE)
			found |= names_service(field.value);
		if (field.kind == FIELD_TARGET_OVERRIDE)
			target = NULL;
	}
	if (found)
		policy_push_limits(
		    grant->policy, &f->host, f->place.port, target, limits);
	return (found);
}

static enum push_status
unreadable(struct flow *f, const char *error)
{
	push_free(f->push);
	f->push = NULL;
	f->has_refs = 0;
	f->push_error = error;
	inspect_has_room(f, f->body_credited);
	return (PUSH_MALFORMED);
}

/* Read what has come since the last call. */
static enum push_status
read_list(struct flow *f)
{
	size_t len = f->body.len - f->push_read;
	int is_gzip = inspect_coding(&f->request.head);
	enum push_status status;

	if (f->has_refs)
		return (PUSH_WHOLE);
	if (f->push_error != NULL)
		return (PUSH_MALFORMED);
	if (is_gzip == -1)
		return (unreadable(f, "the push's coding is not gzip"));
	if (f->push == NULL)
		f->push = push_new(is_gzip);
	status = push_read(f->push,
	    len > 0 ? f->body.data + f->push_read : NULL, len, f->body_ended);
	f->push_read = f->body.len;
	if (status == PUSH_MALFORMED)
		return (unreadable(f, f->push->error));

	/* The body, the list as it was read, and a report on it. */
	if (!inspect_has_room(f, f->body.len + 3 * f->push->size))
		return (unreadable(f, INSPECT_NO_ROOM));
	f->has_refs = status == PUSH_WHOLE;
	return (status);
}

static void
explain_ref(const struct rule *rule, const char *ref)
{
	size_t len;

	len = snprintf(why, sizeof(why), "rule %s allows %s", rule->name,
	    rule->push.n == 0 ? "no push" : "pushes only to ");
	for (size_t i = 0; i < rule->push.n && len < sizeof(why); i++)
		len += snprintf(why + len, sizeof(why) - len, "%s%s",
		    i > 0 ? ", " : "", rule->push.v[i]);
	if (ref != NULL && len < sizeof(why))
		snprintf(why + len, sizeof(why) - len, ", so not to %s", ref);
}

static const struct rule *
judge_options(const struct push *push, const struct push_limits *limits)
{
	const struct rule *rule;
	const char *option;

	for (size_t at = 0; at < push->options.len; at += strlen(option) + 1) {
		option = (const char *)push->options.data + at;
		if ((rule = push_limits_option(limits, option)) == NULL)
			continue;
		/* Its value is left out of the log, like those of a query. */
		snprintf(why, sizeof(why),
		    "rule %s does not list the push option %.*s in "
		    "push_options",
		    rule->name, (int)strcspn(option, "="), option);
		return (rule);
	}
	return (NULL);
}

/* Returns whether it is allowed, and otherwise sets f->verdict. */
static int
judge_push(struct flow *f, const struct push_limits *limits)
{
	const struct rule *rule = NULL;
	const char *ref = NULL;

	/* An approver would see no refs, and take it for git's empty probe. */
	if (f->push_error != NULL && (rule = f->verdict.ask) != NULL) {
		snprintf(why, sizeof(why),
		    "its refs cannot be shown for approval: %s", f->push_error);
		verdict_deny(&f->verdict, why);
		f->verdict.rule = rule;
		return (0);
	}
	if (limits->nrules == 0)
		return (1);
	if (!f->has_refs) {
		rule = limits->rules[0];
		snprintf(why, sizeof(why), "%s",
		    f->push_error != NULL ? f->push_error :
					    "the push's refs were not read");
	}
	while (rule == NULL && (ref = push_next_ref(f->push, ref)) != NULL)
		if ((rule = push_limits_ref(limits, ref)) != NULL)
			explain_ref(rule, ref);
	if (rule == NULL && (rule = judge_options(f->push, limits)) == NULL)
		return (1);
	filter_text(f->filter, why, strlen(why));
	verdict_deny(&f->verdict, why);
	f->verdict.rule = rule;
	return (0);
}

struct refusal {
	const struct push_limits *limits;
	char *for_the_rest; /* the refs that are allowed */
};

static const char *
reason_for(const char *ref, void *arg)
{
	static char text[sizeof(BY_GATEWAY) + sizeof(why)];
	const struct refusal *refusal = arg;
	const struct rule *rule = push_limits_ref(refusal->limits, ref);

	if (rule == NULL)
		return (refusal->for_the_rest);
	explain_ref(rule, NULL);
	snprintf(text, sizeof(text), BY_GATEWAY "%s", why);
	return (text);
}

/* git shows the body of no error, so it is told as a server's hook would. */
static void
refuse(struct flow *f, const struct push_limits *limits)
{
	struct refusal refusal = { limits };
	struct buf report = { 0 };

	flow_record(f, NULL);
	if (!f->has_refs || !f->push->takes_report) {
		reply_refuse(
		    f, (struct failure){ 403, "http_request_denied", why });
		return;
	}
	refusal.for_the_rest = xasprintf(
	    BY_GATEWAY "nothing was pushed, since %s", why);
	push_report(f->push, reason_for, &refusal, &report);
	free(refusal.for_the_rest);
	if (inspect_has_room(f, MAX(f->charged, report.len)))
		inspect_answer(f, 200, REPORT_TYPE, &report);
	else
		reply_refuse(
		    f, (struct failure){ 403, "http_request_denied", why });
	buf_free(&report);
}

enum inspection
pushes_inspect(struct flow *f)
{
	enum inspection step = INSPECT_PASS;
	struct push_limits limits;

	if (!is_push(f, &limits))
		return (INSPECT_PASS);
	if (read_list(f) == PUSH_PARTIAL)
		step = INSPECT_WAIT;
	else if (!judge_push(f, &limits)) {
		refuse(f, &limits);
		step = INSPECT_REFUSED;
	}
	free(limits.rules);
	return (step);
}

int
pushes_may_go_on(struct flow *f)
{
	struct push_limits limits;
	int is_allowed;

	if (f->kind != FLOW_HTTP || !is_push(f, &limits))
		return (1);
	is_allowed = judge_push(f, &limits);
	free(limits.rules);
	return (is_allowed);
}
