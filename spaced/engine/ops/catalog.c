/* Snapshots as clients see them: by name, and only their own. */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "core/audit.h"
#include "core/settings.h"
#include "core/value.h"
#include "cell/pool.h"
#include "store/upload.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "ops/catalog.h"
#include "ops/rewind.h"
#include "ops/supervisor.h"

#define SNAPSHOTS_PER_CLIENT 4096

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

static void
audit(const struct snapshot *s, const char *event, uid_t uid)
{
	audit_write(event, s->sandbox, s->client, uid, NULL,
	    json_pack(
		"{ss so}", "snapshot", s->id, "name", json_text(s->name)));
}

/* How well s answers to word: one's own first. */
static int
rank(const struct snapshot *s, const struct request *r, const char *word)
{
	const char *own = r->sandbox != NULL ? r->sandbox->client : r->client;

	if (!s->listed || !request_may_see(r, s->client))
		return (0);
	if (strcmp(s->name, word) == 0)
		return (1 + (strcmp(s->client, own) == 0));
	return (strncmp(s->id, word, strlen(word)) == 0);
}

static struct snapshot *
snapshot_named(struct request *r)
{
	const char *word = attrs_string(&r->args, A_SNAPSHOT);
	struct snapshot *s, *found = NULL;
	int best = 0, score, clash = 0;

	TAILQ_FOREACH(s, &snapshots, entry) {
		if ((score = rank(s, r, word)) == 0 || score < best)
			continue;
		clash = score == best;
		best = score;
		found = s;
	}
	if (found == NULL)
		request_fail(
		    r, "no such snapshot: %s; see spacectl snapshots", word);
	else if (clash)
		request_fail(r,
		    "%s is ambiguous: more than one snapshot matches; give the "
		    "whole id",
		    word);
	return (clash ? NULL : found);
}

int
catalog_may_load(struct request *r, const struct snapshot *s)
{
	if (request_may_use(r, s->template) ||
	    (r->sandbox != NULL && strcmp(s->sandbox, r->sandbox->id) == 0))
		return (1);
	request_refuse(r,
	    "client %s is not granted the template %s, which snapshot %s is of",
	    r->client, s->template, snapshot_title(s));
	return (0);
}

struct snapshot *
catalog_loadable(struct request *r)
{
	struct snapshot *s = snapshot_named(r);

	return (s != NULL && catalog_may_load(r, s) ? s : NULL);
}

void
catalog_list(struct request *r)
{
	const struct sandbox *sb = NULL;
	const struct snapshot *s;
	json_t *list;

	if (attrs_count(&r->args, A_SANDBOX) > 0 &&
	    (sb = sandbox_named(r)) == NULL)
		return;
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
	    (strcmp(name, "base") == 0 ||
		strings_contain(&client->templates, name)));
}

/* Returns 0 with the request answered.  A name is taken from the outset. */
static int
may_add(struct request *r, const char *name)
{
	const struct snapshot *s;
	size_t count = 0;

	if (name != NULL && means_template(r->sandbox->client, name)) {
		request_fail(r,
		    "the name %s is taken by a template, which the API would "
		    "create from instead; choose another",
		    name);
		return (0);
	}
	TAILQ_FOREACH(s, &snapshots, entry) {
		if (strcmp(s->client, r->sandbox->client) != 0)
			continue;
		count += s->listed && s->kind == SNAPSHOT_MANUAL;
		if (name == NULL || strcmp(s->name, name) != 0)
			continue;
		request_fail(r,
		    "the name %s is taken by snapshot %s; forget that one "
		    "first",
		    name, s->id);
		return (0);
	}
	if (count >= SNAPSHOTS_PER_CLIENT)
		request_refuse(r,
		    "a client has %d snapshots at most; forget some",
		    SNAPSHOTS_PER_CLIENT);
	return (count < SNAPSHOTS_PER_CLIENT);
}

static void
on_kept(void *arg, struct snapshot *s, const char *error)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (error != NULL) {
		sandbox_conclude(r, "snapshot", error);
		return;
	}
	audit(s, "snapshot", r->uid);
	request_reply(r, snapshot_json(s));
	sandbox_finish(sb);
}

static void
on_taken(void *arg, struct snapshot *s, const char *error)
{
	struct request *r = arg;

	if (error != NULL)
		on_kept(r, NULL, error);
	else
		history_keep(r->sandbox, s, on_kept, r);
}

