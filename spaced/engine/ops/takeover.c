/*
 * Taking over another node's sandbox and its stored snapshots.  What can fail
 * comes first: this node's config, and the fetch.  Then they are made durable
 * here, and only then is etcd told, so a crash leaves them with exactly one
 * node.
 */

#include <stdlib.h>
#include <string.h>

#include "policy/egress.h"
#include "proto/cluster.h"
#include "snapshot/folder.h"
#include "store/fetch.h"
#include "sandbox/grants.h"
#include "sandbox/history.h"
#include "sandbox/record.h"
#include "sandbox/restore.h"
#include "cluster/registry.h"
#include "cluster/remote.h"
#include "ops/ops.h"

struct takeover {
	struct request *request;
	const char *id;
	json_t *found, *entry, *sandbox; /* the last is its sandbox, if any */
	struct op *op;			 /* once it has a sandbox here */
};

static void
finish(void *arg, const struct error *error)
{
	struct takeover *a = arg;

	if (error != NULL)
		request_fail(a->request,
		    error_wrap(error, "node %s cannot take sandbox %s over",
			host.node, a->id));
	else if (a->request != NULL)
		request_reply(a->request, json_pack("{ss}", "node", host.node));
	if (a->op != NULL)
		op_done(a->op, NULL);
	json_decref(a->found);
	free(a);
}

static void
fail(struct takeover *a, const char *why)
{
	finish(a, error_new(ERROR_FAILED, "%s", why));
}

static void
decline(struct takeover *a, const struct error *error)
{
	remote_decline(a->request, error);
	a->request = NULL;
	finish(a, NULL);
}

static void
on_taken(void *arg, json_t *answer UNUSED, const struct error *error)
{
	struct takeover *a = arg;
	struct sandbox *sb = a->op != NULL ? a->op->sandbox : NULL;

	if (sb != NULL) {
		a->op->is_exclusive = 0;
		grants_review(sb);
		sandbox_review(sb);
	}
	if (error == NULL && sb != NULL)
		sandbox_audit(sb, "arrive", a->request->uid,
		    json_string_value(json_object_get(a->found, "lost")),
		    json_pack("{so sO so}", "node",
			json_text(record_text(a->found, "node")), "groups",
			sb->groups, "snapshot",
			json_text(sb->saved ? sb->saved->id : NULL)));
	if (error == NULL && sb != NULL && sb->wake == WAKE_AT_START)
		restore_wake(
		    sb, a->request->uid, "it has moved here", finish, a);
	else
		finish(a, error);
}

static struct sandbox *
make_sandbox(struct takeover *a, const struct snapshot *s)
{
	json_t *record = json_copy(json_object_get(a->sandbox, "kept"));
	int is_salvage = s != NULL && s->is_disk_only &&
	    s->kind != SNAPSHOT_SAVED;
	struct sandbox *sb;

	json_object_update_new(record,
	    json_pack("{sO? sO? ss ss sb sn}", "labels",
		json_object_get(a->sandbox, "labels"), "groups",
		json_object_get(a->sandbox, "groups"), "state",
		s != NULL && !is_salvage ? "saved" : "failed", "saved",
		s != NULL ? s->id : "", "tied", 0, "cell"));

	if (!record_flag(a->found, "offered") || s == NULL)
		json_object_update_new(record,
		    json_pack("{ss so}", "wake", "never", "reason",
			json_text(record_text(a->found, "lost"))));
	sb = sandbox_import(
	    a->id, record, s != NULL ? &s->env : &(struct buf){ 0 });
	json_decref(record);
	if (sb == NULL)
		return (NULL);
	if (sb->created == 0)
		sb->created = wall_ms();
	sb->revivals += !record_flag(a->found, "offered");

	/*
	 * The supervisor must not replace that disk with an older checkpoint.
	 */
	if (is_salvage) {
		sb->epoch = history_now(sb);
		snapshot_replace(&sb->fallback, NULL);
	}
	a->op = op_begin(sb, OP_TAKEOVER, a->request->uid, NULL);
	a->op->is_exclusive = sb->is_disputed = 1;
	return (sb);
}

static const struct error *
record_here(struct takeover *a, const struct snapshot *s)
{
	const struct error *error;
	struct sandbox *sb = NULL;
	json_t *described;
	size_t i;

	json_array_foreach(json_object_get(a->entry, "snapshots"), i, described)
		if (fetch_inherit(described) == NULL)
			return (error_new(ERROR_FAILED,
			    "one of its snapshots cannot be recorded"));
	if (a->sandbox != NULL && (sb = make_sandbox(a, s)) == NULL)
		return (error_new(ERROR_DAMAGED, "its record is damaged"));
	if (sb != NULL && (error = sandbox_write(sb)) != NULL)
		return (error);
	registry_wait_for_sync();
	return (NULL);
}

