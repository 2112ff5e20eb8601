/* Snapshots as clients see them: by name, and only their own. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "proto/cluster.h"
#include "proto/ctl.h"
#include "core/vmmd.h"
#include "store/upload.h"
#include "sandbox/build.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "cluster/remote.h"
#include "ops/ops.h"

#define SNAPSHOTS_PER_CLIENT 4096

/* A saved sandbox's snapshot as it was before it was made a manual one. */
struct promotion {
	struct op *op;
	enum snapshot_kind kind;
	char name[NAME_SIZE];
};

static json_t *
snapshot_json(const struct snapshot *s)
{
	json_t *value = json_pack("{ss so ss ss so ss ss so sI sb sO?}", "id",
	    s->id, "name", json_text(s->name), "kind", snapshot_kind_name(s),
	    "sandbox", s->sandbox, "parent", json_text(s->parent), "template",
	    s->template, "client", s->client, "created", json_time(s->created),
	    "size", (json_int_t)s->size, "standby", pool_standbys(s) > 0, "vmm",
	    s->origin);

	json_object_set_new(value, "disk_only", json_boolean(s->is_disk_only));
	return (upload_report(value, s));
}

static json_t *
audit_details(const struct snapshot *s)
{
	return (json_pack(
	    "{ss so}", "snapshot", s->id, "name", json_text(s->name)));
}

static int
looks_like_step(const char *word)
{
	return (strlen(word) <= 3 && word[strspn(word, "0123456789")] == '\0');
}

static const struct error *
lookup(const struct request *r, uint32_t key, struct snapshot **found)
{
	const char *own = r->sandbox != NULL ? r->sandbox->client : r->client;
	const char *word = attrs_string(&r->args, key);
	int best_rank = 1, rank, clash = 0;
	struct snapshot *s;

	*found = NULL;
	TAILQ_FOREACH(s, &snapshots, entry) {
		if (!s->listed || !request_may_see(r, s->client) ||
		    (rank = name_rank(word, s->id, s->name,
			 strcmp(s->client, own) == 0, 0)) < best_rank)
			continue;
		/* diff would seem to have taken it for the step. */
		if (r->type == CTL_DIFF && looks_like_step(word) &&
		    strcmp(s->name, word) != 0)
			continue;
		clash = *found != NULL && rank == best_rank;
		best_rank = rank;
		*found = s;
	}
	if (*found == NULL && this_node.is_clustered && attach_is_asked(r))
		return (error_new(ERROR_NOT_FOUND,
		    "no such snapshot on node %s: %s; with a volume, it must "
		    "be "
		    "on that volume's node",
		    host.node, word));
	if (*found == NULL)
		return (
		    error_new(ERROR_NOT_FOUND, "no such snapshot: %s; %s", word,
			looks_like_step(word) ?
			    "for a step, give the id in the SNAPSHOT column of "
			    "spacectl history" :
			    "see spacectl snapshots"));
	if (clash)
		return (error_new(ERROR_AMBIGUOUS,
		    "%s is ambiguous: more than one snapshot matches; give the "
		    "whole id",
		    word));
	return (NULL);
}

const struct error *
catalog_may_load(const struct request *r, const struct snapshot *s)
{
	if (request_may_use(r, s->template) ||
	    (r->sandbox != NULL && strcmp(s->sandbox, r->sandbox->id) == 0))
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "client %s is not granted the template %s, which snapshot %s is of",
	    r->client, s->template, snapshot_title(s)));
}

const struct error *
catalog_loadable(const struct request *r, struct snapshot **found)
{
	return (catalog_find(r, A_SNAPSHOT, found));
}

const struct error *
catalog_find(const struct request *r, uint32_t key, struct snapshot **found)
{
	const struct error *error = lookup(r, key, found);

	return (error != NULL || *found == NULL ? error :
						  catalog_may_load(r, *found));
}

void
snapshots_request(struct request *r)
{
	const struct error *error;
	const struct snapshot *s;
	struct sandbox *sb = NULL;
	json_t *list;

	if (attrs_count(&r->args, A_SANDBOX) > 0 &&
	    (error = sandbox_lookup(r, &sb)) != NULL) {
		request_fail(r, error);
		return;
	}
	list = json_array();
	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->listed && request_may_see(r, s->client) &&
		    (sb == NULL || strcmp(s->sandbox, sb->id) == 0))
			json_array_append_new(list, snapshot_json(s));
	request_reply(r, list);
}

