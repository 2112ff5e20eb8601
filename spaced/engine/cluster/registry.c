/* Writing this node's registry entries to etcd.  They hold no environment. */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/cluster.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "core/vmmd.h"
#include "store/fetch.h"
#include "sandbox/history.h"
#include "sandbox/lifecycle.h"
#include "sandbox/op.h"
#include "sandbox/quota.h"
#include "sandbox/record.h"
#include "sandbox/salvage.h"
#include "cluster/registry.h"

#define RETRY_AFTER 500 /* milliseconds */

struct entry_write {
	STAILQ_ENTRY(entry_write) entry;
	char id[ID_SIZE];
	json_t *message, *snapshots;
	int withdraws; /* this write withdraws an offer of the sandbox */
	member_fn *fn;
	void *arg;
};

static json_t *changed, *failed; /* sets of sandbox ids, as objects */
static struct event *flush, *retry;
static size_t nwrites, syncs;
static int sync_failed;
static char offered[ID_SIZE];
static STAILQ_HEAD(, entry_write) delayed = STAILQ_HEAD_INITIALIZER(delayed);

void
registry_mark_dirty(const char *id)
{
	if (changed == NULL || *id == '\0')
		return;
	json_object_set(changed, id, json_true());
	loop_add(flush, 0);
}

void
registry_offer(const char *id)
{
	strlcpy(offered, id, sizeof(offered));
}

int
registry_is_clean(void)
{
	return (node_trouble() == NULL && nwrites == 0 &&
	    json_object_size(changed) + json_object_size(failed) == 0);
}

/* What users see of a sandbox, less volatile fields; its record is "kept". */
static json_t *
sandbox_entry(const struct sandbox *sb)
{
	json_t *shown = sandbox_json(sb), *kept = sandbox_record(sb);
	const struct op *set = op_running(sb, OP_SET);
	const char *name;

	json_object_del(kept, "labels");
	json_object_del(kept, "groups");
	json_object_del(kept, "cell");
	json_object_del(kept, "start");
	json_object_del(shown, "stored");
	json_object_del(shown, "store_error");
	json_object_del(shown, "fenced");
	json_object_update_new(shown,
	    json_pack("{si sn so}", "disk_used", 0, "cell", "kept", kept));
	/* A rename claims its name here before it takes effect. */
	if (set != NULL && set->request != NULL &&
	    (name = attrs_string(&set->request->args, A_NAME)) != NULL)
		json_object_set_new(shown, "name", json_string(name));
	if (sb->created == 0)
		json_object_set_new(shown, "created", json_time(wall_ms()));
	return (shown);
}

static json_t *
entry_json(const char *id, const struct sandbox *sb, json_t *list)
{
	const char *client = sb != NULL ? sb->client : NULL;
	const struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry) {
		if (s->listed && s->stored && strcmp(s->sandbox, id) == 0) {
			json_array_append_new(list, fetch_describe(s));
			client = s->client;
		}
	}
	if (client == NULL)
		return (json_null());
	return (json_pack("{ss so? sO sb}", "client", client, "sandbox",
	    sb != NULL ? sandbox_entry(sb) : NULL, "snapshots", list, "offered",
	    sb != NULL ? sb->is_offered : strcmp(id, offered) == 0));
}

/* Whether etcd has yet to agree to this node's takeover of the sandbox. */
static int
is_taking_over(const char *id)
{
	const struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->listed && s->borrowed && strcmp(s->sandbox, id) == 0)
			break;
	return (s != NULL);
}

/* etcd lists the snapshot as this node's, so it is no longer borrowed. */
static void
confirm(const char *id, struct snapshot *s)
{
	if (s == NULL || !s->listed || strcmp(s->sandbox, id) != 0)
		registry_mark_dirty(id); /* it went while borrowed */
	else if (!s->recorded || s->borrowed) {
		s->recorded = 1;
		s->borrowed = 0;
		snapshot_publish(s);
	}
}

