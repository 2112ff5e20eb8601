/*
 * The verdict on a guest's lookups and connections, and on the addresses that
 * they lead to.  The rules are the administrator's; all that is asked about is
 * the guest's word.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/policy_internal.h"
#include "policy/policy_rule.h"

static const char narrowed[] = "the sandbox's own deny_out denies it";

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

int
policy_deny(
    struct verdict *verdict, const struct rule *rule, const char *reason)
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

int
policy_deny_by(struct verdict *verdict, const struct rule *rule)
{
	return (policy_deny(verdict, rule, "a rule denies it"));
}

int
policy_deny_by_default(
    const struct policy *policy, struct verdict *verdict, const char *reason)
{
	policy_deny(verdict, NULL,
	    policy->nrules == 0 ? "the sandbox has no egress rules" : reason);
	verdict->is_by_default = 1;
	return (0);
}

int
verdict_narrow(const struct policy *policy, const struct host *host,
    struct verdict *verdict)
{
	enum reach reach = narrowing_reach(&policy->narrowing, host);

	verdict->is_spared = reach == REACH_ALL;
	if (verdict->allow && reach == REACH_NONE)
		return (policy_deny(verdict, NULL, narrowed));
	if (verdict->proxy_resolves && !verdict->is_spared &&
	    policy_proxy(policy, host) != NULL)
		return (policy_deny(verdict, NULL,
		    "a proxy resolves it, so the sandbox's own deny_out cannot "
		    "be checked; name the host in allow_out"));
	return (verdict->allow);
}

int
policy_write(const struct policy *policy, struct verdict *verdict)
{
	verdict->writes = verdict->allow && !verdict->is_safe;
	if (verdict->writes && policy->narrowing.no_writes)
		return (policy_deny(verdict, verdict->rule,
		    "it may change something outside, and the sandbox has "
		    "--no-writes"));
	return (verdict->allow);
}

int
verdict_keep(struct verdict *verdict, const struct rule *rule)
{
	for (size_t i = 0; i < verdict->nrules; i++)
		if (verdict->rules[i] == rule)
			return (1);
	if (verdict->nrules == VERDICT_RULES_MAX)
		return (policy_deny(verdict, rule,
		    "too many rules with networks or redactions apply"));
	verdict->rules[verdict->nrules++] = rule;
	return (1);
}

int
verdict_add(struct verdict *verdict, const struct rule *rule)
{
	if (rule->credential != NULL && verdict->credential != NULL &&
	    rule->credential != verdict->credential)
		return (policy_deny(
		    verdict, rule, "two different credentials apply"));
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

	policy_deny_by_default(policy, verdict, "no rule allows this host");
	RULE_FOREACH(rule, policy) {
		if (rule->deny || !rule_has_host(rule, host))
			continue;
		if ((overruled = policy_overruled(policy, rule, host)) !=
		    NULL) {
			policy_deny_by(verdict, overruled);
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
			return (policy_deny_by(verdict, rule));
		inspect |= rule_needs_inspection(rule);
		if (!rule->deny && (best == NULL || rule_outranks(rule, best)))
			best = rule;
	}
	policy_deny_by_default(policy, verdict,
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
		return (policy_deny(verdict, NULL, "no name was given"));

	/*
	 * Outside the pool, a name's address is the guest's guess: ignore it.
	 */
	if (dialled != NULL &&
	    (host->is_address || network_contains(pool, dialled))) {
		if (!host->is_address)
			expected = address_synthetic(pool, host->name);
		if (!address_equal(dialled, &expected))
			return (policy_deny(verdict, NULL,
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
		policy_deny_by_default(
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
	policy_deny_by_default(
	    policy, verdict, "no rule allows this host and port");
	RULE_FOREACH(rule, policy)
		if (rule_denies_all(rule) && rule_applies(rule, host, port)) {
			policy_deny_by(verdict, rule);
			return;
		}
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
			return (policy_deny_by(verdict, rule));
	if (!verdict->is_spared &&
	    !narrowing_allows(&policy->narrowing, address))
		return (policy_deny(verdict, NULL, narrowed));
	for (size_t i = 0; i < verdict->nrules; i++) {
		if (!networks_contain(&verdict->rules[i]->networks, address))
			continue;
		/* Whoever reads the log could not tell that by the address. */
		if ((is_own || is_listed) && !address_is_special(address))
			verdict->reason = "a rule allows this internal address";
		return (1);
	}

	if (is_own)
		return (policy_deny(verdict, verdict->rule,
		    "the address is the host's own, "
		    "and not in the rule's networks"));
	if (address_is_special(address) || is_listed)
		return (policy_deny(verdict, verdict->rule,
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
