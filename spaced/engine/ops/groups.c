/* Sandboxes' groups.  The gateway enforces them; here they are only asked. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "policy/policy.h"
#include "core/settings.h"
#include "core/url.h"
#include "core/value.h"
#include "cell/gateway.h"
#include "sandbox/grants.h"
#include "sandbox/sandbox.h"
#include "cluster/registry.h"
#include "ops/groups.h"

/* A change of groups, which is answered once it is in force and durable. */
struct change {
	struct request *request;
	size_t awaited;
	char *error;
};

/* A cell's part in it. */
struct granting {
	struct change *change;
	struct cell *cell;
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
	if (!grants_include(r->client, name))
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
step_done(void *arg, const char *error)
{
	struct change *c = arg;
	struct sandbox *sb = c->request->sandbox;

	if (c->error == NULL && error != NULL)
		c->error = xstrdup(error);
	if (--c->awaited > 0)
		return;
	if (c->error != NULL)
		request_fail(c->request,
		    "sandbox %s has its new groups, but would get the former "
		    "back if this host failed: %s; repeat the command",
		    sandbox_title(sb), c->error);
	else
		request_reply(c->request, sandbox_json(sb));
	sandbox_finish(sb);
	free(c->error);
	free(c);
}

static void
on_shared(void *change, json_t *answer UNUSED, const char *error)
{
	step_done(change, error);
}

static void
on_in_force(void *arg, struct reply *reply)
{
	struct granting *g = arg;

	if (reply->late)
		gateway_restart(g->cell);
	step_done(g->change, NULL);
	free(g);
}

static void
grant(struct change *c, struct cell *cell)
{
	struct granting *g;

	if (cell == NULL)
		return;
	g = xcalloc(1, sizeof(*g));
	*g = (struct granting){ c, cell };
	c->awaited++;
	gateway_grant(cell, c->request->sandbox->groups, on_in_force, g);
}

/* Takes groups.  Returns NULL, or why nothing has changed. */
static const char *
replace_groups(struct sandbox *sb, json_t *groups, int by_root)
{
	json_t *former = sb->groups, *former_given = sb->given;
	const char *why;

	sb->groups = groups;
	sb->given = grants_give(sb->client, groups, by_root);
	why = sandbox_write(sb);
	json_decref(why != NULL ? sb->groups : former);
	json_decref(why != NULL ? sb->given : former_given);
	if (why != NULL) {
		sb->groups = former;
		sb->given = former_given;
	}
	return (why);
}

/* It waits for no other business: taking a group away cannot be put off. */
void
groups_set(struct request *r)
{
	struct sandbox *sb = r->sandbox;
	struct change *c;
	const char *why;
	json_t *groups;

	if (sb->state == SANDBOX_ENDED) {
		sandbox_fail_request(sb, r);
		return;
	}
	if ((groups = groups_requested(r)) == NULL)
		return;
	if (json_array_size(groups) > 0 && !grants_have_client(sb->client)) {
		json_decref(groups);
		why =
		    "the config no longer has its client; put that back first";
	} else
		why = replace_groups(sb, groups, r->is_admin);
	if (why != NULL) {
		request_fail(r, "cannot change the groups of sandbox %s: %s",
		    sandbox_title(sb), why);
		return;
	}
	sandbox_audit(
	    sb, "groups", r->uid, NULL, json_pack("{sO}", "groups", groups));

	c = xcalloc(1, sizeof(*c));
	*c = (struct change){ r, 1 + member_is_active() };
	sandbox_begin(sb);

	/* Another node would take a lost sandbox with the groups in etcd. */
	if (member_is_active())
		registry_write(sb->id, NULL, on_shared, c);
	cells_sync_database(step_done, c);

	/* During a rollback it has two cells, and both have egress. */
	grant(c, sb->incoming);
	grant(c, sb->cell);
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
