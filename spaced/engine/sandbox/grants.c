/*
 * sandbox->given holds the groups that a sandbox was given, by name, and
 * sandbox->groups those that are in force.  A group is withheld while the
 * config lacks it or does not grant it to the sandbox's client.  If that group
 * restricts, by a denial, a redaction or a push rule, the others would allow
 * more without it, so they are all withheld.
 *
 * Each member of given has two flags:
 *
 *	by_root		Root gave it, and the client has not been granted it.
 *	allows_only	It did not restrict when last seen.  A group that was
 *			gone before it could be seen is taken to restrict.
 */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "policy/egress.h"
#include "core/audit.h"
#include "core/settings.h"
#include "core/vmmd.h"
#include "cell/gateway.h"
#include "sandbox/grants.h"
#include "sandbox/record.h"

int
grants_have_client(const char *client)
{
	return (strcmp(client, ROOT_CLIENT) == 0 ||
	    config_client(config, client) != NULL);
}

int
grants_include(const char *client, const char *group)
{
	const struct client_config *c = config_client(config, client);

	if (c == NULL)
		return (strcmp(client, ROOT_CLIENT) == 0);
	return (strings_contain(&c->groups, group));
}

static int
may_keep(const char *client, const char *name, const json_t *terms)
{
	return (egress_group(config->egress, name) != NULL &&
	    grants_have_client(client) &&
	    (grants_include(client, name) || record_flag(terms, "by_root")));
}

static int
group_restricts(const struct egress_group *group)
{
	for (size_t i = 0; i < group->nrules; i++)
		if (group->rules[i].deny || group->rules[i].redact != NULL ||
		    group->rules[i].limits_push || group->rules[i].asks)
			return (1);
	return (0);
}

/*
 * A denial that a group gains while it is withheld does not bind the sandbox.
 */
static json_t *
update_terms(const char *client, const char *name, const json_t *terms)
{
	const struct egress_group *group = egress_group(config->egress, name);
	int allows_only = record_flag(terms, "allows_only");

	if (group != NULL && (!allows_only || may_keep(client, name, terms)))
		allows_only = !group_restricts(group);
	return (json_pack("{sb sb}", "by_root",
	    record_flag(terms, "by_root") && !grants_include(client, name),
	    "allows_only", allows_only));
}

json_t *
grants_give(const char *client, json_t *groups, int by_root)
{
	json_t *terms = json_pack("{sb}", "by_root", by_root);
	json_t *given = json_object(), *group;
	const char *name;
	size_t i;

	json_array_foreach(groups, i, group)
		if ((name = json_string_value(group)) != NULL)
			json_object_set_new(
			    given, name, update_terms(client, name, terms));
	json_decref(terms);
	return (given);
}

/* The first withheld group that restricts, or else the first withheld. */
static const char *
find_withheld(const struct sandbox *sb, int *restricts)
{
	const char *name, *found = NULL;
	json_t *terms;

	*restricts = 0;
	json_object_foreach(sb->given, name, terms) {
		if (may_keep(sb->client, name, terms))
			continue;
		if ((*restricts = !record_flag(terms, "allows_only")))
			return (name);
		if (found == NULL)
			found = name;
	}
	return (found);
}

json_t *
grants_explain(const struct sandbox *sb)
{
	const char *name;
	char *cause;
	json_t *text;
	int restricts;

	if (sb->state == SANDBOX_ENDED ||
	    (name = find_withheld(sb, &restricts)) == NULL)
		return (json_null());
	if (!grants_have_client(sb->client))
		return (json_sprintf("all egress: the config has no client %s; "
				     "put that client back",
		    sb->client));
	if (egress_group(config->egress, name) == NULL)
		cause = xstrdup("is gone from the config");
	else
		cause = xasprintf("is not granted to client %s", sb->client);
	if (restricts)
		text = json_sprintf(
		    "all egress: group %s %s, and the others might allow what "
		    "it denied or redacted; put it back, or choose anew with "
		    "spacectl groups",
		    name, cause);
	else
		text = json_sprintf("group %s, which %s; put it back, or "
				    "choose anew with spacectl groups",
		    name, cause);
	free(cause);
	return (text);
}

static json_t *
groups_in_force(const struct sandbox *sb)
{
	json_t *groups = json_array(), *terms;
	const char *name;
	int restricts;

	find_withheld(sb, &restricts);
	json_object_foreach(sb->given, name, terms)
		if (!restricts && may_keep(sb->client, name, terms))
			json_array_append_new(groups, json_string(name));
	return (groups);
}

/* Takes value.  Returns whether it differs from what it replaces. */
static int
replace(json_t **holder, json_t *value)
{
	int differs = !json_equal(*holder, value);

	json_decref(*holder);
	*holder = value;
	return (differs);
}

static void
announce(const struct sandbox *sb)
{
	json_t *why = grants_explain(sb);
	char *reason = json_is_string(why) ?
	    xasprintf("withheld: %s", json_string_value(why)) :
	    xstrdup("the config grants them again");

	log_info("sandbox %s: %s", sb->id, reason);
	sandbox_audit(sb, "groups", NO_UID, reason,
	    json_pack("{sO}", "groups", sb->groups));
	json_decref(why);
	free(reason);
}

size_t
grants_send(struct sandbox *sb, reply_fn *fn, void *arg)
{
	if (sb->incoming != NULL)
		gateway_grant(sb->incoming, sb->groups, sb->network, fn, arg);
	if (sb->cell != NULL)
		gateway_grant(sb->cell, sb->groups, sb->network, fn, arg);
	return ((sb->incoming != NULL) + (sb->cell != NULL));
}

void
grants_review(struct sandbox *sb)
{
	json_t *given, *terms;
	int has_new_terms, has_new_groups;
	const char *name;

	if (sb->state == SANDBOX_ENDED)
		return;
	if (sb->given == NULL)
		sb->given = grants_give(sb->client, sb->groups, 0);
	given = json_object();
	json_object_foreach(sb->given, name, terms)
		json_object_set_new(
		    given, name, update_terms(sb->client, name, terms));
	has_new_terms = replace(&sb->given, given);
	has_new_groups = replace(&sb->groups, groups_in_force(sb));
	if (has_new_groups)
		grants_send(sb, NULL, NULL);
	if (sb->created != 0 && (has_new_terms || has_new_groups))
		sandbox_write(sb);
	if (sb->created != 0 && has_new_groups)
		announce(sb);
}

void
grants_review_all(void)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		grants_review(sb);
	vmmd_sync_database(NULL, NULL);
}
