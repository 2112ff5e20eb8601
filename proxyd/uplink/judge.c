/*
 * Every flow comes through here, and again at each new grant.  Its name is
 * judged before it is resolved, and each address before it is dialled.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <bsd/string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "../filter/logpath.h"
#include "../filter/push.h"
#include "../rate.h"
#include "approval.h"
#include "explain.h"
#include "flow.h"
#include "grant.h"
#include "inspect.h"
#include "headers.h"
#include "origin.h"
#include "postgres.h"
#include "record.h"
#include "uplink.h"

#define TOKEN_WAIT_MS	10000
#define REPORTS_APART	100 /* milliseconds, for a tunnel that goes on */
#define NAMES_KEPT	512
#define UNAPPROVED	"it needs an approval, which it does not have"
#define CREDENTIAL_GONE "its credential has been taken away"

/* A name that is looked up carries data to whoever serves its zone. */
static struct rate new_names = { 256, 4 };

int
verdict_deny(struct verdict *verdict, const char *reason)
{
	*verdict = (struct verdict){ .reason = reason };
	return (0);
}

static const char *
protocol_of(const struct flow *f)
{
	if (f->kind == FLOW_HTTP)
		return (f->place.tls ? "https" : "http");
	if (f->kind == FLOW_POSTGRES)
		return ("postgres");
	return (f->kind == FLOW_TLS ? "tls" : "tcp");
}

struct record
flow_describe(const struct flow *f)
{
	static char path[LOGPATH_SIZE], address[ADDRESS_SIZE];
	struct record r = { { protocol_of(f), f->host.name }, f->place.port };
	const struct head *head = &f->request.head;

	if (f->addresses.n > 0)
		r.texts[EGRESS_ADDRESS] = address_format(
		    address, &f->addresses.v[0]);
	if (f->kind == FLOW_HTTP) {
		logpath(path, scrub, head->target, strlen(head->target));
		r.texts[EGRESS_METHOD] = head->method;
		r.texts[EGRESS_PATH] = path;
		r.target = head->target;
	}
	if (f->has_refs)
		r.refs = &f->push->refs;
	return (r);
}

/* If its address gives the log more to say than its verdict does; or NULL. */
static const char *
remark_on_address(const struct flow *f)
{
	struct verdict verdict;

	if (f->verdict.nrules == 0 || f->addresses.n == 0)
		return (NULL);
	verdict = f->verdict;
	policy_address(grant->policy, &f->addresses.v[0], f->place.port,
	    &grant->own, &verdict);
	return (verdict.allow && verdict.reason != f->verdict.reason ?
		verdict.reason :
		NULL);
}

static const char *
remark_on_push(const struct flow *f)
{
	static char text[256];

	if (f->push_error == NULL)
		return (NULL);
	snprintf(text, sizeof(text),
	    "it may be a push, whose refs were not read: %s", f->push_error);
	return (text);
}

/*
 * Each line that allows names the approver first, and says if the address is
 * internal: spacectl suggest goes by both.  The text lasts until the next call.
 */
static const char *
reason_to_allow(const struct flow *f, const char *outcome)
{
	static char text[EGRESS_TEXTS_MAX / EGRESS_NTEXTS];
	const char *parts[] = { f->approval, remark_on_address(f),
		remark_on_push(f), outcome };

	text[0] = '\0';
	for (size_t i = 0; i < nitems(parts); i++) {
		if (parts[i] == NULL)
			continue;
		if (text[0] != '\0')
			strlcat(text, "; ", sizeof(text));
		strlcat(text, parts[i], sizeof(text));
	}
	return (text[0] != '\0' ? text : NULL);
}

void
flow_record(struct flow *f, const char *reason)
{
	struct record r = flow_describe(f);

	if (f->verdict.allow && approval_is_lacking(f))
		f->verdict = (struct verdict){ 0, UNAPPROVED, f->verdict.ask };
	approval_withdraw(f);
	r.texts[EGRESS_REASON] = f->verdict.allow ? reason_to_allow(f, reason) :
						    reason;
	if (f->addresses.n > 0)
		f->logged = f->addresses.v[0];
	record(&r, &f->verdict);
	if (f->verdict.allow && f->verdict.credential != NULL &&
	    f->signing != NULL)
		copies_record(f);
	f->recorded = 1;
	if (f->verdict.allow)
		uplink_charge(1);
}

void
flow_report_write(struct flow *f)
{
	int is_again = f->write_reported != 0;
	struct record r;

	if (!f->verdict.writes ||
	    (is_again &&
		(!f->tunnel ||
		    monotonic_ms() - f->write_reported < REPORTS_APART)))
		return;
	f->write_reported = monotonic_ms();
	r = flow_describe(f);
	r.allowed = 1;
	r.refs = NULL;
	record_report(UPLINK_WRITE, is_again, NULL, &r);
}

