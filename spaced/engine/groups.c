/* Sandboxes' groups.  The gateway enforces them; here they are only asked. */

#include <stdlib.h>
#include <string.h>

#include "groups.h"
#include "policy.h"
#include "proxy.h"
#include "sandbox.h"
#include "settings.h"
#include "url.h"
#include "util.h"
#include "value.h"

/* A cell's part in a change of groups. */
struct granting {
	struct request *request;
	struct cell *cell;
	struct granting *other; /* while that is not in force either */
};

static void
add_once(json_t *groups, const char *name)
{
	json_t *other;
	size_t i;

	json_array_foreach(groups, i, other)
		if (strcmp(json_string_value(other), name) == 0)
			return;
	json_array_append_new(groups, json_string(name));
}

/* Returns 0 with the request answered. */
static int
may_have(struct request *r, const char *name)
{
	const struct client_config *client = request_client(r);

	if (client != NULL && !strings_contain(&client->groups, name) &&
	    !strings_contain(&client->default_groups, name))
		request_refuse(r, "client %s is not granted a group named %s",
		    r->client, name);
	else if (egress_group(config->egress, name) == NULL)
		request_fail(
		    r, "no such group: %s; see groups in spaced.yaml(5)", name);
	else
		return (1);
	return (0);
}

json_t *
groups_requested(struct request *r)
{
	const struct client_config *client = request_client(r);
	int none = attrs_number(&r->args, A_NO_GROUPS, 0) != 0;
	size_t named = attrs_count(&r->args, A_GROUP);
	json_t *groups;

	if (none && named > 0) {
		request_fail(r, "ask for groups or for none, not both");
		return (NULL);
	}
	ATTR_FOREACH(a, &r->args, A_GROUP)
		if (!may_have(r, a.value))
			return (NULL);
	if (!none && named == 0 && client != NULL)
		return (json_strings(&client->default_groups));
	groups = json_array();
	ATTR_FOREACH(a, &r->args, A_GROUP)
		add_once(groups, a.value);
	return (groups);
}

static struct policy *
policy_of(json_t *groups)
{
	char **names = xcalloc(json_array_size(groups) + 1, sizeof(*names));
	struct policy *policy;
	size_t i, n = 0;
	json_t *name;

	json_array_foreach(groups, i, name)
		if (json_is_string(name))
			names[n++] = (char *)json_string_value(name);
	policy = policy_new(config->egress, names, n);
	free(names);
	return (policy);
}

void
groups_add_placeholders(struct buf *env, json_t *groups, const struct buf *own)
{
	const struct attrs set = { own->data, own->len };
	const struct credential *c;
	struct policy *policy;
	char *variable;

	if (json_array_size(groups) == 0)
		return;
	policy = policy_of(groups);
	for (size_t i = 0; i < config->egress->ncredentials; i++) {
		c = &config->egress->credentials[i];
		if (c->env_name == NULL || !policy_uses(policy, c))
			continue;
		variable = xasprintf("%s=%s", c->env_name, c->placeholder);
		if (!env_sets(&set, variable))
			attr_add_string(env, A_ENV, variable);
		free(variable);
	}
	policy_free(policy);
}

static void
on_in_force(void *arg, struct reply *reply)
{
	struct granting *g = arg;

	if (reply->late)
		proxy_restart(g->cell);
	if (g->other != NULL)
		g->other->other = NULL;
	else
		request_reply(g->request, sandbox_json(g->request->sandbox));
	free(g);
}

static struct granting *
grant(struct request *r, struct cell *cell, struct granting *other)
{
	struct granting *g;

	if (cell == NULL)
		return (other);
	g = xcalloc(1, sizeof(*g));
	*g = (struct granting){ r, cell, other };
	if (other != NULL)
		other->other = g;
	proxy_grant(cell, r->sandbox->groups, on_in_force, g);
	return (g);
}

/* It waits for no other business: taking a group away cannot be put off. */
void
groups_set(struct request *r)
{
	struct sandbox *sb = r->sandbox;
	json_t *groups, *before = sb->groups;
	const char *why;

	if (sb->state == SANDBOX_ENDED) {
		sandbox_fail_request(sb, r);
		return;
	}
	if ((groups = groups_requested(r)) == NULL)
		return;
	sb->groups = groups;
	if ((why = sandbox_write(sb)) != NULL) {
		sb->groups = before;
		json_decref(groups);
		request_fail(r, "cannot change the groups of sandbox %s: %s",
		    sandbox_title(sb), why);
		return;
	}
	json_decref(before);
	cells_sync_database(NULL, NULL);
	sandbox_audit(
	    sb, "groups", r->uid, NULL, json_pack("{sO}", "groups", groups));

	/* During a rollback it has two cells, and both have egress. */
	if (grant(r, sb->cell, grant(r, sb->incoming, NULL)) == NULL)
		request_reply(r, sandbox_json(sb));
}

/* As uplink would, if the name resolved to address, which may be NULL. */
static void
judge(const struct policy *policy, const char *method, const struct url *url,
    const struct address *address, struct verdict *v)
{
	char *target = xasprintf("%s%.*s", url->target[0] == '/' ? "" : "/",
	    (int)url->target_len, url->target);
	const struct fixed_host *fixed = config->egress->upstream.hosts;

	for (size_t i = 0; i < config->egress->upstream.nhosts; i++)
		if (address == NULL &&
		    strcmp(fixed[i].name, url->host.name) == 0)
			address = &fixed[i].address;
	if (url->host.is_address)
		address = &url->host.address;
	if (policy_request(policy,
		&(struct policy_request){ &url->host, url->port, url->tls,
		    method, strlen(method), target, strlen(target) },
		v) &&
	    address != NULL && !v->proxy_resolves)
		policy_address(policy, address, url->port, NULL, v);
	free(target);
}

void
groups_policy(struct request *r)
{
	const char *given = attrs_string(&r->args, A_ADDRESS), *why;
	struct address address;
	struct policy *policy;
	struct sandbox *sb;
	struct verdict v;
	struct url url;
	json_t *groups;

	if ((why = url_parse(&url, attrs_string(&r->args, A_URL))) != NULL) {
		request_fail(r, "bad URL: %s", why);
		return;
	}
	if (given != NULL && address_parse(&address, given) == -1) {
		request_fail(r, "%s is not an IPv4 or IPv6 address", given);
		return;
	}
	if (attrs_count(&r->args, A_SANDBOX) == 0)
		groups = groups_requested(r);
	else
		groups = (sb = sandbox_named(r)) ? json_incref(sb->groups) :
						   NULL;
	if (groups == NULL)
		return;
	policy = policy_of(groups);
	judge(policy, attrs_string(&r->args, A_METHOD), &url,
	    given != NULL ? &address : NULL, &v);
	request_reply(r,
	    json_pack("{ss so so so ss?}", "verdict",
		v.allow ? "allow" : "deny", "rule",
		json_text(v.rule ? v.rule->name : NULL), "reason",
		json_text(v.reason), "credential",
		json_text(v.allow && v.credential ? v.credential->name : NULL),
		"protocol", v.allow ? protocol_name(v.protocol) : NULL));
	policy_free(policy);
	json_decref(groups);
}
