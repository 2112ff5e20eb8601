/*
 * Who sees and answers the requests that wait for approval.  They are kept with
 * their cell's uplink and end with it, so a restart or a rollback is a no.
 */

#include <stdlib.h>
#include <string.h>

#include "cell/reports.h"
#include "ops/ops.h"

static int
may_approve(const struct request *r, const struct sandbox *sb)
{
	const struct client_config *client = request_client(r);

	return (r->is_admin ||
	    (client != NULL && strings_contain(&client->approves, sb->client)));
}

static json_t *
approval_json(const struct sandbox *sb, json_t *ask)
{
	const char *target = record_text(ask, "target");
	size_t len = strcspn(target, "?");

	return (json_pack("{sO ss so ss ss sO sO sO? sO sO so so sO sO*}", "id",
	    json_object_get(ask, "id"), "sandbox", sb->id, "name",
	    json_text(sb->name), "client", sb->client, "node", host.node,
	    "created", json_object_get(ask, "created"), "protocol",
	    json_object_get(ask, "protocol"), "method",
	    json_object_get(ask, "method"), "host",
	    json_object_get(ask, "host"), "port", json_object_get(ask, "port"),
	    "path", len > 0 ? json_stringn(target, len) : json_null(), "query",
	    target[len] != '\0' ? json_string(target + len + 1) : json_null(),
	    "rule", json_object_get(ask, "rule"), "refs",
	    json_object_get(ask, "refs")));
}

/* A sandbox's own client may see what it is waiting for. */
void
approvals_request(struct request *r)
{
	json_t *list = json_array(), *ask;
	const struct sandbox *sb;
	const char *id;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (may_approve(r, sb) || request_may_see(r, sb->client))
			json_object_foreach(
			    reports_asks(sandbox_reports(sb)), id, ask)
				json_array_append_new(
				    list, approval_json(sb, ask));
	request_reply(r, list);
}

static char *
describe_answer(const struct request *r, int is_approved)
{
	const char *verb = is_approved ? "approved" : "refused";

	if (r->conn->by_session)
		return (xasprintf("%s by %s%s, in the console", verb,
		    r->is_admin ? "" : "client ", r->client));
	if (r->is_admin)
		return (xasprintf("%s by root", verb));
	if (r->conn->by_key)
		return (xasprintf(
		    "%s by client %s, with its API key", verb, r->client));
	return (
	    xasprintf("%s by client %s, as uid %u", verb, r->client, r->uid));
}

/* The log gets the path as the uplink masked it, and not the target. */
static json_t *
answer(const struct request *r, struct sandbox *sb, json_t *ask)
{
	int is_approved = attrs_number(&r->args, A_CANCEL, 0) == 0;
	json_t *shown = approval_json(sb, ask);
	char *why = describe_answer(r, is_approved);

	sandbox_audit(sb, "approval", r->uid, why,
	    json_pack("{sO sb ss sO* sO sO sO*}", "id",
		json_object_get(ask, "id"), "approved", is_approved, "by",
		r->client, "method", json_object_get(ask, "method"), "host",
		json_object_get(ask, "host"), "port",
		json_object_get(ask, "port"), "path",
		json_object_get(ask, "path")));
	reports_answer(
	    sandbox_reports(sb), record_text(shown, "id"), is_approved, why);
	json_object_set_new(shown, "approved", json_boolean(is_approved));
	free(why);
	return (shown);
}

void
approve_request(struct request *r)
{
	const char *id = attrs_string(&r->args, A_APPROVAL);
	struct sandbox *sb;
	json_t *ask = NULL;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if ((ask = json_object_get(
			 reports_asks(sandbox_reports(sb)), id)) != NULL)
			break;
	if (ask != NULL && may_approve(r, sb))
		request_reply(r, json_pack("[o]", answer(r, sb, ask)));
	else if (!request_may_approve_any(r) ||
	    (ask != NULL && request_may_see(r, sb->client)))
		request_failf(r, ERROR_DENIED,
		    "permission denied: client %s may not answer that request; "
		    "see approves in spaced.yaml(5)",
		    r->client);
	else
		request_reply(r, json_array());
}