void
flow_deny(struct flow *f, unsigned int status, const char *error)
{
	flow_record(f, NULL);
	if (!f->responding) {
		reply_refuse(f,
		    (struct failure){ status, error,
			f->kind == FLOW_HTTP && status == 403 ?
			    explain_request(f) :
			    f->verdict.reason });
		return;
	}
	link_send(&f->link, LINK_RESET, NULL, 0);
	flow_free(f);
}

static void
deny_by_verdict(struct flow *f)
{
	if (record_is_possible())
		flow_deny(f, 403, "http_request_denied");
	else
		flow_deny(f, 503, "proxy_internal_error");
}

static int
judge_tunnel(struct flow *f)
{
	struct verdict *v = &f->verdict;
	struct host host = f->host;

	if (f->kind == FLOW_TLS)
		policy_connect(
		    grant->policy, &host, f->place.port, &f->dialled, v);
	else
		policy_accept(
		    grant->policy, &f->dialled, f->place.port, &host, v);
	if (v->allow &&
	    (v->protocol == PROTOCOL_HTTP ||
		strcmp(host.name, f->host.name) != 0 ||
		(v->credential != NULL) != (f->kind == FLOW_POSTGRES)))
		verdict_deny(v, "no rule allows it to be carried in this way");
	return (v->allow);
}

static int
judge(struct flow *f)
{
	if (f->kind == FLOW_HTTP ? !request_judge(f) : !judge_tunnel(f))
		return (0);
	return (record_is_possible() || verdict_deny(&f->verdict, RECORD_DOWN));
}

/* With no addresses, the parent proxy was left to find one. */
static int
judge_addresses(const struct flow *f, const struct addresses *addresses,
    struct verdict *verdict)
{
	if (addresses->n == 0 && !verdict->proxy_resolves)
		return (verdict_deny(verdict, "its address was not checked"));
	for (size_t i = 0; i < addresses->n; i++)
		policy_address(grant->policy, &addresses->v[i], f->place.port,
		    &grant->own, verdict);
	return (verdict->allow);
}

int
flow_may_reach(const struct flow *f, const struct addresses *addresses)
{
	struct verdict verdict = f->verdict;

	return (judge_addresses(f, addresses, &verdict));
}

static int
may_look_up(const struct flow *f)
{
	static char *seen[NAMES_KEPT];
	const struct rule *rule = f->verdict.rule;
	char **slot;
	size_t hash = 0;

	if (rule->host == NULL || rule->host[0] != '*')
		return (1);
	for (const char *p = f->host.name; *p != '\0'; p++)
		hash = hash * 31 + *p;
	slot = &seen[hash % NAMES_KEPT];
	if (*slot != NULL && strcmp(*slot, f->host.name) == 0)
		return (1);
	if (!rate_take(&new_names))
		return (0);
	free(*slot);
	*slot = xstrdup(f->host.name);
	return (1);
}

static void
go_by(struct flow *f, struct origin *origin)
{
	if (origin != NULL)
		f->addresses = origin->addresses;
	if (!f->recorded)
		flow_record(f, NULL);
	flow_report_write(f);
	if (origin != NULL)
		origin_join(origin, f);
	else
		origin_dial(f);
}

static void
on_resolved(void *arg, const struct addresses *found, const char *error)
{
	struct flow *f = arg;
	struct verdict verdict = f->verdict;

	if (found->n == 0) {
		flow_fail(f, (struct failure){ 502, "dns_error", error });
		return;
	}
	for (size_t i = found->n; i-- > 0;) {
		verdict = f->verdict;
		if (!policy_address(grant->policy, &found->v[i], f->place.port,
			&grant->own, &verdict))
			continue;
		memmove(f->addresses.v + 1, f->addresses.v,
		    f->addresses.n++ * sizeof(found->v[i]));
		f->addresses.v[0] = found->v[i];
	}
	if (f->addresses.n > 0) {
		go_by(f, origin_find(f));
		return;
	}
	f->verdict = verdict;
	f->addresses = *found;
	flow_deny(f, 403, "destination_ip_prohibited");
}

void
flow_route(struct flow *f)
{
	struct origin *origin;

	if (approval_is_lacking(f)) {
		approval_ask(f);
		return;
	}
	approval_withdraw(f);
	origin = origin_find(f);
	f->addresses.n = 0;
	f->wait = (struct resolve_wait){ on_resolved, f };
	if (origin == NULL && !may_look_up(f)) {
		verdict_deny(
		    &f->verdict, "too many new names under a wildcard");
		flow_deny(f, 429, "http_request_denied");
	} else if (origin != NULL ||
	    (f->verdict.proxy_resolves && !f->host.is_address &&
		policy_proxy(grant->policy, &f->host) != NULL))
		go_by(f, origin);
	else
		resolve(&f->host, &f->wait);
}

