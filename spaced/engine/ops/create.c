/*
 * Making sandboxes, one or a batch.  Nobody is told of any until all of them
 * have answered and are in the database.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "proto/ctl.h"
#include "core/db.h"
#include "core/network.h"
#include "snapshot/attachment.h"
#include "cell/capture.h"
#include "cell/template.h"
#include "store/courier.h"
#include "sandbox/grants.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/ports.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "sandbox/volume.h"
#include "cluster/registry.h"
#include "cluster/remote.h"
#include "ops/ops.h"

struct batch {
	struct request *request;
	char source[ID_SIZE];	/* of branches; or else empty */
	char snapshot[ID_SIZE]; /* unless it is a template's */
	struct error *error;	/* the first */
	struct op *branch;	/* until its source is snapshotted */
	size_t count, awaited;
	struct op *members[]; /* the OP_CREATE of each */
};

static struct requests awaiting_template = TAILQ_HEAD_INITIALIZER(
    awaiting_template);

json_t *
branch_network(const struct request *r, const struct sandbox *source)
{
	return (network_forbid_writes(json_incref(source->network),
	    attrs_number(&r->args, A_NO_WRITES, 0) != 0));
}

/*
 * They count against the limits from here on.  labels and groups are copied;
 * branches need no groups, since they are given their source's.
 */
static struct batch *
batch_new(struct request *r, size_t count, const char *client,
    const struct snapshot *shape, json_t *labels, json_t *groups)
{
	struct batch *b = xcalloc(1, sizeof(*b) + count * sizeof(struct op *));
	enum tie tie = attrs_number(&r->args, A_TIED, TIE_NONE);
	struct sandbox *sb;

	b->request = r;
	b->count = count;
	for (size_t i = 0; i < count; i++) {
		sb = sandbox_new();
		id_make(sb->id);
		strlcpy(sb->client, client, sizeof(sb->client));
		sandbox_take_shape(sb, shape);
		sb->uid = r->uid;
		sb->labels = json_copy(labels);
		sb->given = r->sandbox != NULL ?
		    json_incref(r->sandbox->given) :
		    grants_give(client, groups, 0);
		sb->network = r->sandbox != NULL ?
		    branch_network(r, r->sandbox) :
		    network_forbid_writes(
			network_from(&r->args), shape->no_writes);
		grants_review(sb);
		sb->idle = attrs_number(&r->args, A_IDLE, 0);
		sb->expiry_action = r->sandbox != NULL ?
		    r->sandbox->expiry_action :
		    attrs_number(&r->args, A_EXPIRY_ACTION, EXPIRY_DESTROY);
		sb->is_public = r->sandbox != NULL ?
		    ports_are_public(r->sandbox) :
		    attrs_number(&r->args, A_PUBLIC, 0) != 0;
		if (r->sandbox != NULL) {
			strlcpy(sb->source, r->sandbox->id, sizeof(sb->source));
			sb->has_history = r->sandbox->has_history;
		}
		if (tie != TIE_NONE) {
			sb->tie = r->conn;
			sb->tie_is_renewable = tie == TIE_RENEWABLE;
			r->conn->has_tied = 1;
		}
		b->members[i] = op_begin(sb, OP_CREATE, r->uid, NULL);
		b->members[i]->arg = b;
	}
	return (b);
}

static void
abandon(struct batch *b)
{
	struct request *r = b->request;
	struct sandbox *sb = b->members[0]->sandbox;

	if (b->error->code == ERROR_LIMIT)
		request_fail(r, b->error);
	else {
		audit_write("refuse", b->source, sb->client, r->uid,
		    b->error->text, NULL);
		request_fail(r,
		    error_wrap(b->error, "cannot %s a sandbox",
			r->type == CTL_BRANCH ? "branch" : "create"));
	}
	for (size_t i = 0; i < b->count; i++) {
		(sb = b->members[i]->sandbox)->created = 0;
		sb->is_writer = 0; /* so its volumes stay as they were */
		sandbox_destroy(sb, NO_UID, "it could not be created");
		op_done(b->members[i], b->error);
	}
}

