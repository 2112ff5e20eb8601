/*
 * spaced.yaml: groups, and each rule by itself.  Runs wherever config.c does.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "base/util.h"
#include "policy/egress_read.h"
#include "policy/policy_path.h"
#include "policy/policy_rule.h"

#define RULE_NAME_MAX 128

/* Such a key would mean "all", which is hardly what was meant. */
static void
refuse_empty(struct ydoc *doc, const struct ynode *node)
{
	const struct ynode *item;

	for (size_t i = 0; node->kind == YNODE_MAP && i < node->nitems; i++) {
		item = &node->items[i];
		if (item->kind != YNODE_SCALAR && item->nitems == 0 &&
		    strcmp(item->key, "networks") != 0 &&
		    strcmp(item->key, "redact") != 0 &&
		    (item->kind != YNODE_LIST ||
			strncmp(item->key, "push", strlen("push")) != 0))
			ydoc_fail(
			    doc, item, "give a value, or leave the key out");
	}
}

static void
read_ports(struct ydoc *doc, const struct ynode *node, struct rule *rule)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, EGRESS_LIST_MAX, &items);
	uint64_t first = 0, last = 0;
	char *text, *rest;

	rule->nports = n > 0 ? n : 1;
	rule->ports = xcalloc(rule->nports, sizeof(*rule->ports));
	rule->ports[0] = rule->deny ? (struct port_range){ 1, UINT16_MAX } :
				      (struct port_range){ 443, 443 };
	for (size_t i = 0; i < n; i++) {
		text = rest = xstrdup(ydoc_string(doc, &items[i], ""));
		strsep(&rest, "-");
		if (units_parse_number(text, 1, UINT16_MAX, &first) == -1 ||
		    units_parse_number(rest != NULL ? rest : text, first,
			UINT16_MAX, &last) == -1)
			ydoc_fail(doc, &items[i],
			    "expected a port from 1 to 65535, or a range such "
			    "as "
			    "8000-8099, not \"%.64s\"",
			    items[i].text);
		rule->ports[i] = (struct port_range){ first, last };
		free(text);
	}
}

static void
read_methods(struct ydoc *doc, const struct ynode *node, struct rule *rule)
{
	const struct ynode *items;
	size_t n = ydoc_list(doc, node, EGRESS_LIST_MAX, &items);
	char *method;

	for (size_t i = 0; i < n; i++) {
		method = xstrdup(ydoc_string(doc, &items[i], ""));
		if (!egress_is_token(method))
			ydoc_fail(doc, &items[i],
			    "\"%.64s\" is not a method; leave methods out to "
			    "match them all",
			    method);
		for (char *p = method; *p != '\0'; p++)
			*p = (char)toupper((unsigned char)*p);
		strings_add(&rule->methods, method);
	}
}

/* A path as clients send it: with spaces and all past ASCII escaped. */
static char *
read_path(struct ydoc *doc, const struct ynode *node)
{
	const unsigned char *s = (const unsigned char *)ydoc_string(
	    doc, node, "");
	char *path = xcalloc(strlen((const char *)s) + 1, 3), *end = path;

	if (s[0] != '/' && s[0] != '*')
		ydoc_fail(doc, node, "begin the path \"%.64s\" with \"/\"", s);
	else if (strpbrk((const char *)s, "?#") != NULL ||
	    !text_is_printable((const char *)s))
		ydoc_fail(doc, node,
		    "\"%.64s\" is not a path alone; rules do not see the query",
		    s);
	for (; *s != '\0'; s++) {
		if (*s > ' ' && *s < 0x80) {
			*end++ = (char)*s;
			continue;
		}
		*end++ = '%';
		*end++ = "0123456789ABCDEF"[*s >> 4];
		*end++ = "0123456789ABCDEF"[*s & 0xf];
	}
	if (end - path > PATTERN_LEN_MAX)
		ydoc_fail(doc, node, "the path is longer than %d bytes",
		    PATTERN_LEN_MAX);
	return (path);
}