static int
lacks_secret(const struct credential *c)
{
	return (c != NULL && grant_secret(c) == NULL);
}

static void
on_token_late(int fd UNUSED, short what UNUSED, void *arg)
{
	struct flow *f = arg;

	f->token_is_late = 1;
	flow_start(f);
}

/* The parent is fetching one for all, and its grant starts the flow again. */
static int
awaits_token(struct flow *f, const struct credential *c)
{
	if (!lacks_secret(c) || c->token == NULL || f->token_is_late) {
		loop_free(&f->token_wait);
		return (0);
	}
	if (f->token_wait == NULL) {
		f->token_wait = loop_timer(on_token_late, f);
		loop_add(f->token_wait, TOKEN_WAIT_MS);
	}
	return (1);
}

/*
 * A new grant may have changed the credential of a flow that is yet to be sent.
 * Returns 0 if a login has been prepared with the old one.
 */
static int
take_credential(struct flow *f, const struct credential *c)
{
	const char *name = c != NULL ? c->name : "";

	if (!f->login_heard) {
		postgres_free(f->login);
		f->login = NULL;
	}
	if (strcmp(name, f->credential) == 0)
		return (1);
	if (f->login != NULL)
		return (verdict_deny(&f->verdict, CREDENTIAL_GONE));
	strlcpy(f->credential, name, sizeof(f->credential));
	f->recorded = 0;
	return (1);
}

void
flow_start(struct flow *f)
{
	const struct credential *c;
	const struct parent_proxy *proxy;
	int is_allowed;

	f->inspecting = 0;
	is_allowed = judge(f) && take_credential(f, f->verdict.credential);
	if (!f->recorded && record_throttle() != NULL) {
		verdict_deny(&f->verdict, record_throttle());
		flow_deny(f, 503, "proxy_internal_error");
		return;
	}
	if (!is_allowed) {
		deny_by_verdict(f);
		return;
	}
	c = f->verdict.credential;
	if (awaits_token(f, c))
		return;
	proxy = policy_proxy(grant->policy, &f->host);
	if (lacks_secret(c) ||
	    (proxy != NULL && lacks_secret(proxy->credential))) {
		verdict_deny(&f->verdict,
		    "a credential could not be renewed; see the daemon's log");
		flow_deny(f, 503, "proxy_configuration_error");
		return;
	}
	if (headers_are_lost(f)) {
		verdict_deny(&f->verdict,
		    "the sandbox's own headers for this host were sealed with "
		    "another key; give them again with update_network");
		flow_deny(f, 503, "proxy_configuration_error");
		return;
	}

	if (f->kind == FLOW_HTTP || f->kind == FLOW_POSTGRES) {
		filter_free(f->filter);
		f->filter = filter_new(headers_scrub(f), &f->verdict);
	}
	if (f->kind == FLOW_HTTP && !request_prepare(f))
		deny_by_verdict(f);
	else if (f->kind == FLOW_POSTGRES && !f->login_heard)
		login_hear_guest(f);
	else if (f->kind == FLOW_HTTP)
		inspect_run(f);
	else
		flow_route(f);
}

/* Whether a flow that is under way is all that the new grant would make it. */
static int
may_go_on(struct flow *f)
{
	struct verdict *v = &f->verdict;

	if (!judge(f) || !judge_addresses(f, &f->addresses, v))
		return (0);
	if (approval_is_lacking(f))
		return (verdict_deny(v, UNAPPROVED));
	if (f->credential[0] != '\0' &&
	    (v->credential == NULL ||
		strcmp(v->credential->name, f->credential) != 0))
		return (verdict_deny(v, CREDENTIAL_GONE));
	if (f->filter != NULL &&
	    (!filter_covers(f->filter, v) ||
		(f->unread && !filter_is_idle(f->filter)) ||
		((f->partly_read || filter_has_excused(f->filter)) &&
		    flow_is_guarded(f))))
		return (verdict_deny(v, "its reply now needs to be filtered"));
	return (pushes_may_go_on(f) && signing_may_go_on(f));
}

void
flows_review(void)
{
	struct flow *f, *next;

	/* What is still being dialled was chosen under the old grant. */
	TAILQ_FOREACH(f, &flows, entry)
		if (!f->started) {
			resolve_cancel(&f->wait);
			origin_leave(f);
		}
	TAILQ_FOREACH_SAFE(f, &flows, entry, next) {
		if (f->answer_status != 0)
			continue;
		if (!f->started)
			flow_start(f);
		else if (!may_go_on(f))
			deny_by_verdict(f);
	}
}
