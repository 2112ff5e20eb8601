/*
 * The verdict on an HTTP request, by its method and by every way in which a
 * server could read its path.  The request is the guest's word.
 */

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "http/http.h"
#include "policy/policy_internal.h"
#include "policy/policy_path.h"
#include "policy/policy_rule.h"

/* Whether a rule can deny or restrict a request, even if it cannot allow it. */
static int
rule_minds(const struct rule *rule, const struct policy_request *request)
{
	return (rule_binds_port(rule, request->port) &&
	    rule_has_host(rule, request->host));
}

static int
method_is(const struct policy_request *request, const char *method, int loose)
{
	return (strlen(method) == request->method_len &&
	    (loose ? strncasecmp : strncmp)(
		method, request->method, request->method_len) == 0);
}

static int
rule_has_method(
    const struct rule *rule, const struct policy_request *request, int loose)
{
	for (size_t i = 0; i < rule->methods.n; i++)
		if (method_is(request, rule->methods.v[i], loose))
			return (1);
	return (rule->methods.n == 0);
}

static int
rule_has_path(const struct rule *rule, unsigned int steps, const char *path,
    size_t len, int loose)
{
	for (size_t i = 0; i < rule->paths.n; i++)
		if (path_matches(rule->paths.v[i], steps, path, len, loose))
			return (1);
	return (rule->paths.n == 0);
}

static int
deny_ambiguous(struct verdict *verdict, const struct rule *rule)
{
	return (policy_deny(verdict, rule,
	    "the path is ambiguous: decoded or normalised, "
	    "it falls under other rules"));
}

/*
 * Judge a request by one reading of its path.  Many servers ignore case and a
 * final slash, so denials, approvals and redactions do too.
 */
static int
policy_reading(const struct policy *policy,
    const struct policy_request *request, unsigned int steps, const char *path,
    size_t len, struct verdict *verdict)
{
	int loose;

	policy_deny_by_default(
	    policy, verdict, "no rule allows this method and path");
	RULE_FOREACH(rule, policy) {
		loose = rule->deny || rule->asks || rule->redact != NULL;
		if (!rule_minds(rule, request) ||
		    !rule_has_method(rule, request, loose) ||
		    !rule_has_path(rule, steps, path, len, loose))
			continue;
		if (rule->deny)
			return (policy_deny_by(verdict, rule));
		if (rule->asks)
			verdict->ask = rule;
		if (!rule_has_port(rule, request->port))
			continue;
		if (loose &&
		    (!rule_has_method(rule, request, 0) ||
			!rule_has_path(rule, steps, path, len, 0))) {
			/* To keep it would grant its networks as well. */
			if (rule->networks.n > 0)
				return (deny_ambiguous(verdict, rule));
			if (!verdict_keep(verdict, rule))
				return (0);
			continue;
		}
		/*
		 * A tunnel that must be inspected allows what it would carry.
		 */
		if (rule->protocol == PROTOCOL_POSTGRES ||
		    (rule->protocol == PROTOCOL_TLS && !request->tls))
			continue;
		if (!verdict_add(verdict, rule))
			return (0);
	}
	return (verdict->allow);
}

/* Whether b may go to every address that a may. */
static int
verdict_reaches(const struct verdict *a, const struct verdict *b)
{
	size_t j;

	for (size_t i = 0; i < a->nrules; i++) {
		for (j = 0; j < b->nrules && b->rules[j] != a->rules[i]; j++)
			continue;
		if (j == b->nrules && a->rules[i]->networks.n > 0)
			return (0);
	}
	return (b->proxy_resolves || !a->proxy_resolves);
}

static int
policy_readings(const struct policy *policy,
    const struct policy_request *request, size_t len, struct verdict *verdict)
{
	char path[PATH_LEN_MAX];
	struct verdict other;
	unsigned int all = path_steps(request->target, len);

	if (!policy_reading(policy, request, 0, path,
		path_read(path, request->target, len, 0), verdict))
		return (0);
	RULE_FOREACH(rule, policy)
		if (rule_minds(rule, request))
			for (size_t i = 0; i < rule->paths.n; i++)
				all |= path_steps(
				    rule->paths.v[i], strlen(rule->paths.v[i]));

	/* Each subset of the steps that matter. */
	for (unsigned int steps = all; steps != 0; steps = (steps - 1) & all) {
		if (!policy_reading(policy, request, steps, path,
			path_read(path, request->target, len, steps), &other) ||
		    other.credential != verdict->credential ||
		    !verdict_reaches(verdict, &other) ||
		    !verdict_reaches(&other, verdict))
			return (deny_ambiguous(
			    verdict, other.allow ? NULL : other.rule));
		if (verdict->ask == NULL)
			verdict->ask = other.ask;
		verdict->is_safe &= other.is_safe;
		for (size_t i = 0; i < other.nrules; i++)
			if (other.rules[i]->redact != NULL &&
			    !verdict_keep(verdict, other.rules[i]))
				return (0);
	}
	return (1);
}

/* The length of the target's path, or 0 if it is not fit to be sent on. */
static size_t
target_path_len(const char *target, size_t len)
{
	const char *query;

	if (len == 0 || (target[0] != '/' && (len > 1 || target[0] != '*')))
		return (0);
	for (size_t i = 0; i < len; i++)
		if ((unsigned char)target[i] <= ' ' || target[i] == 0x7f ||
		    target[i] == '#')
			return (0);
	query = memchr(target, '?', len);
	return (query == NULL ? len : (size_t)(query - target));
}