static const struct error *
record(struct batch *b)
{
	uint64_t ttl = attrs_number(&b->request->args, A_TTL, 0);
	const struct error *error = NULL;
	struct sandbox *sb, next;

	/* Nobody would ever learn their ids. */
	if (b->request->conn == NULL)
		return (error_new(ERROR_FAILED, "its client has gone"));
	for (size_t i = 0; i < b->count; i++)
		if ((sb = b->members[i]->sandbox)->state != SANDBOX_STARTING ||
		    sb->cell == NULL)
			return (sandbox_interruption(sb));
	db_begin();
	for (size_t i = 0; i < b->count && error == NULL; i++) {
		next = *b->members[i]->sandbox;
		next.created = wall_ms();
		next.expires = ttl != 0 ? next.created + ttl : 0;
		error = op_commit(b->members[i], &next);
	}
	if (error == NULL)
		return (db_end(1));
	db_end(0);
	return (error);
}

static void
announce(struct batch *b)
{
	struct request *r = b->request;
	json_t *list = json_array(), *ids = json_array();
	const char *client = b->members[0]->sandbox->client;
	struct sandbox *sb;

	for (size_t i = 0; i < b->count; i++) {
		sb = b->members[i]->sandbox;
		b->members[i]->details = json_pack("{so ss sO so so}", "name",
		    json_text(sb->name), "template", sb->template, "groups",
		    sb->groups, "snapshot", json_text(b->snapshot), "source",
		    json_text(b->source));
		if (shape_is_given(r))
			json_object_update_new(b->members[i]->details,
			    json_pack("{si sI sI ss*}", "cpus", (int)sb->cpus,
				"memory", (json_int_t)sb->memory, "disk",
				(json_int_t)sb->disk, "image",
				attrs_string(&r->args, A_IMAGE)));
		if (sb->network != NULL)
			json_object_set_new(b->members[i]->details, "network",
			    network_summary(sb->network));
		if (sb->is_public)
			json_object_set_new(
			    b->members[i]->details, "public", json_true());
		if (sb->volumes != NULL)
			json_object_set_new(b->members[i]->details, "volumes",
			    attachments_json(sb->volumes, sb->id));
		json_array_append_new(list, sandbox_json(sb));
		json_array_append_new(ids, json_string(sb->id));
		sandbox_persist(sb, NULL, NULL);
		supervisor_restored(b->members[i], NULL);
	}
	if (r->type == CTL_BRANCH)
		audit_write("branch", b->source, client, r->uid, NULL,
		    json_pack("{sO}", "branches", ids));
	request_reply(r,
	    json_incref(
		r->type == CTL_BRANCH ? list : json_array_get(list, 0)));
	json_decref(list);
	json_decref(ids);
}

static void
part_done(void *arg, json_t *answer UNUSED, const struct error *error)
{
	struct batch *b = arg;

	error_keep(&b->error, error);
	if (--b->awaited > 0)
		return;
	if (b->error == NULL)
		error_keep(&b->error, record(b));
	if (b->error != NULL)
		abandon(b);
	else
		announce(b);
	free(b->error);
	free(b);
}

/* Only the cluster's limit still refuses a create that has begun. */
static void
on_restored(void *op, const struct error *error)
{
	if (error_is(error, ERROR_LIMIT))
		error = error_new(ERROR_NO_ROOM, "%s", error->text);
	part_done(((struct op *)op)->arg, NULL, error);
}

/* In a cluster, etcd is asked while the guests are. */
static void
start_members(struct batch *b, struct snapshot *s)
{
	int cold = attrs_number(&b->request->args, A_COLD, 0) != 0;

	if (snapshot_is_public(s))
		strlcpy(b->snapshot, s->id, sizeof(b->snapshot));
	b->awaited = b->count * (1 + this_node.is_clustered);
	for (size_t i = 0; i < b->count && this_node.is_clustered; i++)
		registry_claim(b->members[i]->sandbox, part_done, b);
	for (size_t i = 0; i < b->count; i++)
		restore(b->members[i], s, cold, "", on_restored);
}

static void
on_start_made(void *arg, struct snapshot *s, const struct error *error)
{
	struct batch *b = arg;

	b->awaited = 1;
	if (error != NULL)
		on_restored(b->members[0], error);
	else
		start_members(b, s);
}

