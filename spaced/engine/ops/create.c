/*
 * Making sandboxes, one or a batch.  Nobody is told of any until all of them
 * have answered and are in the database.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "proto/ctl.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/settings.h"
#include "core/value.h"
#include "cell/template.h"
#include "sandbox/grants.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "cluster/registry.h"
#include "ops/catalog.h"
#include "ops/create.h"
#include "ops/groups.h"
#include "ops/set.h"
#include "ops/spread.h"
#include "ops/supervisor.h"

struct batch {
	struct request *request;
	char source[ID_SIZE];	/* of branches; or else empty */
	char snapshot[ID_SIZE]; /* unless it is a template's */
	char *error;		/* the first */
	int is_over_limit;
	size_t count, awaited;
	struct sandbox *members[];
};

static struct requests awaiting_template = TAILQ_HEAD_INITIALIZER(
    awaiting_template);

/*
 * They count against the limits from here on.  labels and groups are copied;
 * branches need no groups, since they are given their source's.
 */
static struct batch *
batch_new(struct request *r, size_t count, const char *client,
    const struct snapshot *shape, json_t *labels, json_t *groups)
{
	struct batch *b = xcalloc(
	    1, sizeof(*b) + count * sizeof(struct sandbox *));
	enum tie tie = attrs_number(&r->args, A_TIED, TIE_NONE);
	struct sandbox *sb;

	b->request = r;
	b->count = count;
	for (size_t i = 0; i < count; i++) {
		sb = b->members[i] = sandbox_new();
		id_make(sb->id);
		strlcpy(sb->client, client, sizeof(sb->client));
		sandbox_take_shape(sb, shape);
		sb->uid = r->uid;
		sb->labels = json_copy(labels);
		sb->given = r->sandbox != NULL ?
		    json_incref(r->sandbox->given) :
		    grants_give(client, groups, 0);
		grants_review(sb);
		sb->idle = attrs_number(&r->args, A_IDLE, 0);
		sb->expiry_action = r->sandbox != NULL ?
		    r->sandbox->expiry_action :
		    attrs_number(&r->args, A_EXPIRY_ACTION, EXPIRY_DESTROY);
		if (tie != TIE_NONE) {
			sb->tie = r->conn;
			sb->tie_is_renewable = tie == TIE_RENEWABLE;
			r->conn->has_tied = 1;
		}
		sandbox_begin(sb);
	}
	return (b);
}

static void
abandon(struct batch *b, const char *why)
{
	struct request *r = b->request;

	if (b->is_over_limit)
		request_refuse(r, "%s", why);
	else {
		audit_write("refuse", b->source, b->members[0]->client, r->uid,
		    why, NULL);
		request_fail(r, "cannot %s a sandbox: %s",
		    r->type == CTL_BRANCH ? "branch" : "create", why);
	}
	for (size_t i = 0; i < b->count; i++) {
		b->members[i]->created = 0;
		sandbox_destroy(
		    b->members[i], NO_UID, "it could not be created");
	}
}

static const char *
record(struct batch *b)
{
	uint64_t ttl = attrs_number(&b->request->args, A_TTL, 0);
	const char *why = NULL;
	struct sandbox *sb;

	/* Nobody would ever learn their ids. */
	if (b->request->conn == NULL)
		return ("its client has gone");
	for (size_t i = 0; i < b->count; i++)
		if ((sb = b->members[i])->state != SANDBOX_STARTING ||
		    sb->cell == NULL)
			return (sb->reason != NULL ? sb->reason :
						     "its VM has ended");
	db_begin();
	for (size_t i = 0; i < b->count && why == NULL; i++) {
		sb = b->members[i];
		sb->created = wall_ms();
		sandbox_set_expiry(sb, ttl != 0 ? sb->created + ttl : 0);
		why = sandbox_set_state(sb, SANDBOX_RUNNING, NULL);
	}
	if (why == NULL)
		return (db_end(1));
	db_end(0);
	return (why);
}

static void
announce(struct batch *b)
{
	struct request *r = b->request;
	json_t *list = json_array(), *ids = json_array();
	struct sandbox *sb;

	for (size_t i = 0; i < b->count; i++) {
		sb = b->members[i];
		sandbox_audit(sb, "create", r->uid, NULL,
		    json_pack("{so ss sO so so}", "name", json_text(sb->name),
			"template", sb->template, "groups", sb->groups,
			"snapshot", json_text(b->snapshot), "source",
			json_text(b->source)));
		json_array_append_new(list, sandbox_json(sb));
		json_array_append_new(ids, json_string(sb->id));
		sandbox_persist(sb, NULL, NULL);
		supervisor_start_over(sb);
	}
	if (r->type == CTL_BRANCH)
		audit_write("branch", b->source, b->members[0]->client, r->uid,
		    NULL, json_pack("{sO}", "branches", ids));
	request_reply(r,
	    json_incref(
		r->type == CTL_BRANCH ? list : json_array_get(list, 0)));
	json_decref(list);
	json_decref(ids);
}

static void
on_member(void *arg, const char *error)
{
	struct batch *b = arg;

	if (b->error == NULL && error != NULL)
		b->error = xstrdup(error);
	if (--b->awaited > 0)
		return;
	if (b->error == NULL && (error = record(b)) != NULL)
		b->error = xstrdup(error);
	if (b->error != NULL)
		abandon(b, b->error);
	else
		announce(b);
	for (size_t i = 0; i < b->count; i++)
		sandbox_finish(b->members[i]);
	free(b->error);
	free(b);
}