static int
seems_a_fetch(const struct policy_request *request)
{
	static const char fetch[] = "/git-upload-pack";
	const char *target = request->target;
	size_t len = request->target_len, tail = strlen(fetch);

	return (method_is(request, "POST", 0) && len >= tail &&
	    memchr(target, '?', len) == NULL &&
	    memcmp(target + len - tail, fetch, tail) == 0 &&
	    !path_may_end_early(target, len));
}

/* Whether, by HTTP's word, it changes nothing. */
static int
only_reads(const struct policy_request *request)
{
	return (
	    (method_is(request, "GET", 0) || method_is(request, "HEAD", 0) ||
		method_is(request, "OPTIONS", 0)) &&
	    !query_overrides_method(request->target, request->target_len));
}

static int
policy_minds_paths(
    const struct policy *policy, const struct policy_request *request)
{
	RULE_FOREACH(rule, policy)
		if (rule->paths.n > 0 && rule_minds(rule, request))
			return (1);
	return (0);
}

static void
policy_path(const struct policy *policy, const struct policy_request *request,
    size_t len, struct verdict *verdict)
{
	if (!policy_minds_paths(policy, request))
		policy_reading(policy, request, 0, "", 0, verdict);
	else if (len > PATH_LEN_MAX)
		policy_deny(verdict, NULL, "the path is too long");
	else
		policy_readings(policy, request, len, verdict);
}

static int
policy_as_sent(const struct policy *policy,
    const struct policy_request *request, struct verdict *verdict)
{
	size_t len = target_path_len(request->target, request->target_len);
	int guarded;

	if (method_is(request, "CONNECT", 1))
		return (policy_deny(verdict, NULL,
		    "this is not a proxy: unset HTTPS_PROXY in the sandbox"));
	if (!policy_connect(
		policy, request->host, request->port, NULL, verdict))
		return (0);
	if ((verdict->protocol == PROTOCOL_TLS || verdict->is_opened_tunnel) &&
	    !request->tls)
		return (
		    policy_deny(verdict, verdict->rule, "only TLS is allowed"));
	if (verdict->protocol != PROTOCOL_HTTP)
		return (1);
	if (len == 0)
		return (policy_deny(verdict, NULL, "the path is malformed"));

	guarded = verdict->guarded;
	if (!verdict->is_opened_tunnel)
		policy_path(policy, request, len, verdict);
	if (!verdict_narrow(policy, request->host, verdict))
		return (0);
	verdict->is_fetch = seems_a_fetch(request);
	if (!verdict->is_fetch && !only_reads(request) &&
	    !policy_write(policy, verdict))
		return (0);

	if ((verdict->credential != NULL ||
		narrowing_has_headers(&policy->narrowing, request->host)) &&
	    (method_is(request, "TRACE", 1) || method_is(request, "TRACK", 1)))
		return (policy_deny(verdict, verdict->rule,
		    "this method would echo the credential"));
	if (verdict->credential != NULL && !request->tls) {
		verdict->credential = NULL;
		verdict->reason = "a rule allows it, but its credential is "
				  "only sent over TLS";
	}
	verdict->guarded = guarded;
	for (size_t i = 0; i < verdict->nrules; i++)
		verdict->guarded |= redact_has_body(verdict->rules[i]->redact);
	return (1);
}

int
verdicts_are_alike(const struct verdict *a, const struct verdict *b)
{
	return (a->ask == NULL && b->ask == NULL && a->is_safe == b->is_safe &&
	    a->credential == b->credential &&
	    a->proxy_resolves == b->proxy_resolves && a->nrules == b->nrules &&
	    memcmp(a->rules, b->rules, a->nrules * sizeof(a->rules[0])) == 0);
}

/* Servers take the value in any case, and a + in it for a space. */
static int
query_method_is_alike(const struct policy *policy,
    const struct policy_request *request, const struct query_method *given,
    const struct verdict *verdict)
{
	struct policy_request as = *request;
	char method[3 * HTTP_METHOD_MAX];
	struct verdict other;

	if (given->len > sizeof(method))
		return (0);
	as.method = method;
	as.method_len = path_read(
	    method, given->value, given->len, PATH_DECODE);
	for (size_t i = 0; i < as.method_len; i++)
		method[i] = method[i] == '+' ?
		    ' ' :
		    (char)toupper((unsigned char)method[i]);
	if (as.method_len == 0 ||
	    (as.method_len == request->method_len &&
		memcmp(method, request->method, as.method_len) == 0))
		return (1);
	return (http_is_token(method, as.method_len) &&
	    policy_as_sent(policy, &as, &other) &&
	    verdicts_are_alike(verdict, &other));
}

int
policy_request(const struct policy *policy,
    const struct policy_request *request, struct verdict *verdict)
{
	struct query_method given;
	size_t count;

	if (!policy_as_sent(policy, request, verdict))
		return (0);
	if (verdict->protocol != PROTOCOL_HTTP || verdict->is_opened_tunnel)
		return (1);
	count = query_methods(request->target, request->target_len, &given);
	if (count > 1)
		return (policy_deny(
		    verdict, NULL, "the query has more than one _method"));
	if (count == 1 &&
	    !query_method_is_alike(policy, request, &given, verdict))
		return (policy_deny(verdict, NULL,
		    "the _method that the query asks for falls under other "
		    "rules"));
	return (1);
}
