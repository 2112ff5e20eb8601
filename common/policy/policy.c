/*
 * The verdict on a guest's lookups, connections and requests.  The rules are
 * the administrator's; all that is asked about is the guest's word.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "http/http.h"
#include "policy/narrowing.h"
#include "policy/policy.h"
#include "policy/policy_path.h"
#include "policy/policy_rule.h"

struct policy {
	const struct egress *egress;
	const struct rule **rules; /* in the config's order */
	size_t nrules;
	struct narrowing narrowing;
};

static const char narrowed[] = "the sandbox's own deny_out denies it";

#define RULE_FOREACH(rule, policy)                                        \
	for (const struct rule **next_ = (policy)->rules, *(rule) = NULL; \
	     ((rule) = *next_++) != NULL;)

static int
group_is_listed(const char *name, char *const groups[], size_t ngroups)
{
	for (size_t i = 0; i < ngroups; i++)
		if (strcmp(groups[i], name) == 0)
			return (1);
	return (0);
}

static void
deny_token_endpoints(struct policy *policy)
{
	const struct credential *c;

	for (size_t i = 0; i < policy->egress->ncredentials; i++) {
		c = &policy->egress->credentials[i];
		if (c->token == NULL || !policy_uses(policy, c))
			continue;
		policy->rules = xreallocarray(
		    policy->rules, policy->nrules + 2, sizeof(*policy->rules));
		policy->rules[policy->nrules++] = &c->token->denial;
		policy->rules[policy->nrules] = NULL;
	}
}

struct policy *
policy_new(const struct egress *egress, char *const groups[], size_t ngroups)
{
	struct policy *policy = xcalloc(1, sizeof(*policy));
	const struct egress_group *group;

	policy->egress = egress;
	policy->rules = xcalloc(1, sizeof(*policy->rules));
	for (size_t i = 0; i < ngroups; i++)
		if (egress_group(egress, groups[i]) == NULL)
			return (policy);
	for (size_t i = 0; i < egress->ngroups; i++) {
		group = &egress->groups[i];
		if (!group_is_listed(group->name, groups, ngroups))
			continue;
		policy->rules = xreallocarray(policy->rules,
		    policy->nrules + group->nrules + 1, sizeof(*policy->rules));
		for (size_t j = 0; j < group->nrules; j++)
			policy->rules[policy->nrules++] = &group->rules[j];
		policy->rules[policy->nrules] = NULL;
	}
	deny_token_endpoints(policy);
	return (policy);
}

void
policy_free(struct policy *policy)
{
	if (policy == NULL)
		return;
	narrowing_clear(&policy->narrowing);
	free(policy->rules);
	free(policy);
}

void
policy_narrow(struct policy *policy, const struct attrs *list)
{
	narrowing_clear(&policy->narrowing);
	narrowing_read(&policy->narrowing, list);
}

const struct rule *const *
policy_rules(const struct policy *policy)
{
	return (policy->rules);
}

int
policy_uses(const struct policy *policy, const struct credential *c)
{
	const struct parent_proxy *proxy = policy->egress->upstream.proxy;

	RULE_FOREACH(rule, policy)
		if (rule->credential == c ||
		    (!rule->deny && proxy != NULL && proxy->credential == c))
			return (1);
	return (0);
}

static int
deny(struct verdict *verdict, const struct rule *rule, const char *reason)
{
	verdict->allow = verdict->proxy_resolves = verdict->guarded = 0;
	verdict->is_by_default = verdict->is_safe = verdict->writes = 0;
	verdict->is_fetch = 0;
	verdict->ask = NULL;
	verdict->reason = reason;
	verdict->rule = rule;
	verdict->protocol = PROTOCOL_HTTP;
	verdict->credential = NULL;
	verdict->nrules = 0;
	return (0);
}

static int
deny_by(struct verdict *verdict, const struct rule *rule)
{
	return (deny(verdict, rule, "a rule denies it"));
}

static int
deny_by_default(
    const struct policy *policy, struct verdict *verdict, const char *reason)
{
	deny(verdict, NULL,
	    policy->nrules == 0 ? "the sandbox has no egress rules" : reason);
	verdict->is_by_default = 1;
	return (0);
}

/* The last word on what the groups have allowed. */
static int
verdict_narrow(const struct policy *policy, const struct host *host,
    struct verdict *verdict)
{
	enum reach reach = narrowing_reach(&policy->narrowing, host);

