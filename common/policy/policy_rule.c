/* Questions about the administrator's rules.  This holds no privilege. */

#include <string.h>

#include "policy/policy_rule.h"

static int
rule_has_range(const struct rule *rule, uint16_t first, uint16_t last)
{
	for (size_t i = 0; i < rule->nports; i++)
		if (rule->ports[i].first <= first &&
		    last <= rule->ports[i].last)
			return (1);
	return (0);
}

int
rule_has_host(const struct rule *rule, const struct host *host)
{
	struct address inner;

	if (rule->host != NULL)
		return (
		    !host->is_address && host_matches(rule->host, host->name));
	if (!host->is_address)
		return (0);
	inner = address_unwrap(&host->address);
	return (networks_contain(&rule->networks, &host->address) ||
	    (rule->deny && networks_contain(&rule->networks, &inner)));
}

int
rule_has_port(const struct rule *rule, uint16_t port)
{
	return (rule_has_range(rule, port, port));
}

int
rule_binds_port(const struct rule *rule, uint16_t port)
{
	return (rule->binds_on_any_port || rule_has_port(rule, port));
}

int
rule_has_ports_of(const struct rule *rule, const struct rule *other)
{
	for (size_t i = 0; i < other->nports; i++)
		if (!rule_has_range(
			rule, other->ports[i].first, other->ports[i].last))
			return (0);
	return (1);
}

int
rules_share_port(const struct rule *a, const struct rule *b)
{
	for (size_t i = 0; i < a->nports; i++)
		for (size_t j = 0; j < b->nports; j++)
			if (a->ports[i].first <= b->ports[j].last &&
			    b->ports[j].first <= a->ports[i].last)
				return (1);
	return (0);
}

int
rule_is_nameless(const struct rule *rule)
{
	return (rule->protocol == PROTOCOL_TCP ||
	    rule->protocol == PROTOCOL_POSTGRES);
}

int
rule_needs_inspection(const struct rule *rule)
{
	if (rule->deny)
		return (rule->methods.n > 0 || rule->paths.n > 0);
	return (rule->protocol == PROTOCOL_HTTP &&
	    (rule->credential != NULL || rule->redact != NULL ||
		rule->limits_push || rule->asks));
}

size_t
rule_closeness(const struct rule *rule)
{
	size_t bits = 128;

	if (rule->host != NULL)
		return (
		    rule->host[0] == '*' ? strlen(rule->host) : HOST_SIZE + 2);
	for (size_t i = 0; i < rule->networks.n; i++)
		if (rule->networks.v[i].bits < bits)
			bits = rule->networks.v[i].bits;
	return (bits);
}

int
rule_outranks(const struct rule *a, const struct rule *b)
{
	static const int strictness[] = {
		[PROTOCOL_HTTP] = 3,
		[PROTOCOL_POSTGRES] = 2,
		[PROTOCOL_TLS] = 1,
		[PROTOCOL_TCP] = 0,
	};

	if ((a->credential == NULL) != (b->credential == NULL))
		return (a->credential != NULL);
	if (rule_closeness(a) != rule_closeness(b))
		return (rule_closeness(a) > rule_closeness(b));
	return (strictness[a->protocol] > strictness[b->protocol]);
}

int
redact_has_body(const struct redact *redact)
{
	return (redact != NULL &&
	    (redact->json_fields.n > 0 || redact->patterns.n > 0));
}