static void
on_written(void *arg, json_t *answer, const struct error *error)
{
	struct entry_write *w = arg;
	struct sandbox *sb = sandbox_find(w->id);
	json_t *described;
	size_t i;

	nwrites--;
	if (error != NULL) {
		json_object_set(failed, w->id, json_true());
		if (!event_pending(retry, EV_TIMEOUT, NULL))
			loop_add(retry, RETRY_AFTER);
	} else if (sb != NULL && w->withdraws && !sb->is_offered) {
		sb->is_disputed = 0;
		member_review(sb);
	}
	json_array_foreach(w->snapshots, i, described)
		if (error == NULL)
			confirm(
			    w->id, snapshot_find(record_text(described, "id")));
	if (w->fn != NULL)
		w->fn(w->arg, answer, error);
	json_decref(w->snapshots);
	free(w);
}

void
registry_write(const char *id, json_t *more, member_fn *fn, void *arg)
{
	struct entry_write *w = xcalloc(1, sizeof(*w));
	const struct sandbox *sb = sandbox_find(id);

	if (sb != NULL && sb->state == SANDBOX_ENDED)
		sb = NULL;
	*w = (struct entry_write){ .snapshots = json_array(),
		sb != NULL && sb->is_disputed && !sb->is_offered,
		fn,
		arg };
	strlcpy(w->id, id, sizeof(w->id));
	w->message = json_pack("{ss so sb}", "id", id, "holding",
	    entry_json(id, sb, w->snapshots), "adopted", is_taking_over(id));
	json_object_update_new(w->message, more);
	json_object_del(changed, w->id);
	json_object_del(failed, w->id);
	nwrites++;
	if (sync_failed && syncs == 0)
		registry_wait_for_sync();
	if (syncs > 0)
		STAILQ_INSERT_TAIL(&delayed, w, entry);
	else
		member_ask(CLUSTER_ENTRY, w->message, on_written, w);
}

/* A failed write's callback may write again, which starts another sync. */
static void
on_synced(void *arg UNUSED, const struct error *error)
{
	struct entry_write *w;

	if (error != NULL)
		error = error_wrap(error, "cannot sync the database");
	if (error != NULL && !sync_failed)
		log_warnx("%s", error->text);
	sync_failed = error != NULL;
	syncs--;
	while (syncs == 0 && (w = STAILQ_FIRST(&delayed)) != NULL) {
		STAILQ_REMOVE_HEAD(&delayed, entry);
		if (error == NULL)
			member_ask(CLUSTER_ENTRY, w->message, on_written, w);
		else {
			json_decref(w->message);
			on_written(w, NULL, error);
		}
	}
}

void
registry_wait_for_sync(void)
{
	syncs++;
	vmmd_sync_database(on_synced, NULL);
}

void
registry_claim(const struct sandbox *sb, member_fn *fn, void *arg)
{
	const struct client_config *client = config_client(config, sb->client);
	json_t *more = json_pack("{sb}", "claim", 1);

	if (sb->created == 0 && client != NULL && client->has_limit)
		json_object_set_new(
		    more, "limit", json_integer(client->sandboxes));
	registry_write(sb->id, more, fn, arg);
}

static void
write_all_of(int fd UNUSED, short what UNUSED, void *ids)
{
	char id[ID_SIZE];
	void *first;

	while ((first = json_object_iter(ids)) != NULL) {
		strlcpy(id, json_object_iter_key(first), sizeof(id));
		registry_write(id, NULL, NULL, NULL);
	}
}

static void
on_snapshot_sent(const char *id)
{
	const struct sandbox *sb = sandbox_find(id);

	if (sb != NULL) {
		history_trim(sb, SNAPSHOT_SAVED, 1);
		history_trim_disks(sb);
	}
}

const struct store_observer registry_store_observer = { registry_mark_dirty,
	on_snapshot_sent, registry_is_clean, quota_lacks_disk };