static void
start_with_volumes(struct batch *b, struct snapshot *s)
{
	if (snapshot_is_public(s))
		strlcpy(b->snapshot, s->id, sizeof(b->snapshot));
	attach(b->members[0]->sandbox, b->request, s, on_start_made, b);
}

struct sandbox *
create_from(struct request *r, struct snapshot *s)
{
	const struct template_config *tc = config_template(config, s->template);
	const char *name = attrs_string(&r->args, A_NAME);
	json_t *labels = NULL, *groups = NULL;
	const struct error *error;
	struct sandbox *sb = NULL;
	struct batch *b;

	if (attach_must_wait(r))
		return (NULL);
	if ((error = name_is_taken(r->client, name, NULL)) != NULL ||
	    (error = ports_check_create(r)) != NULL ||
	    (error = attach_check(r, s)) != NULL ||
	    (error = quota_admit(r, 1, s->machine.memory)) != NULL ||
	    (error = labels_edit(&labels, r, 0)) != NULL ||
	    (error = groups_requested(r, &groups)) != NULL)
		request_fail(r, error);
	else {
		b = batch_new(r, 1, r->client, s, labels, groups);
		sb = b->members[0]->sandbox;
		sb->has_history = history_is_wanted(
		    r, tc != NULL && tc->history.is_on);
		strlcpy(sb->name, name != NULL ? name : "", sizeof(sb->name));
		buf_add(&sb->env, s->env.data, s->env.len);
		if (s->kind == SNAPSHOT_TEMPLATE && tc != NULL)
			env_merge_strings(&sb->env, &tc->env);
		env_merge(&sb->env, &r->args);
		if (attach_is_asked(r))
			start_with_volumes(b, s);
		else
			start_members(b, s);
	}
	json_decref(labels);
	json_decref(groups);
	return (sb);
}

static void
create_from_built(struct request *r, const char *name)
{
	const struct template *t;
	const struct error *error;

	if ((error = built_choose(r, &t)) != NULL)
		request_fail(r, error);
	else if (t->state == TEMPLATE_FAILED)
		request_failf(r, ERROR_FAILED, "template %s did not start: %s",
		    name, t->reason);
	else if (t->state == TEMPLATE_BUILDING)
		request_park(r, &awaiting_template);
	else
		create_from(r, t->snapshot);
}

static void
create_from_template(struct request *r, const char *name)
{
	const struct template *t = template_find(name);
	const struct error *error;

	if (t == NULL && r->is_admin)
		request_failf(r, ERROR_NOT_FOUND,
		    "no such template: %s; spacectl templates lists them",
		    name);
	else if (t == NULL || !request_may_use(r, name))
		request_failf(r, ERROR_DENIED,
		    "client %s is not granted a template named %s; spacectl "
		    "status lists those that it is",
		    r->client, name);
	else if (shape_is_given(r) && !shape_admit(r, name))
		return;
	else if (shape_is_given(r) && (error = shape_apply(r, &t)) != NULL)
		request_fail(r, error);
	else if (t->state == TEMPLATE_FAILED && t->is_variant)
		request_failf(r, ERROR_FAILED,
		    "template %s failed with this image and size: %s", name,
		    t->reason);
	else if (t->state == TEMPLATE_FAILED)
		request_failf(r, ERROR_FAILED,
		    "template %s failed: %s; once that is mended, run "
		    "spacectl reload",
		    name, t->reason);
	else if (t->state == TEMPLATE_BUILDING)
		request_park(r, &awaiting_template);
	else
		create_from(r, t->snapshot);
}

static void
create_from_snapshot(struct request *r)
{
	const struct error *error;
	struct snapshot *s;

	if ((error = catalog_loadable(r, &s)) != NULL)
		request_fail(r, error);
	else
		create_from(r, s);
}

void
create_retry(void)
{
	while (!TAILQ_EMPTY(&awaiting_template))
		request_retry(TAILQ_FIRST(&awaiting_template));
	builds_retry();
}