	verdict->is_spared = reach == REACH_ALL;
	if (verdict->allow && reach == REACH_NONE)
		return (deny(verdict, NULL, narrowed));
	if (verdict->proxy_resolves && !verdict->is_spared &&
	    policy_proxy(policy, host) != NULL)
		return (deny(verdict, NULL,
		    "a proxy resolves it, so the sandbox's own deny_out cannot "
		    "be checked; name the host in allow_out"));
	return (verdict->allow);
}

int
policy_write(const struct policy *policy, struct verdict *verdict)
{
	verdict->writes = verdict->allow && !verdict->is_safe;
	if (verdict->writes && policy->narrowing.no_writes)
		return (deny(verdict, verdict->rule,
		    "it may change something outside, and the sandbox has "
		    "--no-writes"));
	return (verdict->allow);
}

/* Keep a rule's redactions and networks. */
static int
verdict_keep(struct verdict *verdict, const struct rule *rule)
{
	for (size_t i = 0; i < verdict->nrules; i++)
		if (verdict->rules[i] == rule)
			return (1);
	if (verdict->nrules == VERDICT_RULES_MAX)
		return (deny(verdict, rule,
		    "too many rules with networks or redactions apply"));
	verdict->rules[verdict->nrules++] = rule;
	return (1);
}

/*
 * Add a rule that allows.  The one with a credential, or the closest, is named.
 */
static int
verdict_add(struct verdict *verdict, const struct rule *rule)
{
	if (rule->credential != NULL && verdict->credential != NULL &&
	    rule->credential != verdict->credential)
		return (deny(verdict, rule, "two different credentials apply"));
	if (verdict->credential == NULL &&
	    (!verdict->allow || rule->credential != NULL ||
		rule_closeness(rule) > rule_closeness(verdict->rule))) {
		verdict->rule = rule;
		verdict->credential = rule->credential;
	}
	verdict->allow = 1;
	verdict->reason = "a rule allows it";
	verdict->proxy_resolves |= rule->proxy_resolves;
	verdict->is_safe |= rule->is_safe;
	if (rule->redact == NULL && rule->networks.n == 0)
		return (1);
	return (verdict_keep(verdict, rule));
}

static int
rule_applies(const struct rule *rule, const struct host *host, uint16_t port)
{
	return (rule_has_port(rule, port) && rule_has_host(rule, host));
}

static int
rule_binds_port(const struct rule *rule, uint16_t port)
{
	return (rule->binds_on_any_port || rule_has_port(rule, port));
}

/* Whether it has a say in a request, which is more than to allow one. */
static int
rule_minds(const struct rule *rule, const struct policy_request *request)
{
	return (rule_binds_port(rule, request->port) &&
	    rule_has_host(rule, request->host));
}

static int
rule_denies_all(const struct rule *rule)
{
	return (rule->deny && rule->methods.n == 0 && rule->paths.n == 0);
}

/* A deny rule that leaves the host none of the ports that allow gives it. */
static const struct rule *
policy_overruled(const struct policy *policy, const struct rule *allow,
    const struct host *host)
{
	RULE_FOREACH(rule, policy)
		if (rule_denies_all(rule) && rule_has_host(rule, host) &&
		    rule_has_ports_of(rule, allow))
			return (rule);
	return (NULL);
}

int
policy_dns(const struct policy *policy, const struct host *host,
    struct address *answer, struct verdict *verdict)
{
	const struct rule *overruled;

	deny_by_default(policy, verdict, "no rule allows this host");
	RULE_FOREACH(rule, policy) {
		if (rule->deny || !rule_has_host(rule, host))
			continue;
		if ((overruled = policy_overruled(policy, rule, host)) !=
		    NULL) {
			deny_by(verdict, overruled);
			continue;
		}
		verdict->allow = 1;
		verdict->reason = "a rule allows it";
		verdict->rule = rule;
		*answer = host->is_address ?
		    host->address :
		    address_synthetic(
			&policy->egress->upstream.dns_pool, host->name);
		break;
	}
	return (verdict_narrow(policy, host, verdict));
}

/*
 * Choose how to carry a connection, and no more.  It is inspected if any rule
 * depends on that; otherwise the closest rule says, and of equals the
 * strictest.
 */