void
registry_start(void)
{
	const struct sandbox *sb;
	struct snapshot *s;

	flush = loop_timer(write_all_of, changed = json_object());
	retry = loop_timer(write_all_of, failed = json_object());

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state != SANDBOX_ENDED)
			registry_mark_dirty(sb->id);
	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->listed && s->stored)
			registry_mark_dirty(s->sandbox);
	write_all_of(-1, 0, changed);
}

static int
was_taken(const struct snapshot *s, const json_t *taken)
{
	if (s->borrowed)
		return (1);
	return (
	    taken == NULL ? s->stored : json_object_get(taken, s->id) != NULL);
}

/* A named snapshot that the other node did not take stays, with no sandbox. */
static void
drop_snapshots(const char *id, json_t *taken)
{
	struct snapshot *s, *next;
	const char *key;
	json_t *value;

	TAILQ_FOREACH(s, &snapshots, entry) {
		if (s->listed && strcmp(s->sandbox, id) == 0 &&
		    s->name[0] != '\0' && !was_taken(s, taken)) {
			id_make(s->sandbox);
			s->recorded = 0;
			snapshot_publish(s);
		}
	}
	if (taken == NULL)
		upload_disown(id);
	json_object_foreach(taken, key, value)
		if (fetch_is_id(key))
			upload_disown(key);
	TAILQ_FOREACH_SAFE(s, &snapshots, entry, next)
		if (s->listed && strcmp(s->sandbox, id) == 0)
			history_unlist(s);
}

/* The other node resumed an older state, so name and keep this newer state. */
static void
keep_last_state(struct sandbox *sb, const json_t *taken)
{
	struct snapshot *s = salvage_set_aside(sb);

	if (s == NULL && ((s = sb->saved) == NULL || was_taken(s, taken)))
		return;

	/* Other nodes may have kept its state from earlier losses. */
	if (s->name[0] == '\0' && sb->revivals > 0)
		snprintf(s->name, sizeof(s->name), "lost-%s-%u", sb->id,
		    sb->revivals + 1);
	else if (s->name[0] == '\0')
		snprintf(s->name, sizeof(s->name), "lost-%s", sb->id);
	sandbox_audit(sb, "snapshot", NO_UID,
	    "another node has resumed it from an older snapshot",
	    json_pack("{ss ss}", "snapshot", s->id, "name", s->name));
}

/*
 * Leave no trace of the sandbox, so that its requests go to the other node. But
 * a writer cannot run there, and after a crash only its record leads to what it
 * has written, so it just ends.
 */
static void
drop_sandbox(struct sandbox *sb, const char *node)
{
	char *why = *node != '\0' ? xasprintf("it has moved to node %s", node) :
				    xstrdup("it has ended on another node");

	if (sb->state != SANDBOX_ENDED)
		sandbox_audit(sb, "leave", NO_UID, why,
		    json_pack("{so}", "node", json_text(node)));
	if (sb->is_writer)
		sandbox_destroy(sb, NO_UID, why);
	else {
		db_delete(CONSOLES, sb->id);
		db_delete(SANDBOXES, sb->id);
		sb->created = 0;
		sandbox_destroy(sb, NO_UID, why);
		sb->id[0] = '\0';
	}
	free(why);
}

int
registry_lost(const json_t *lost)
{
	const char *id = record_text(lost, "id");
	const char *node = record_text(lost, "node");
	json_t *taken = json_object_get(lost, "snapshots");
	struct sandbox *sb = sandbox_find(id);

	if (!fetch_is_id(id) || (*node != '\0' && !text_is_name(node)))
		return (-1);
	if (sb != NULL && sb->state != SANDBOX_ENDED &&
	    record_flag(lost, "revived"))
		keep_last_state(sb, taken);
	drop_snapshots(id, taken);
	if (sb != NULL)
		drop_sandbox(sb, node);

	/* Sync first, or a crash could revive what etcd has let go. */
	registry_wait_for_sync();
	registry_mark_dirty(id);
	return (0);
}