/* Whether anyone at all could have a name that this wildcard matches. */
static int
host_is_wide(const char *host)
{
	/* Under a country's domain, as in co.uk and com.au. */
	static const char *const registries[] = { "ac", "biz", "co", "com",
		"edu", "go", "gob", "gov", "info", "ltd", "me", "ne", "net",
		"nom", "or", "org", "plc", "web" };
	const char *dot;
	size_t len;

	if (host[0] != '*')
		return (0);
	if (host[1] == '\0' || (dot = strchr(host + 2, '.')) == NULL)
		return (1);
	len = dot - (host + 2);
	for (size_t i = 0; strlen(dot) == 3 && i < nitems(registries); i++)
		if (strlen(registries[i]) == len &&
		    strncmp(host + 2, registries[i], len) == 0)
			return (1);
	return (0);
}

static int
rule_is_wide(const struct rule *rule)
{
	const struct network *network;

	if (rule->host != NULL)
		return (host_is_wide(rule->host));
	for (size_t i = 0; i < rule->networks.n; i++) {
		network = &rule->networks.v[i];
		if (network->bits <
		    (address_is_v4(&network->base) ? 96 + 8 : 32))
			return (1);
	}
	return (0);
}

static void
check_credential(
    struct ydoc *doc, const struct ynode *node, const struct rule *rule)
{
	const struct credential *c = rule->credential;

	if (rule_is_wide(rule))
		ydoc_fail(doc, node,
		    "this rule is so wide that the secret could go to anyone; "
		    "name the hosts that should get it");
	else if (rule->protocol == PROTOCOL_POSTGRES &&
	    c->postgres_user == NULL)
		ydoc_fail(doc, node,
		    "for protocol postgres, give \"%s\" a postgres_user",
		    c->name);
	else if (rule->protocol != PROTOCOL_POSTGRES &&
	    c->postgres_user != NULL)
		ydoc_fail(doc, node,
		    "\"%s\" has a postgres_user, so the rule needs \"protocol: "
		    "postgres\"",
		    c->name);
	else if (c->kind == CREDENTIAL_PLAIN && c->env_name == NULL)
		ydoc_fail(doc, node,
		    "\"%s\" could never be sent; give it a header, a "
		    "basic_user "
		    "or an env_name",
		    c->name);
}

/* The first of keys that the rule has. */
static const struct ynode *
find_any(const struct ynode *node, const char *const keys[])
{
	const struct ynode *found = NULL;

	for (; found == NULL && *keys != NULL; keys++)
		found = ynode_get(node, *keys);
	return (found);
}

static void
check_rule(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, const struct rule *rule)
{
	static const char *const allowing[] = { "credential", "redact",
		"protocol", "resolve", "push", "safe", NULL };
	static const char *const inspecting[] = { "credential", "methods",
		"paths", "redact", "push", NULL };
	const struct ynode *networks = ynode_get(node, "networks"), *found;

	if (rule->host == NULL && rule->networks.n == 0)
		ydoc_fail(doc, node, "a rule needs a host or networks");
	if (rule->deny && (found = find_any(node, allowing)) != NULL)
		ydoc_fail(doc, found, "a rule that denies has no use for this");
	/* By what was written: beside an address, networks go unread. */
	if (rule->deny && ynode_get(node, "host") != NULL &&
	    ydoc_list(doc, networks, EGRESS_LIST_MAX, &found) > 0)
		ydoc_fail(
		    doc, node, "deny a host and networks in separate rules");
	found = find_any(
	    node, inspecting + (rule->protocol == PROTOCOL_POSTGRES));
	if (rule->protocol != PROTOCOL_HTTP && found != NULL)
		ydoc_fail(doc, found,
		    "this needs inspection, which protocol %s does without; "
		    "remove one of the two",
		    protocol_name(rule->protocol));
	if (rule_is_nameless(rule) && rule->host != NULL &&
	    rule->host[0] == '*')
		ydoc_fail(doc, ynode_get(node, "host"),
		    "protocol %s carries no name to match a wildcard with; "
		    "list "
		    "each host, or use networks",
		    protocol_name(rule->protocol));
	if (rule->proxy_resolves && egress->upstream.proxy == NULL)
		ydoc_fail(doc, ynode_get(node, "resolve"),
		    "there is no proxy; set upstream.proxy");
	if (rule->credential != NULL)
		check_credential(doc, ynode_get(node, "credential"), rule);
}