struct promotion {
	struct request *request;
	struct snapshot *snapshot;
	enum snapshot_kind kind; /* as it was, like the name */
	char name[NAME_SIZE];
};

static void
on_promoted(void *arg, const char *error)
{
	struct promotion *p = arg;
	struct snapshot *s = p->snapshot;

	if (!s->listed)
		error = "the sandbox was destroyed meanwhile";
	else if (error != NULL) {
		s->kind = p->kind;
		strlcpy(s->name, p->name, sizeof(s->name));
		snapshot_publish(s);
	}
	on_kept(p->request, s, error);
	snapshot_release(s);
	free(p);
}

/* A saved sandbox is a snapshot already, which need only be kept for good. */
static void
promote(struct request *r, const char *name)
{
	struct snapshot *s = r->sandbox->saved;
	struct promotion *p;
	const char *why;

	if (name != NULL && s->name[0] != '\0') {
		request_fail(r, "sandbox %s has not run since snapshot %s",
		    sandbox_title(r->sandbox), s->name);
		return;
	}
	sandbox_begin(r->sandbox);
	p = xcalloc(1, sizeof(*p));
	*p = (struct promotion){ r, snapshot_hold(s), s->kind };
	strlcpy(p->name, s->name, sizeof(p->name));
	s->kind = SNAPSHOT_MANUAL;
	if (name != NULL)
		strlcpy(s->name, name, sizeof(s->name));
	if ((why = snapshot_publish(s)) != NULL)
		on_promoted(p, why);
	else
		cells_sync_database(on_promoted, p);
}

void
catalog_snapshot(struct request *r)
{
	const char *name = attrs_string(&r->args, A_NAME), *why;
	struct sandbox *sb = r->sandbox;
	struct snapshot *s;

	if (!may_add(r, name))
		return;
	if (sb->state == SANDBOX_SAVED)
		promote(r, name);
	else if ((why = quota_lacks_disk()) != NULL)
		request_refuse(r, "%s", why);
	else {
		sandbox_begin(sb);
		s = history_take(sb, SNAPSHOT_MANUAL, on_taken, r);
		strlcpy(s->name, name != NULL ? name : "", sizeof(s->name));
	}
}

void
catalog_forget(struct request *r)
{
	struct snapshot *s = snapshot_named(r);
	const struct sandbox *sb;
	json_t *forgotten;
	const char *why;

	if (s == NULL)
		return;
	if ((sb = sandbox_find(s->sandbox)) != NULL && sb->saved == s) {
		request_fail(r,
		    "sandbox %s is saved as snapshot %s; resume or destroy it "
		    "first",
		    sandbox_title(sb), snapshot_title(s));
		return;
	}
	forgotten = snapshot_json(s);
	audit(s, "forget", r->uid);
	if ((why = history_unlist(s)) == NULL)
		request_reply(r, json_incref(forgotten));
	else
		request_fail(
		    r, "it is forgotten only until a restart: %s", why);
	json_decref(forgotten);
}

static void
on_rolled_back(void *arg, const char *error)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (error == NULL) {
		sandbox_audit(sb, "rollback", r->uid, NULL,
		    json_pack("{ss sb}", "snapshot", sb->cell->snapshot->id,
			"cold", sb->cell->mode == CELL_COLD));
		rewind_cancel(sb, "it was rolled back meanwhile");
		supervisor_start_over(sb);
	}
	sandbox_conclude(r, "roll back", error);
}

void
catalog_rollback(struct request *r)
{
	struct sandbox *sb = r->sandbox;
	struct snapshot *s = NULL;

	if (sb->state == SANDBOX_ENDED)
		sandbox_fail_request(sb, r);
	else if (attrs_count(&r->args, A_SNAPSHOT) > 0)
		s = catalog_loadable(r);
	else if ((s = history_latest(sb, SNAPSHOT_MANUAL, NULL)) == NULL)
		request_fail(r,
		    "sandbox %s has no snapshot to roll back to; make one with "
		    "spacectl snapshot, or name one of spacectl snapshots",
		    sandbox_title(sb));
	if (s == NULL)
		return;
	sandbox_begin(sb);
	restore(sb, s, attrs_number(&r->args, A_COLD, 0) != 0,
	    "it was rolled back", on_rolled_back, r);
}