static const struct error *
cannot_audit(void)
{
	if (audit_error == NULL)
		return (NULL);
	return (error_new(ERROR_UNAVAILABLE,
	    "the audit log cannot be written: %s", audit_error));
}

const struct error *
create_is_barred(void)
{
	const struct error *error = NULL;

	if (this_node.is_clustered && (error = member_lacks_room(1, 0)) != NULL)
		return (error_new(ERROR_LIMIT, "%s", error->text));
	return (cannot_audit());
}

/* The node that lists a snapshot may send its creates on, and so takes them. */
static const struct error *
cannot_place(const struct request *r, const char *template)
{
	const struct template_config *t = config_template(config, template);

	if (attrs_count(&r->args, A_SNAPSHOT) == 0)
		return (member_lacks_room(
		    1, shape_size(r, SIZE_MEMORY, t != NULL ? t->memory : 0)));
	return (remote_is_final(r) ? member_lacks_room(1, 0) : node_trouble());
}

void
create_request(struct request *r)
{
	const char *given = attrs_string(&r->args, A_TEMPLATE);
	const char *template = given != NULL ? given : "default";
	const struct error *error;

	if (this_node.is_clustered &&
	    (error = cannot_place(r, template)) != NULL)
		remote_decline(r, error);
	else if ((error = cannot_audit()) != NULL)
		request_fail(r, error);
	else if (given != NULL && attrs_count(&r->args, A_SNAPSHOT) == 0 &&
	    built_is_meant(r, given))
		create_from_built(r, given);
	else if (attrs_count(&r->args, A_SNAPSHOT) == 0)
		create_from_template(r, template);
	else if (given != NULL)
		request_failf(r, ERROR_INVALID,
		    "start from a template or from a snapshot, not both");
	else if (shape_is_given(r))
		request_failf(r, ERROR_INVALID,
		    "a snapshot has its own image and sizes; to change its "
		    "sizes, create from it, and then use set and restart");
	else if (store_is_configured())
		create_anywhere(r);
	else
		create_from_snapshot(r);
}

static void
on_source_taken(void *arg, struct snapshot *s, const struct error *error)
{
	struct batch *b = arg;
	struct sandbox *sb;

	/* A group may have been taken away while the snapshot was made. */
	for (size_t i = 0; i < b->count; i++) {
		json_decref((sb = b->members[i]->sandbox)->given);
		sb->given = json_incref(b->branch->sandbox->given);
		json_decref(sb->network);
		sb->network = branch_network(b->request, b->branch->sandbox);
		grants_review(sb);
	}
	op_done(b->branch, NULL);
	on_start_made(b, s, error);
}

/*
 * The source is occupied only until it has been snapshotted.  It flushes, or a
 * diff would show what it had cached as the branches' work.
 */
void
branch_start(struct op *op)
{
	struct request *r = op->request;
	size_t count = attrs_number(&r->args, A_COUNT, 1);
	struct sandbox *source = op->sandbox;
	const struct error *error = node_trouble();
	json_t *labels = source->labels;
	struct batch *b;

	if (error == NULL && !request_may_use(r, source->template))
		error = error_new(ERROR_DENIED,
		    "client %s is not granted the template %s, which sandbox "
		    "%s is of",
		    r->client, source->template, sandbox_title(source));
	if (error == NULL && (error = cannot_audit()) == NULL &&
	    branch_elsewhere(op))
		return;
	if (error != NULL ||
	    (error = quota_admit(r, count, source->memory)) != NULL ||
	    (error = labels_edit(&labels, r, 0)) != NULL) {
		op_refuse(op, error);
		return;
	}
	b = batch_new(op_take_request(op), count, source->client,
	    source->cell != NULL ? source->cell->snapshot : source->saved,
	    labels, NULL);
	json_decref(labels);
	b->branch = op;
	strlcpy(b->source, source->id, sizeof(b->source));
	for (size_t i = 0; i < count; i++)
		buf_add(&b->members[i]->sandbox->env, source->env.data,
		    source->env.len);
	if (source->cell == NULL)
		on_source_taken(b, source->saved, NULL);
	else
		history_capture(source, SNAPSHOT_TEMPORARY, CAPTURE_FLUSH,
		    on_source_taken, b);
}
