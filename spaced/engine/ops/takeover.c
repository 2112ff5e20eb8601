/*
 * Taking over another node's holding.  What can fail comes first: this node's
 * config, and the fetch.  Then it is made durable here, and only then etcd is
 * told, so that a crash leaves it with one node or the other.
 */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "policy/egress.h"
#include "proto/cluster.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/folder.h"
#include "store/fetch.h"
#include "sandbox/grants.h"
#include "sandbox/history.h"
#include "sandbox/restore.h"
#include "cluster/registry.h"
#include "cluster/remote.h"
#include "ops/takeover.h"

struct takeover {
	struct request *request;
	const char *id;
	json_t *found, *holding, *shown; /* the last is NULL if it has ended */
	struct sandbox *sandbox;
};

static void
finish(void *arg, const char *error)
{
	struct takeover *a = arg;

	if (error != NULL)
		request_fail(a->request,
		    "node %s cannot take sandbox %s over: %s", host.node, a->id,
		    error);
	else if (a->request != NULL)
		request_reply(a->request, json_pack("{ss}", "node", host.node));
	if (a->sandbox != NULL)
		sandbox_finish(a->sandbox);
	json_decref(a->found);
	free(a);
}

static void
decline(struct takeover *a, const char *why)
{
	remote_decline(a->request, why);
	a->request = NULL;
	finish(a, NULL);
}

static void
on_resumed(void *arg, const char *error)
{
	struct takeover *a = arg;

	if (error == NULL)
		sandbox_audit(a->sandbox, "resume", a->request->uid,
		    "it has moved here", NULL);
	finish(a, error);
}

static void
on_taken(void *arg, json_t *answer UNUSED, const char *error)
{
	struct takeover *a = arg;
	struct sandbox *sb = a->sandbox;

	if (sb != NULL) {
		sb->is_moving = 0;
		sandbox_set_expiry(sb, sb->expires);
		grants_review(sb);
	}
	if (error == NULL && sb != NULL)
		sandbox_audit(sb, "arrive", a->request->uid,
		    json_string_value(json_object_get(a->found, "lost")),
		    json_pack("{so sO so}", "node",
			json_text(record_text(a->found, "node")), "groups",
			sb->groups, "snapshot",
			json_text(sb->saved ? sb->saved->id : NULL)));
	if (error == NULL && sb != NULL && sb->wake == WAKE_AT_START)
		restore(sb, sb->saved, 0, "", on_resumed, a);
	else
		finish(a, error);
}