static void
read_rule(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, struct rule *rule)
{
	static const char *const keys[] = { "name", "action", "host",
		"networks", "ports", "protocol", "methods", "paths",
		"credential", "redact", "resolve", "push", "push_options",
		"safe", NULL };
	static const char *const actions[] = { "allow", "deny", "ask", NULL };
	static const char *const booleans[] = { "false", "true", NULL };
	static const char *const resolvers[] = { "local", "proxy", NULL };
	/* In the order of their enum. */
	static const char *const protocols[] = { "http", "tls", "tcp",
		"postgres", NULL };
	const struct ynode *item, *items;
	size_t n;

	rule->line = node->line;
	ydoc_keys(doc, node, keys);
	refuse_empty(doc, node);
	if (rule->name[0] == '\0' || strlen(rule->name) > RULE_NAME_MAX ||
	    !text_is_printable(rule->name))
		ydoc_fail(doc, ynode_get(node, "name"),
		    "expected one line of up to %d bytes", RULE_NAME_MAX);
	n = ydoc_choice(doc, ynode_get(node, "action"), actions);
	rule->deny = strcmp(actions[n], "deny") == 0;
	rule->asks = strcmp(actions[n], "ask") == 0;
	rule->protocol = ydoc_choice(
	    doc, ynode_get(node, "protocol"), protocols);
	rule->is_safe = ydoc_choice(doc, ynode_get(node, "safe"), booleans);
	rule->proxy_resolves = ydoc_choice(
	    doc, ynode_get(node, "resolve"), resolvers);

	/* An address is its own grant, and the rule is for it alone. */
	if ((item = ynode_get(node, "host")) != NULL)
		rule->host = egress_read_host(doc, item, &rule->networks);
	if (rule->networks.n == 0)
		egress_read_networks(
		    doc, ynode_get(node, "networks"), &rule->networks);
	read_ports(doc, ynode_get(node, "ports"), rule);
	read_methods(doc, ynode_get(node, "methods"), rule);
	n = ydoc_words(doc, ynode_get(node, "paths"), EGRESS_LIST_MAX, &items);
	for (size_t i = 0; i < n; i++)
		strings_add(&rule->paths, read_path(doc, &items[i]));
	rule->credential = egress_read_reference(
	    doc, ynode_get(node, "credential"), egress);
	if ((item = ynode_get(node, "redact")) != NULL)
		rule->redact = egress_read_redact(doc, item);
	egress_read_push(doc, node, rule);
	rule->binds_on_any_port = (rule->asks || rule->limits_push) &&
	    rule->protocol == PROTOCOL_HTTP && ynode_get(node, "ports") == NULL;
	check_rule(doc, node, egress, rule);
}

static void
read_group(struct ydoc *doc, const struct ynode *node,
    const struct egress *egress, struct egress_group *group)
{
	const struct ynode *items;
	const char *name;

	group->name = config_name(doc, node, node->key);
	group->nrules = ydoc_list(doc, node, EGRESS_LIST_MAX, &items);
	group->rules = xcalloc(group->nrules, sizeof(*group->rules));
	for (size_t i = 0; i < group->nrules && ydoc_error(doc) == NULL; i++) {
		name = ydoc_string(doc, ynode_get(&items[i], "name"), NULL);
		group->rules[i].name = name != NULL ?
		    xstrdup(name) :
		    xasprintf("%s:%zu", group->name, i + 1);
		read_rule(doc, &items[i], egress, &group->rules[i]);
	}
}

void
egress_read_groups(
    struct ydoc *doc, const struct ynode *node, struct egress *egress)
{
	egress->ngroups = ydoc_map(doc, node, EGRESS_LIST_MAX);
	egress->groups = xcalloc(egress->ngroups, sizeof(*egress->groups));
	for (size_t i = 0; i < egress->ngroups; i++)
		read_group(doc, &node->items[i], egress, &egress->groups[i]);
}

void
egress_free_groups(struct egress *egress)
{
	struct egress_group *group;
	struct rule *rule;

	for (size_t i = 0; i < egress->ngroups; i++) {
		group = &egress->groups[i];
		for (size_t j = 0; j < group->nrules; j++) {
			rule = &group->rules[j];
			free(rule->name);
			free(rule->host);
			free(rule->networks.v);
			free(rule->ports);
			strings_free(&rule->methods);
			strings_free(&rule->paths);
			strings_free(&rule->push);
			strings_free(&rule->push_options);
			redact_release(rule->redact);
		}
		free(group->rules);
		free(group->name);
	}
	free(egress->groups);
}