/* The API has one field for both, and looks for a template first. */
static int
means_template(const char *owner, const char *name)
{
	const struct client_config *client = config_client(config, owner);

	return (client != NULL && client->api_key_file != NULL &&
	    (strcmp(name, "base") == 0 || build_latest(owner, name) != NULL ||
		strings_contain(&client->templates, name)));
}

static const struct error *
name_in_use(const char *name, const char *id)
{
	return (error_new(ERROR_CONFLICT,
	    "the name %s is taken by snapshot %s; forget that one first", name,
	    id));
}

/* A snapshot has its name from the moment that it is begun. */
static const struct error *
cannot_add(const struct sandbox *sb, const char *name)
{
	const struct snapshot *s;
	size_t count = 0;

	if (name != NULL && means_template(sb->client, name))
		return (error_new(ERROR_CONFLICT,
		    "the name %s is taken by a template, which the API would "
		    "create from instead; choose another",
		    name));
	TAILQ_FOREACH(s, &snapshots, entry) {
		if (strcmp(s->client, sb->client) != 0)
			continue;
		count += s->listed && s->kind == SNAPSHOT_MANUAL;
		if (name != NULL && strcmp(s->name, name) == 0)
			return (name_in_use(name, s->id));
	}
	if (count >= SNAPSHOTS_PER_CLIENT)
		return (error_new(ERROR_LIMIT,
		    "a client has %d snapshots at most; forget some",
		    SNAPSHOTS_PER_CLIENT));
	if (sb->state != SANDBOX_SAVED)
		return (quota_lacks_disk());
	if (name != NULL && sb->saved->name[0] != '\0')
		return (error_new(ERROR_CONFLICT,
		    "sandbox %s has not run since snapshot %s",
		    sandbox_title(sb), sb->saved->name));
	return (NULL);
}

static void
on_kept(void *arg, struct snapshot *s, const struct error *error)
{
	struct op *op = arg;

	if (error == NULL) {
		op->details = audit_details(s);
		op->answer = snapshot_json(s);
	}
	op_done(op, error);
}

static void
on_taken(void *arg, struct snapshot *s, const struct error *error)
{
	struct op *op = arg;

	if (error != NULL)
		op_done(op, error);
	else
		history_keep(op->sandbox, s, on_kept, op);
}

static void
on_promoted(void *arg, const struct error *error)
{
	struct promotion *p = arg;
	struct snapshot *s = p->op->snapshot;

	if (!s->listed)
		error = error_new(
		    ERROR_WRONG_STATE, "the sandbox was destroyed meanwhile");
	else if (error != NULL) {
		s->kind = p->kind;
		strlcpy(s->name, p->name, sizeof(s->name));
		snapshot_publish(s);
	}
	on_kept(p->op, s, error);
	free(p);
}

/* A saved sandbox is a snapshot already, which need only be kept for good. */
static void
promote(struct op *op, const char *name)
{
	struct snapshot *s = op->snapshot = snapshot_hold(op->sandbox->saved);
	struct promotion *p = xcalloc(1, sizeof(*p));
	const struct error *error;

	*p = (struct promotion){ op, s->kind };
	strlcpy(p->name, s->name, sizeof(p->name));
	s->kind = SNAPSHOT_MANUAL;
	if (name != NULL)
		strlcpy(s->name, name, sizeof(s->name));
	if ((error = snapshot_publish(s)) != NULL)
		on_promoted(p, error);
	else
		vmmd_sync_database(on_promoted, p);
}