static struct sandbox *
make_sandbox(struct takeover *a, const struct snapshot *s)
{
	json_t *record = json_copy(json_object_get(a->shown, "kept"));
	struct sandbox *sb;

	json_object_update_new(record,
	    json_pack("{sO? sO? ss ss sb sn}", "labels",
		json_object_get(a->shown, "labels"), "groups",
		json_object_get(a->shown, "groups"), "state",
		s != NULL && !s->is_disk_only ? "saved" : "failed", "saved",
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

	/* Or a supervisor here would put a checkpoint in that disk's place. */
	if (s != NULL && s->is_disk_only) {
		sb->epoch = history_now(sb);
		snapshot_replace(&sb->fallback, NULL);
	}
	event_del(sb->expiry);
	sb->is_moving = sb->is_disputed = 1;
	sandbox_begin(sb);
	return (sb);
}

static const char *
settle_in(struct takeover *a, const struct snapshot *s)
{
	const char *why;
	json_t *described;
	size_t i;

	json_array_foreach(
	    json_object_get(a->holding, "snapshots"), i, described)
		if (fetch_inherit(described) == NULL)
			return ("one of its snapshots cannot be recorded");
	if (a->shown != NULL && (a->sandbox = make_sandbox(a, s)) == NULL)
		return ("its record is damaged");
	if (a->sandbox != NULL && (why = sandbox_write(a->sandbox)) != NULL)
		return (why);
	registry_wait_for_sync();
	return (NULL);
}

static void
on_fetched(void *arg, struct snapshot *s, const char *error)
{
	struct takeover *a = arg;
	json_t *from;

	/* Another request may have brought it meanwhile. */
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
	if ((error = settle_in(a, s)) != NULL) {
		error = strdupa(error);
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

/* The one that was asked for, or that it is saved as, or the newest stored. */
static const char *
choose_snapshot(const struct takeover *a)
{
	const char *word = attrs_string(&a->request->args, A_SNAPSHOT);
	const char *id, *chosen = NULL;
	json_t *s;
	size_t i;

	if (word == NULL)
		word = record_text(json_object_get(a->shown, "kept"), "saved");
	json_array_foreach(json_object_get(a->holding, "snapshots"), i, s) {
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

/* Whether its VM died, and id is older than the disk that it left. */
static int
passes_over_disk(const struct takeover *a, const char *id)
{
	const json_t *kept = json_object_get(a->shown, "kept");
	const char *disk = record_text(kept, "saved");

	return (attrs_count(&a->request->args, A_SNAPSHOT) == 0 &&
	    strcmp(record_text(kept, "state"), "failed") == 0 &&
	    *disk != '\0' && strcmp(disk, id) != 0);
}

/*
 * Returns why this node's config does not let its owner run it, or NULL.  A
 * lost one has nowhere to stay, so it comes even if its groups are withheld.
 */
static const char *
check_grants(const struct takeover *a)
{
	static char why[256];
	const char *owner = record_text(a->holding, "client");
	const char *name = record_text(a->shown, "template");
	const struct client_config *c = config_client(config, owner);
	const char *kind = "template";
	int ok = c == NULL || strings_contain(&c->templates, name);
	json_t *groups = NULL, *group;

	if (c == NULL && strcmp(owner, ROOT_CLIENT) != 0) {
		snprintf(why, sizeof(why), "node %s has no client named %.64s",
		    host.node, owner);
		return (why);
	}
	if (record_flag(a->found, "offered"))
		groups = json_object_get(a->shown, "groups");
	for (size_t i = 0; ok && (group = json_array_get(groups, i)); i++) {
		kind = "group";
		name = json_is_string(group) ? json_string_value(group) : "";
		ok = egress_group(config->egress, name) != NULL &&
		    grants_include(owner, name);
	}
	snprintf(why, sizeof(why),
	    "node %s does not grant client %.64s a %s named %.64s", host.node,
	    owner, kind, name);
	return (ok ? NULL : why);
}

static void
on_read(void *arg, json_t *found, const char *error)
{
	struct takeover *a = arg;
	const struct request *r = a->request;
	const char *id;

	a->found = json_incref(found);
	a->holding = json_object_get(found, "holding");
	if (json_is_object(json_object_get(a->holding, "sandbox")))
		a->shown = json_object_get(a->holding, "sandbox");
	if (error != NULL || sandbox_find(a->id) != NULL)
		finish(a, error);
	else if (!request_may_see(r, record_text(a->holding, "client")))
		finish(a, "it is not this client's");
	else if (!record_flag(found, "offered") &&
	    *record_text(found, "lost") == '\0')
		finish(a, "another node has it; try again");
	else if (attrs_count(&r->args, A_SIZE) == 0 || a->shown == NULL)
		on_fetched(a, NULL, NULL);
	else if ((error = check_grants(a)) != NULL)
		decline(a, error);
	else if ((id = choose_snapshot(a)) == NULL)
		finish(a,
		    "none of its snapshots is in the store; wait for its own "
		    "node, or destroy it");
	else if (passes_over_disk(a, id))
		finish(a,
		    "the disk that its VM left is not in the store; wait for "
		    "its "
		    "own node, or name an older snapshot to spacectl rollback");
	else
		fetch_snapshot(id, on_fetched, a);
}

void
takeover_request(struct request *r)
{
	struct takeover *a = xcalloc(1, sizeof(*a));
	const char *why = member_trouble();

	*a = (struct takeover){ r, attrs_string(&r->args, A_SANDBOX) };
	if (attrs_count(&r->args, A_SIZE) > 0)
		why = member_lacks_room(1, attrs_number(&r->args, A_SIZE, 0));
	if (why != NULL)
		decline(a, why);
	else if (!fetch_is_id(a->id))
		finish(a, "that is not an id");
	else
		member_ask(
		    CLUSTER_READ, json_pack("{ss}", "id", a->id), on_read, a);
}
