/*
 * spaced.yaml: rules that contradict each other.  Runs wherever config.c does.
 */

#include <string.h>

#include "policy/egress_read.h"
#include "policy/policy_path.h"
#include "policy/policy_rule.h"

/* Whether every host of b is one of a; of networks, whether some are. */
static int
hosts_cover(const struct rule *a, const struct rule *b)
{
	if (a->host != NULL || b->host != NULL)
		return (a->host != NULL && b->host != NULL &&
		    (strcmp(a->host, b->host) == 0 ||
			host_matches(a->host, b->host)));
	for (size_t i = 0; i < a->networks.n; i++)
		for (size_t j = 0; j < b->networks.n; j++)
			if (a->networks.v[i].bits <= b->networks.v[j].bits &&
			    network_contains(
				&a->networks.v[i], &b->networks.v[j].base))
				return (1);
	return (0);
}

static int
methods_overlap(const char *a, const char *b)
{
	return (strcmp(a, b) == 0);
}

/* An empty list stands for everything. */
static int
lists_overlap(const struct strings *a, const struct strings *b,
    int (*overlap)(const char *, const char *))
{
	for (size_t i = 0; i < a->n; i++)
		for (size_t j = 0; j < b->n; j++)
			if (overlap(a->v[i], b->v[j]))
				return (1);
	return (a->n == 0 || b->n == 0);
}

static int
rules_overlap(const struct rule *a, const struct rule *b)
{
	return (rules_share_port(a, b) &&
	    (hosts_cover(a, b) || hosts_cover(b, a)) &&
	    lists_overlap(&a->methods, &b->methods, methods_overlap) &&
	    lists_overlap(&a->paths, &b->paths, path_patterns_overlap));
}

/* Why one sandbox cannot have both rules, or NULL. */
static const char *
rules_conflict(const struct rule *a, const struct rule *b)
{
	const struct credential *x = a->credential, *y = b->credential;

	if (x != NULL && y != NULL && x != y) {
		if (rules_overlap(a, b))
			return ("give one request two different credentials; "
				"narrow their hosts, methods or paths");
		if (x->env_name != NULL && y->env_name != NULL &&
		    strcmp(x->env_name, y->env_name) == 0)
			return ("have credentials with the same env_name; "
				"rename one");
	}
	if (!a->deny && a->protocol != PROTOCOL_HTTP &&
	    (rule_needs_inspection(b) ||
		(b->protocol == PROTOCOL_HTTP && !b->deny &&
		    b->paths.n + b->methods.n > 0)) &&
	    rules_share_port(a, b) && hosts_cover(b, a) &&
	    (rule_needs_inspection(b) || hosts_cover(a, b)))
		return ("want one host both tunnelled unread and inspected; "
			"remove one, or narrow it");
	return (NULL);
}

static void
check_pair(struct ydoc *doc, const struct ynode *node,
    const struct egress_group *one, const struct egress_group *other)
{
	const struct rule *a, *b;
	const char *why;

	for (a = one->rules; a < one->rules + one->nrules; a++) {
		if (a->credential == NULL && a->protocol == PROTOCOL_HTTP)
			continue;
		for (b = other->rules; b < other->rules + other->nrules; b++)
			if ((why = rules_conflict(a, b)) != NULL) {
				ydoc_fail(doc,
				    node != NULL ?
					node :
					&(struct ynode){ .line = b->line },
				    "the rules %s (line %d) and %s (line %d) "
				    "%s",
				    a->name, a->line, b->name, b->line, why);
				return;
			}
	}
}

/* A rule whose protocol names no host needs its address to itself. */
static void
check_address(
    struct ydoc *doc, const struct egress *egress, const struct rule *a)
{
	const struct network *pool = &egress->upstream.dns_pool;
	struct address ours = address_synthetic(pool, a->host), theirs;
	const struct rule *b;

	for (size_t i = 0; i < egress->ngroups; i++)
		for (size_t j = 0; j < egress->groups[i].nrules; j++) {
			b = &egress->groups[i].rules[j];
			if (b->deny || b->host == NULL || b->host[0] == '*' ||
			    !rules_share_port(a, b))
				continue;
			theirs = address_synthetic(pool, b->host);
			if (address_equal(&ours, &theirs) &&
			    strcmp(a->host, b->host) != 0)
				ydoc_fail(doc,
				    &(struct ynode){ .line = a->line },
				    "%s and %s (line %d) get the same address, "
				    "and protocol %s cannot tell them apart; "
				    "change the size of upstream.dns_pool",
				    a->host, b->host, b->line,
				    protocol_name(a->protocol));
		}
}

void
egress_check_groups(struct ydoc *doc, const struct egress *egress)
{
	const struct egress_group *group;

	for (size_t i = 0; i < egress->ngroups; i++) {
		group = &egress->groups[i];
		check_pair(doc, NULL, group, group);
		for (size_t j = 0; j < group->nrules; j++)
			if (rule_is_nameless(&group->rules[j]) &&
			    group->rules[j].host != NULL)
				check_address(doc, egress, &group->rules[j]);
	}
}

void
egress_check_set(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, const struct strings *groups)
{
	const struct egress_group *one;

	for (size_t i = 0; i < groups->n; i++) {
		one = egress_group(egress, groups->v[i]);
		for (size_t j = 0; j < groups->n; j++)
			if (j != i)
				check_pair(doc, node, one,
				    egress_group(egress, groups->v[j]));
	}
}
