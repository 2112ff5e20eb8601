/* Sandboxes' groups.  The gateway enforces them; here they are only asked. */

#include <stdlib.h>
#include <string.h>

#include "policy/policy_explain.h"
#include "core/network.h"
#include "core/url.h"
#include "core/vmmd.h"
#include "cell/gateway.h"
#include "cell/reports.h"
#include "sandbox/grants.h"
#include "cluster/registry.h"
#include "ops/ops.h"

const struct error *
groups_requested(const struct request *r, json_t **groups)
{
	const struct client_config *client = request_client(r);
	int none = attrs_number(&r->args, A_NO_GROUPS, 0) != 0;
	size_t named = attrs_count(&r->args, A_GROUP);
	const char *name;

	if (none && named > 0)
		return (error_new(
		    ERROR_INVALID, "ask for groups or for none, not both"));
	ATTR_FOREACH(a, &r->args, A_GROUP) {
		if (!grants_include(r->client, name = a.value))
			return (error_new(ERROR_DENIED,
			    "client %s is not granted a group named %s",
			    r->client, name));
		if (egress_group(config->egress, name) == NULL)
			return (error_new(ERROR_NOT_FOUND,
			    "no such group: %s; see groups in spaced.yaml(5)",
			    name));
	}
	*groups = !none && named == 0 && client != NULL ?
	    json_strings(&client->default_groups) :
	    json_array();
	ATTR_FOREACH(a, &r->args, A_GROUP)
		if (!record_list_has(*groups, a.value))
			json_array_append_new(*groups, json_string(a.value));
	return (NULL);
}

static void
part_done(void *arg, const struct error *error)
{
	struct op *op = arg;

	if (error != NULL)
		error_keep(&op->error,
		    error_new(ERROR_FAILED,
			"sandbox %s has its new groups, but would get the "
			"former "
			"back if this host failed: %s; repeat the command",
			sandbox_title(op->sandbox), error->text));
	if (--op->awaited == 0)
		op_done(op, NULL);
}

static void
on_registered(void *op, json_t *answer UNUSED, const struct error *error)
{
	part_done(op, error);
}

static void
on_in_force(void *op, struct reply *reply UNUSED)
{
	part_done(op, NULL);
}

/* The answer waits until the change is in force and durable. */
void
groups_start(struct op *op)
{
	struct sandbox *sb = op->sandbox, next = *sb;
	const struct error *error;

	if ((error = groups_requested(op->request, &next.groups)) != NULL) {
		op_refuse(op, error);
		return;
	}
	op->details = json_pack("{so}", "groups", next.groups);
	next.network = attrs_number(&op->request->args, A_NARROW, 0) != 0 ?
	    network_forbid_writes(
		network_from(&op->request->args), sandbox_has_no_writes(sb)) :
	    json_incref(sb->network);
	if (next.network != NULL)
		json_object_set_new(
		    op->details, "network", network_summary(next.network));
	next.given = grants_give(
	    sb->client, next.groups, op->request->is_admin);
	if (json_array_size(next.groups) > 0 && !grants_have_client(sb->client))
		error = error_new(ERROR_FAILED,
		    "the config no longer has its client; put that back first");
	else
		error = op_commit(op, &next);
	json_decref(next.given);
	json_decref(next.network);
	if (error != NULL) {
		op_done(op,
		    error_wrap(error, "cannot change the groups of sandbox %s",
			sandbox_title(sb)));
		return;
	}
	op->awaited = 1 + this_node.is_clustered +
	    grants_send(sb, on_in_force, op);
	/* Another node would take a lost sandbox with the groups in etcd. */
	if (this_node.is_clustered)
		registry_write(sb->id, NULL, on_registered, op);
	vmmd_sync_database(part_done, op);
}

/* As uplink would, if the name resolved to address, which may be NULL. */
static void
judge(const struct policy *policy, const char *method, const struct url *url,
    const struct address *address, struct verdict *v, char hint[HINT_SIZE])
{
	char *target = xasprintf("%s%.*s", url->target[0] == '/' ? "" : "/",
	    (int)url->target_len, url->target);
	const struct fixed_host *fixed = config->egress->upstream.hosts;
	struct policy_request request = { &url->host, url->port, url->tls,
		method, strlen(method), target, strlen(target) };

	for (size_t i = 0; i < config->egress->upstream.nhosts; i++)
		if (address == NULL &&
		    strcmp(fixed[i].name, url->host.name) == 0)
			address = &fixed[i].address;
	if (url->host.is_address)
		address = &url->host.address;
	if (policy_request(policy, &request, v) && address != NULL &&
	    !v->proxy_resolves)
		policy_address(policy, address, url->port, NULL, v);
	request.target_len = strcspn(target, "?");
	policy_hint(hint, policy, &request, v);
	if (v->allow && v->ask != NULL) {
		v->rule = v->ask;
		v->reason = "a rule allows it once it is approved";
	}
	free(target);
}

void
verdict_request(struct request *r)
{
	const char *given = attrs_string(&r->args, A_ADDRESS), *why;
	const struct error *error;
	struct address address;
	struct policy *policy;
	struct sandbox *sb;
	struct verdict v;
	struct url url;
	char hint[HINT_SIZE];
	struct buf narrowing = { 0 };
	json_t *groups = NULL;

	if ((why = url_parse(&url, attrs_string(&r->args, A_URL))) != NULL)
		error = error_new(ERROR_INVALID, "bad URL: %s", why);
	else if (given != NULL && address_parse(&address, given) == -1)
		error = error_new(
		    ERROR_INVALID, "%s is not an IPv4 or IPv6 address", given);
	else if (attrs_count(&r->args, A_SANDBOX) == 0)
		error = groups_requested(r, &groups);
	else if ((error = sandbox_lookup(r, &sb)) == NULL) {
		groups = json_incref(sb->groups);
		network_add_attrs(&narrowing, sb->network);
	}
	if (error != NULL) {
		request_fail(r, error);
		return;
	}
	policy = gateway_policy(groups);
	policy_narrow(policy, &(struct attrs){ narrowing.data, narrowing.len });
	buf_free(&narrowing);
	judge(policy, attrs_string(&r->args, A_METHOD), &url,
	    given != NULL ? &address : NULL, &v, hint);
	request_reply(r,
	    json_pack("{ss so so so ss? so}", "verdict",
		!v.allow  ? "deny" :
		    v.ask ? "ask" :
			    "allow",
		"rule", json_text(v.rule ? v.rule->name : NULL), "reason",
		json_text(v.reason), "credential",
		json_text(v.allow && v.credential ? v.credential->name : NULL),
		"protocol", v.allow ? protocol_name(v.protocol) : NULL, "hint",
		json_text(hint)));
	policy_free(policy);
	json_decref(groups);
}

void
denials_request(struct request *r)
{
	request_reply(r,
	    reports_denials(sandbox_reports(r->sandbox),
		monotonic_ms() -
		    (int64_t)attrs_number(&r->args, A_TIMEOUT, 0)));
}