/* namesakes is what the other nodes have of that name, or NULL. */
static void
take(void *arg, json_t *namesakes, const struct error *error)
{
	struct op *op = arg;
	const char *name = attrs_string(&op->request->args, A_NAME);
	int cold = attrs_number(&op->request->args, A_COLD, 0) != 0;
	struct sandbox *sb = op->sandbox;
	struct snapshot *s;
	json_t *other;
	size_t i;

	json_array_foreach(namesakes, i, other)
		if (strcmp(record_text(other, "name"), name) == 0 &&
		    strcmp(record_text(other, "client"), sb->client) == 0 &&
		    strcmp(record_text(other, "node"), host.node) != 0)
			error = name_in_use(name, record_text(other, "id"));
	/* Its VM may have ended while they were asked. */
	if (error == NULL &&
	    (sb->state >= SANDBOX_FAILED ||
		(sb->cell != NULL && sb->cell->state != CELL_READY)))
		op_requeue(op);
	else if (error != NULL || (error = cannot_add(sb, name)) != NULL)
		op_refuse(op, error);
	else if (sb->state == SANDBOX_SAVED && cold && !sb->saved->is_disk_only)
		op_refuse(op,
		    error_new(ERROR_CONFLICT,
			"sandbox %s is saved with its memory, and so is its "
			"snapshot; resume it first",
			sandbox_title(sb)));
	else if (sb->state == SANDBOX_SAVED)
		promote(op, name);
	else {
		s = (cold ? history_take_disks : history_take)(
		    sb, SNAPSHOT_MANUAL, on_taken, op);
		strlcpy(s->name, name != NULL ? name : "", sizeof(s->name));
	}
}

/*
 * A node shows the name while it asks the others, so of two that race at least
 * one sees the other.  Without etcd, taking the snapshot matters more.
 */
void
snapshot_start(struct op *op)
{
	const char *name = attrs_string(&op->request->args, A_NAME);
	struct buf body = { 0 };

	if (!this_node.is_clustered || name == NULL || node_trouble() != NULL) {
		take(op, NULL, NULL);
		return;
	}
	attr_add_string(&body, A_SNAPSHOT, name);
	attr_add_number(&body, A_ALL, 1);
	remote_ask(op->request, NULL, CLUSTER_FIND, &body, take, op);
}

void
forget_request(struct request *r)
{
	const struct error *error;
	const struct sandbox *sb;
	struct snapshot *s;
	json_t *forgotten;

	if ((error = lookup(r, A_SNAPSHOT, &s)) == NULL &&
	    (sb = sandbox_find(s->sandbox)) != NULL && sb->saved == s)
		error = error_new(ERROR_CONFLICT,
		    "sandbox %s is saved as snapshot %s; resume or destroy it "
		    "first",
		    sandbox_title(sb), snapshot_title(s));
	if (error != NULL) {
		request_fail(r, error);
		return;
	}
	forgotten = snapshot_json(s);
	audit_write(
	    "forget", s->sandbox, s->client, r->uid, NULL, audit_details(s));
	if ((error = history_unlist(s)) == NULL)
		request_promise(r, json_incref(forgotten));
	else
		request_fail(r,
		    error_wrap(error, "it is forgotten only until a restart"));
	json_decref(forgotten);
}

void
rollback_start(struct op *op)
{
	const struct attrs *args = &op->request->args;
	const struct error *error = NULL;
	struct snapshot *s;

	if (attrs_count(args, A_SNAPSHOT) > 0)
		error = catalog_loadable(op->request, &s);
	else if ((s = history_latest(op->sandbox, SNAPSHOT_MANUAL, NULL)) ==
	    NULL)
		error = error_new(ERROR_CONFLICT,
		    "sandbox %s has no snapshot to roll back to; make one with "
		    "spacectl snapshot, or name one of spacectl snapshots",
		    sandbox_title(op->sandbox));
	if (error != NULL)
		op_refuse(op, error);
	else if (s != NULL && s->no_writes &&
	    !sandbox_has_no_writes(op->sandbox))
		op_refuse(op,
		    error_new(ERROR_CONFLICT,
			"snapshot %s is of a sandbox with --no-writes, and %s "
			"may write; create a sandbox from it, or promote the "
			"branch",
			snapshot_title(s), sandbox_title(op->sandbox)));
	else if (history_is_wanted(op->request, op->sandbox->has_history))
		rollback_as_step(op, s);
	else
		restore_audited(op, s, attrs_number(args, A_COLD, 0) != 0,
		    "it was rolled back", supervisor_restored);
}