static int
policy_choose(const struct policy *policy, const struct host *host,
    uint16_t port, struct verdict *verdict)
{
	const struct rule *best = NULL;
	int inspect = 0, known = 0, guarded = 0, limits_push = 0;

	RULE_FOREACH(rule, policy) {
		if (!rule_has_host(rule, host))
			continue;
		known |= !rule->deny;
		guarded |= rule->credential != NULL;
		limits_push |= rule->limits_push && rule_binds_port(rule, port);
		if (!rule_has_port(rule, port))
			continue;
		if (rule_denies_all(rule))
			return (deny_by(verdict, rule));
		inspect |= rule_needs_inspection(rule);
		if (!rule->deny && (best == NULL || rule_outranks(rule, best)))
			best = rule;
	}
	deny_by_default(policy, verdict,
	    known ? "no rule allows this port" : "no rule allows this host");
	if (best == NULL)
		return (0);
	guarded |= narrowing_has_headers(&policy->narrowing, host);
	verdict->rule = best;
	verdict->protocol = inspect ? PROTOCOL_HTTP : best->protocol;
	verdict->guarded = guarded;
	verdict->limits_push = limits_push;
	return (1);
}

static int
policy_tunnel(const struct policy *policy, const struct host *host,
    uint16_t port, struct verdict *verdict)
{
	RULE_FOREACH(rule, policy) {
		if (rule->deny || !rule_applies(rule, host, port))
			continue;
		if (rule->asks)
			verdict->ask = rule;
		if (rule->protocol == verdict->protocol &&
		    !verdict_add(verdict, rule))
			return (0);
	}
	return (policy_write(policy, verdict));
}

int
policy_connect(const struct policy *policy, const struct host *host,
    uint16_t port, const struct address *dialled, struct verdict *verdict)
{
	const struct network *pool = &policy->egress->upstream.dns_pool;
	struct address expected = host->address;

	if (!policy_choose(policy, host, port, verdict))
		return (0);
	if (host->is_address && network_contains(pool, &host->address))
		return (deny(verdict, NULL, "no name was given"));

	/*
	 * Outside the pool, a name's address is the guest's guess: ignore it.
	 */
	if (dialled != NULL &&
	    (host->is_address || network_contains(pool, dialled))) {
		if (!host->is_address)
			expected = address_synthetic(pool, host->name);
		if (!address_equal(dialled, &expected))
			return (deny(verdict, NULL,
			    "the host is not the one that was dialled"));
	}
	if (verdict->protocol != PROTOCOL_HTTP)
		policy_tunnel(policy, host, port, verdict);
	else {
		verdict->reason = "a rule allows it";
		verdict->allow = 1;
	}

	/* A client's headers need a tunnel opened, under its own rules. */
	verdict->is_opened_tunnel = verdict->protocol == PROTOCOL_TLS &&
	    narrowing_has_headers(&policy->narrowing, host);
	if (verdict->is_opened_tunnel)
		verdict->protocol = PROTOCOL_HTTP;
	return (verdict_narrow(policy, host, verdict));
}

/*
 * Find the host that has this address, among those that cannot name themselves.
 */
static int
policy_find_nameless(const struct policy *policy, const struct address *dialled,
    uint16_t port, struct host *host)
{
	struct address address;

	RULE_FOREACH(rule, policy) {
		if (!rule_is_nameless(rule) || rule->host == NULL ||
		    !rule_has_port(rule, port))
			continue;
		address = address_synthetic(
		    &policy->egress->upstream.dns_pool, rule->host);
		if (address_equal(&address, dialled))
			return (
			    host_parse(host, rule->host, strlen(rule->host)));
	}
	return (-1);
}

int
policy_accept(const struct policy *policy, const struct address *dialled,
    uint16_t port, struct host *host, struct verdict *verdict)
{
	int pooled = network_contains(
	    &policy->egress->upstream.dns_pool, dialled);

	if (pooled && policy_find_nameless(policy, dialled, port, host) == 0) {
		if (!policy_connect(policy, host, port, dialled, verdict) ||
		    verdict->protocol == PROTOCOL_TCP ||
		    verdict->protocol == PROTOCOL_POSTGRES)
			return (verdict->allow);
		host_from_address(host, dialled);
		verdict->protocol = PROTOCOL_HTTP;
		return (1);
	}
	host_from_address(host, dialled);
	if (!pooled) {
		policy_connect(policy, host, port, dialled, verdict);
		/* With no name to check, TLS is just bytes. */
		if (verdict->protocol == PROTOCOL_TLS)
			verdict->protocol = PROTOCOL_TCP;
		if (verdict->allow || verdict->rule != NULL)
			return (verdict->allow);
	}

	if (pooled || verdict->reason != narrowed)
		deny_by_default(
		    policy, verdict, "no rule allows this address and port");
	RULE_FOREACH(rule, policy)
		if (!rule->deny && rule->host != NULL &&
		    !rule_is_nameless(rule) && rule_has_port(rule, port)) {
			verdict->reason = "the guest has yet to name a host";
			return (verdict->allow = 1);
		}
	return (0);
}