static void
on_claimed(void *arg, json_t *answer, const char *error)
{
	struct batch *b = arg;

	b->is_over_limit |= b->error == NULL && record_flag(answer, "refused");
	on_member(b, error);
}

/* In a cluster, etcd is asked while the guests are. */
static void
start_members(struct batch *b, struct snapshot *s)
{
	int cold = attrs_number(&b->request->args, A_COLD, 0) != 0;

	if (snapshot_is_public(s))
		strlcpy(b->snapshot, s->id, sizeof(b->snapshot));
	b->awaited = b->count;
	for (size_t i = 0; i < b->count && member_is_active(); i++) {
		b->awaited++;
		registry_claim(b->members[i], on_claimed, b);
	}
	for (size_t i = 0; i < b->count; i++)
		restore(b->members[i], s, cold, "", on_member, b);
}

/* The ready template, or NULL with the request answered or parked. */
static const struct template *
choose_template(struct request *r)
{
	const char *name = attrs_string(&r->args, A_TEMPLATE);
	const struct template *t;

	if (name == NULL)
		name = "default";
	if ((t = template_find(name)) == NULL && r->is_admin)
		request_fail(r,
		    "no such template: %s; spacectl status lists them", name);
	else if (t == NULL || !request_may_use(r, name))
		request_refuse(r,
		    "client %s is not granted a template named %s; spacectl "
		    "status lists those that it is",
		    r->client, name);
	else if (t->state == TEMPLATE_FAILED)
		request_fail(r,
		    "template %s failed: %s; once that is mended, run "
		    "spacectl reload",
		    name, t->reason);
	else if (t->state == TEMPLATE_BUILDING)
		request_park(r, &awaiting_template);
	else
		return (t);
	return (NULL);
}

void
create_retry(void)
{
	requests_retry(&awaiting_template);
}

/* Returns 0 with the request answered. */
static int
can_be_audited(struct request *r)
{
	if (audit_trouble() == NULL)
		return (1);
	request_fail(r, "the audit log cannot be written: %s", audit_trouble());
	return (0);
}

static struct snapshot *
choose_snapshot(struct request *r)
{
	const struct template *t;

	if (attrs_count(&r->args, A_SNAPSHOT) == 0)
		return ((t = choose_template(r)) != NULL ? t->snapshot : NULL);
	if (attrs_count(&r->args, A_TEMPLATE) == 0)
		return (catalog_loadable(r));
	request_fail(r, "start from a template or from a snapshot, not both");
	return (NULL);
}

void
create_from(struct request *r, struct snapshot *s)
{
	const char *name = attrs_string(&r->args, A_NAME);
	json_t *labels, *groups;
	struct sandbox *sb;
	struct batch *b;

	if (name_is_taken(r, r->client, name) ||
	    !quota_admit(r, 1, s->machine.memory) ||
	    (labels = labels_apply(NULL, r, 0)) == NULL)
		return;
	if ((groups = groups_requested(r)) != NULL) {
		b = batch_new(r, 1, r->client, s, labels, groups);
		sb = b->members[0];
		strlcpy(sb->name, name != NULL ? name : "", sizeof(sb->name));
		buf_add(&sb->env, s->env.data, s->env.len);
		if (s->kind == SNAPSHOT_TEMPLATE)
			env_merge_strings(&sb->env,
			    &config_template(config, s->template)->env);
		env_merge(&sb->env, &r->args);
		start_members(b, s);
	}
	json_decref(labels);
	json_decref(groups);
}

void
create_sandbox(struct request *r)
{
	struct snapshot *s;

	if (can_be_audited(r) && !spread_create(r) &&
	    (s = choose_snapshot(r)) != NULL)
		create_from(r, s);
}

static void
on_source_taken(void *arg, struct snapshot *s, const char *error)
{
	struct batch *b = arg;
	struct sandbox *source = b->request->sandbox;

	sandbox_finish(source);
	if (error != NULL) {
		b->awaited = 1;
		on_member(b, error);
		return;
	}

	/* A group may have been taken away while the snapshot was made. */
	for (size_t i = 0; i < b->count; i++) {
		json_decref(b->members[i]->given);
		b->members[i]->given = json_incref(source->given);
		grants_review(b->members[i]);
	}
	start_members(b, s);
}

void
create_branches(struct request *r)
{
	size_t count = attrs_number(&r->args, A_COUNT, 1);
	struct sandbox *source = r->sandbox;
	struct batch *b;
	json_t *labels;

	if (!request_may_use(r, source->template)) {
		request_refuse(r,
		    "client %s is not granted the template %s, which sandbox "
		    "%s is of",
		    r->client, source->template, sandbox_title(source));
		return;
	}
	if (!can_be_audited(r) || spread_branches(r) ||
	    !quota_admit(r, count, source->memory) ||
	    (labels = labels_apply(source->labels, r, 0)) == NULL)
		return;
	b = batch_new(r, count, source->client,
	    source->cell != NULL ? source->cell->snapshot : source->saved,
	    labels, NULL);
	json_decref(labels);
	strlcpy(b->source, source->id, sizeof(b->source));
	for (size_t i = 0; i < count; i++)
		buf_add(&b->members[i]->env, source->env.data, source->env.len);
	if (source->cell == NULL) {
		start_members(b, source->saved);
		return;
	}
	sandbox_begin(source);
	history_take(source, SNAPSHOT_TEMPORARY, on_source_taken, b);
}