static void
on_fetched(void *arg, struct snapshot *s, const struct error *error)
{
	struct takeover *a = arg;
	json_t *from;

	/* Another request may have taken the sandbox over meanwhile. */
	if (error != NULL || sandbox_find(a->id) != NULL) {
		finish(a, error);
		return;
	}
	if (s != NULL &&
	    (error = folder_inspect(
		 s, attrs_number(&a->request->args, A_COLD, 0) != 0)) != NULL) {
		decline(a, error);
		return;
	}
	if ((error = record_here(a, s)) != NULL) {
		from = json_pack("{ss ss}", "id", a->id, "node",
		    record_text(a->found, "node"));
		registry_lost(from);
		json_decref(from);
		finish(a, error);
		return;
	}
	json_object_del(from = json_copy(a->found), "holding");
	registry_write(a->id, json_pack("{so}", "from", from), on_taken, a);
}

/*
 * The snapshot that was asked for, or else the saved one, or else the newest.
 */
static const char *
choose_snapshot(const struct takeover *a)
{
	const char *word = attrs_string(&a->request->args, A_SNAPSHOT);
	const char *id, *chosen = NULL;
	json_t *s;
	size_t i;

	if (word == NULL)
		word = record_text(
		    json_object_get(a->sandbox, "kept"), "saved");
	json_array_foreach(json_object_get(a->entry, "snapshots"), i, s) {
		id = record_text(s, "id");
		if (*word != '\0' &&
		    (strncmp(id, word, strlen(word)) == 0 ||
			strcmp(record_text(s, "name"), word) == 0))
			return (id);
		if (chosen == NULL || !record_flag(s, "damaged"))
			chosen = id;
	}
	return (chosen);
}

/* Whether the sandbox's VM died, and id is older than the disk that it left. */
static int
passes_over_disk(const struct takeover *a, const char *id)
{
	const json_t *kept = json_object_get(a->sandbox, "kept");
	const char *disk = record_text(kept, "saved");

	return (attrs_count(&a->request->args, A_SNAPSHOT) == 0 &&
	    strcmp(record_text(kept, "state"), "failed") == 0 &&
	    *disk != '\0' && strcmp(disk, id) != 0);
}

/*
 * Whether this node's config lets the owner run the sandbox.  A lost sandbox
 * has nowhere else to stay, so it is taken even if its groups will be withheld.
 */
static const struct error *
check_grants(const struct takeover *a)
{
	const char *owner = record_text(a->entry, "client");
	const char *name = record_text(a->sandbox, "template");
	const struct client_config *c = config_client(config, owner);
	const char *kind = "template";
	int ok = c == NULL || strings_contain(&c->templates, name);
	json_t *groups = NULL, *group;

	if (c == NULL && strcmp(owner, ROOT_CLIENT) != 0)
		return (error_new(ERROR_DENIED,
		    "node %s has no client named %.64s", host.node, owner));
	if (record_flag(a->found, "offered"))
		groups = json_object_get(a->sandbox, "groups");
	for (size_t i = 0; ok && (group = json_array_get(groups, i)); i++) {
		kind = "group";
		name = json_is_string(group) ? json_string_value(group) : "";
		ok = egress_group(config->egress, name) != NULL &&
		    grants_include(owner, name);
	}
	if (ok)
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "node %s does not grant client %.64s a %s named %.64s", host.node,
	    owner, kind, name));
}

static void
on_read(void *arg, json_t *found, const struct error *error)
{
	struct takeover *a = arg;
	const struct request *r = a->request;
	const char *id;

	a->found = json_incref(found);
	a->entry = json_object_get(found, "holding");
	if (json_is_object(json_object_get(a->entry, "sandbox")))
		a->sandbox = json_object_get(a->entry, "sandbox");
	if (error != NULL || sandbox_find(a->id) != NULL)
		finish(a, error);
	else if (!request_may_see(r, record_text(a->entry, "client")))
		fail(a, "it is not this client's");
	else if (!record_flag(found, "offered") &&
	    *record_text(found, "lost") == '\0')
		fail(a, "another node has it; try again");
	else if (attrs_count(&r->args, A_SIZE) == 0 || a->sandbox == NULL)
		on_fetched(a, NULL, NULL);
	else if ((error = check_grants(a)) != NULL)
		decline(a, error);
	else if ((id = choose_snapshot(a)) == NULL)
		fail(a,
		    "none of its snapshots is in the store; wait for its own "
		    "node, or destroy it");
	else if (passes_over_disk(a, id))
		fail(a,
		    "the disk that its VM left is not in the store; wait for "
		    "its own node, or name an older snapshot to spacectl "
		    "rollback");
	else
		fetch_snapshot(id, on_fetched, a);
}

void
takeover_request(struct request *r)
{
	struct takeover *a = xcalloc(1, sizeof(*a));
	const struct error *error = node_trouble();

	*a = (struct takeover){ r, attrs_string(&r->args, A_SANDBOX) };
	if (attrs_count(&r->args, A_SIZE) > 0)
		error = member_lacks_room(1, attrs_number(&r->args, A_SIZE, 0));
	if (error != NULL)
		decline(a, error);
	else if (!fetch_is_id(a->id))
		fail(a, "that is not an id");
	else
		member_ask(
		    CLUSTER_READ, json_pack("{ss}", "id", a->id), on_read, a);
}