void
policy_reword(const struct policy *policy, const struct host *host,
    uint16_t port, struct verdict *verdict)
{
	if (!verdict->is_by_default)
		return;
	deny_by_default(policy, verdict, "no rule allows this host and port");
	RULE_FOREACH(rule, policy)
		if (rule_denies_all(rule) && rule_applies(rule, host, port)) {
			deny_by(verdict, rule);
			return;
		}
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
	return (deny(verdict, rule,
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

	deny_by_default(policy, verdict, "no rule allows this method and path");
	RULE_FOREACH(rule, policy) {
		loose = rule->deny || rule->asks || rule->redact != NULL;
		if (!rule_minds(rule, request) ||
		    !rule_has_method(rule, request, loose) ||
		    !rule_has_path(rule, steps, path, len, loose))
			continue;
		if (rule->deny)
			return (deny_by(verdict, rule));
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
		deny(verdict, NULL, "the path is too long");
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
		return (deny(verdict, NULL,
		    "this is not a proxy: unset HTTPS_PROXY in the sandbox"));
	if (!policy_connect(
		policy, request->host, request->port, NULL, verdict))
		return (0);
	if ((verdict->protocol == PROTOCOL_TLS || verdict->is_opened_tunnel) &&
	    !request->tls)
		return (deny(verdict, verdict->rule, "only TLS is allowed"));
	if (verdict->protocol != PROTOCOL_HTTP)
		return (1);
	if (len == 0)
		return (deny(verdict, NULL, "the path is malformed"));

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
		return (deny(verdict, verdict->rule,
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
		return (
		    deny(verdict, NULL, "the query has more than one _method"));
	if (count == 1 &&
	    !query_method_is_alike(policy, request, &given, verdict))
		return (deny(verdict, NULL,
		    "the _method that the query asks for falls under other "
		    "rules"));
	return (1);
}

static int
networks_contain_either(const struct networks *list, const struct address *a,
    const struct address *b)
{
	return (list != NULL &&
	    (networks_contain(list, a) || networks_contain(list, b)));
}

int
policy_address(const struct policy *policy, const struct address *address,
    uint16_t port, const struct networks *own, struct verdict *verdict)
{
	struct address inner = address_unwrap(address);
	int is_own = networks_contain_either(own, address, &inner);
	int is_listed = networks_contain_either(
	    &policy->egress->upstream.internal_networks, address, &inner);

	if (!verdict->allow)
		return (0);
	RULE_FOREACH(rule, policy)
		if (rule_denies_all(rule) && rule_has_port(rule, port) &&
		    networks_contain_either(&rule->networks, address, &inner))
			return (deny_by(verdict, rule));
	if (!verdict->is_spared &&
	    !narrowing_allows(&policy->narrowing, address))
		return (deny(verdict, NULL, narrowed));
	for (size_t i = 0; i < verdict->nrules; i++) {
		if (!networks_contain(&verdict->rules[i]->networks, address))
			continue;
		/* Whoever reads the log could not tell that by the address. */
		if ((is_own || is_listed) && !address_is_special(address))
			verdict->reason = "a rule allows this internal address";
		return (1);
	}

	if (is_own)
		return (deny(verdict, verdict->rule,
		    "the address is the host's own, "
		    "and not in the rule's networks"));
	if (address_is_special(address) || is_listed)
		return (deny(verdict, verdict->rule,
		    "the address is internal, and not in the rule's networks"));
	return (1);
}

const struct rule *
policy_next_push_rule(const struct policy *policy, const struct host *host,
    uint16_t port, size_t *at)
{
	const struct rule *rule;

	while ((rule = policy->rules[(*at)++]) != NULL)
		if (rule->limits_push && rule_binds_port(rule, port) &&
		    rule_has_host(rule, host))
			break;
	return (rule);
}

const struct parent_proxy *
policy_proxy(const struct policy *policy, const struct host *host)
{
	const struct parent_proxy *proxy = policy->egress->upstream.proxy;

	if (proxy == NULL)
		return (NULL);
	if (host->is_address)
		return (
		    networks_contain(&proxy->except_networks, &host->address) ?
			NULL :
			proxy);
	for (size_t i = 0; i < proxy->except.n; i++)
		if (host_matches(proxy->except.v[i], host->name))
			return (NULL);
	return (proxy);
}
