/*
 * Writing this node's registry entries.  Each write is one transaction, which
 * succeeds only if the entry is still at the revision that this node last saw.
 * So a write that is late or repeated does no harm, and of two nodes that want
 * an entry only one gets it.
 */

#include <bsd/string.h>
#include <bsd/sys/queue.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/cluster.h"
#include "engine.h"
#include "etcd.h"
#include "etcd_reply.h"
#include "lease.h"
#include "registry.h"
#include "self.h"

#define WRITES_MAX 16 /* in flight at once */

struct entry {
	LIST_ENTRY(entry) all;
	TAILQ_ENTRY(entry) queue;
	char id[NAME_SIZE];
	/*
	 * The entry as the engine wants it, as it is being written, and as etcd
	 * has it.  Each may be NULL.
	 */
	json_t *wanted, *writing, *held;
	int64_t revision; /* of held */
	/* For a takeover: what registry_read() found, less the entry. */
	json_t *from;
	int64_t limit; /* on its client's sandboxes, or -1 */
	/* The engine's ids to answer after the next write, and this one. */
	struct buf waiting, in_flight;
	int is_queued, is_busy, tests_name;
	int is_unsure;	   /* an earlier write may yet take effect */
	int is_lost;	   /* another node took it; the engine still has it */
	int is_claim;	   /* the engine can still give up the name */
	int lacks_name;	   /* another sandbox had its name first */
	int is_ours;	   /* sandboxes/ID names this node, without held/ */
	int is_taken_over; /* it is not new, and may have ended elsewhere */
};

static LIST_HEAD(, entry) entries;
static TAILQ_HEAD(, entry) queue = TAILQ_HEAD_INITIALIZER(queue);
static size_t writes;
static int is_open, has_orphans;
static void (*on_reconciled)(const char *);
static char failure[512]; /* a write's error, while reconciling */

static void start_writes(void);

static void
replace(json_t **holder, json_t *value)
{
	json_t *old = *holder;

	*holder = json_is_object(value) ? json_incref(value) : NULL;
	json_decref(old);
}

static int
is_same(const json_t *a, const json_t *b)
{
	return (a == b || json_equal(a, b));
}

static const json_t *
sandbox_of(const json_t *value)
{
	const json_t *sandbox = json_object_get(value, "sandbox");

	return (json_is_object(sandbox) ? sandbox : NULL);
}

static const char *
name_of(const json_t *value)
{
	return (record_text(sandbox_of(value), "name"));
}

static struct entry *
find(const char *id)
{
	struct entry *e;

	LIST_FOREACH(e, &entries, all)
		if (strcmp(e->id, id) == 0)
			break;
	return (e);
}

static struct entry *
find_or_add(const char *id)
{
	struct entry *e;

	if ((e = find(id)) == NULL) {
		e = xcalloc(1, sizeof(*e));
		strlcpy(e->id, id, sizeof(e->id));
		e->limit = -1;
		LIST_INSERT_HEAD(&entries, e, all);
	}
	return (e);
}

static void
answer_all(struct buf *ids, enum error_code code, const char *error)
{
	uint32_t id;

	for (; ids->len > 0; buf_drop(ids, sizeof(id))) {
		memcpy(&id, ids->data, sizeof(id));
		engine_send_done(id, code, error);
	}
	buf_free(ids);
}

/*
 * Call this only while the registry is open: only then is the instance known.
 */
static json_t *
add_instance(json_t *value)
{
	if (value != NULL && json_object_get(value, "instance") == NULL)
		json_object_update_new(value,
		    json_pack("{ss sI}", "instance", self.instance, "lease",
			(json_int_t)self.lease));
	return (value);
}

/*
 * Queues a write if etcd lacks what the engine wants.  Otherwise this answers
 * the engine, and frees an entry that is no longer wanted.
 */
static void
review(struct entry *e)
{
	if (e->is_busy || e->is_queued)
		return;
	if (e->is_lost)
		answer_all(
		    &e->waiting, ERROR_WRONG_STATE, "another node has it");
	else if (!is_open)
		answer_all(&e->waiting, ERROR_UNAVAILABLE,
		    lease_error() ? lease_error() : "etcd is being read");
	else if (e->is_unsure || !is_same(add_instance(e->wanted), e->held)) {
		TAILQ_INSERT_TAIL(&queue, e, queue);
		e->is_queued = 1;
	} else {
		answer_all(&e->waiting, 0, NULL);
		if (e->wanted != NULL)
			return;
		LIST_REMOVE(e, all);
		json_decref(e->from);
		free(e);
	}
}

/*
 * Tells the engine that another node has taken the entry.  It is told even if
 * it has nothing left of it, so that it spares those snapshots in the store.
 */
static void
report_taken(struct entry *e, const char *node, const json_t *receipt)
{
	engine_send_json(CLUSTER_LOST, 0,
	    json_pack("{ss ss sO* sb}", "id", e->id, "node", node, "snapshots",
		json_object_get(receipt, "snapshots"), "revived",
		record_flag(receipt, "revived")));
	e->is_lost = e->wanted != NULL;
	replace(&e->from, NULL);
	answer_all(&e->in_flight, ERROR_WRONG_STATE, "another node has it");
}

static void
note_held(struct entry *e, const struct etcd_kv *kv)
{
	replace(&e->held, kv->object);
	e->revision = kv->revision;
	if (*record_text(e->held, "taken_by") != '\0' && e->from == NULL)
		report_taken(e, record_text(e->held, "taken_by"), e->held);
}

static json_t *
make_receipt(const json_t *value, const json_t *from)
{
	const json_t *kept = json_object_get(sandbox_of(value), "kept");
	json_t *ids = json_object(), *snapshot;
	size_t i;

	json_array_foreach(json_object_get(value, "snapshots"), i, snapshot)
		json_object_set(ids, record_text(snapshot, "id"), json_true());
	return (json_pack("{ss so sb}", "taken_by", self.node, "snapshots", ids,
	    "revived",
	    !record_flag(from, "offered") &&
		*record_text(kept, "saved") != '\0'));
}

static json_t *
changes(const struct entry *e)
{
	const json_t *next = e->writing, *old = e->held;
	const char *client = record_text(next != NULL ? next : old, "client");
	const char *name = name_of(old);
	json_t *list = json_array();

	if (e->from != NULL)
		json_array_append_new(list,
		    etcd_put_json(make_receipt(next, e->from), "held/%s/%s",
			record_text(e->from, "node"), e->id));
	if (*name != '\0' && strcmp(name, name_of(next)) != 0)
		json_array_append_new(list,
		    etcd_nest(etcd_if(
			json_pack("[o]",
			    etcd_equals(e->id, "names/%s/%s", client, name)),
			json_pack(
			    "[o]", etcd_delete("names/%s/%s", client, name)),
			NULL)));
	if (e->tests_name)
		json_array_append_new(list,
		    etcd_put(e->id, "names/%s/%s", client, name_of(next)));
	if (sandbox_of(next) != NULL && sandbox_of(old) == NULL)
		json_array_append_new(
		    list, etcd_put("", "owned/%s/%s", client, e->id));
	if (sandbox_of(next) == NULL && sandbox_of(old) != NULL)
		json_array_append_new(
		    list, etcd_delete("owned/%s/%s", client, e->id));
	if (next != NULL && !json_object_get(old, "client"))
		json_array_append_new(
		    list, etcd_put(self.node, "sandboxes/%s", e->id));
	if (next == NULL && json_object_get(old, "client"))
		json_array_append_new(list, etcd_delete("sandboxes/%s", e->id));
	json_array_append_new(list,
	    next != NULL ? etcd_put_json(json_incref(e->writing), "held/%s/%s",
			       self.node, e->id) :
			   etcd_delete("held/%s/%s", self.node, e->id));
	return (list);
}

static json_t *
conditions(const struct entry *e)
{
	const char *node = record_text(e->from, "node");
	json_t *list = json_pack(
	    "[o]", etcd_is_at(e->revision, "held/%s/%s", self.node, e->id));

	if (e->from == NULL && e->held == NULL && !e->is_ours)
		json_array_append_new(list,
		    e->is_taken_over ?
			etcd_equals(self.node, "sandboxes/%s", e->id) :
			etcd_is_at(0, "sandboxes/%s", e->id));
	if (e->from == NULL)
		return (list);
	json_array_append_new(list,
	    etcd_is_at(
		record_number(e->from, "revision"), "held/%s/%s", node, e->id));
	if (record_flag(e->from, "offered"))
		return (list);
	json_array_append_new(list,
	    etcd_is_at(record_number(e->from, "alive"), "alive/%s", node));

	/*
	 * The old node's report must be unchanged too: if it has been back
	 * since the read, it may have egress again.
	 */
	if (record_number(e->from, "alive") == 0)
		json_array_append_new(list,
		    etcd_is_at(
			record_number(e->from, "report"), "nodes/%s", node));
	return (list);
}

/*
 * Notes a write that etcd has applied.  count is of the client's sandboxes
 * after it, so of two nodes that race for the last one, the later is refused.
 */
static void
succeed(struct entry *e, int64_t revision, int64_t count)
{
	char why[256];

	replace(&e->held, e->writing);
	e->revision = e->held != NULL ? revision : 0;
	replace(&e->from, NULL);
	snprintf(why, sizeof(why),
	    "client %s would pass its limit of %lld sandboxes; destroy one",
	    record_text(e->held, "client"), (long long)e->limit);
	if (e->limit != -1 && count > e->limit)
		answer_all(&e->in_flight, ERROR_LIMIT, why);
	else
		answer_all(&e->in_flight, 0, NULL);
	if (count > 0)
		e->limit = -1;
	if (e->tests_name && e->wanted == e->held)
		e->is_claim = 0;
}

static void
requeue_in_flight(struct entry *e)
{
	buf_add(&e->waiting, e->in_flight.data, e->in_flight.len);
	buf_free(&e->in_flight);
}

/*
 * Another sandbox has the name.  A claim is refused.  A sandbox without one had
 * the name before its node joined, and is written without it.
 */
static void
on_name_taken(struct entry *e, const json_t *reply)
{
	struct etcd_kv holder;
	char why[256];

	etcd_reply_kv(reply, 0, 0, &holder);
	json_decref(holder.object);
	snprintf(why, sizeof(why),
	    "the name %s is taken by sandbox %s; destroy or rename that one",
	    name_of(e->writing), holder.text);
	requeue_in_flight(e);
	if (strcmp(name_of(e->wanted), name_of(e->writing)) != 0)
		return;
	if (e->is_claim) {
		replace(&e->wanted, e->held);
		answer_all(&e->waiting, ERROR_CONFLICT, why);
	} else
		log_warnx("sandbox %s: its name is taken by sandbox %s; "
			  "destroy or rename that one",
		    e->id, holder.text);
	e->lacks_name = !e->is_claim;
}

/*
 * The write's tests failed, so etcd does not have what this node thought.  It
 * may have this very write, from an earlier try.
 */
static void
catch_up(struct entry *e, const json_t *reply)
{
	struct etcd_kv held, owner;

	etcd_reply_kv(reply, 0, 0, &held);
	etcd_reply_kv(reply, 1, 0, &owner);
	if (is_same(held.object, e->writing))
		succeed(e, held.revision, etcd_reply_count(reply, 2));
	else if (held.revision != e->revision) {
		if (json_object_get(held.object, "client") != NULL)
			replace(&e->from, NULL);
		note_held(e, &held);
	} else if (e->from == NULL && strcmp(owner.text, self.node) == 0)
		e->is_ours = 1;
	else if (e->from != NULL || owner.revision != 0 || e->is_taken_over)
		report_taken(e, owner.text, NULL);
	requeue_in_flight(e);
	json_decref(held.object);
	json_decref(owner.object);
}

static void
on_written(void *arg, json_t *reply, const char *error)
{
	struct entry *e = arg;

	writes--;
	e->is_busy = 0;
	e->is_unsure = error != NULL;
	if (error != NULL) {
		/* The engine repeats a write that fails. */
		strlcpy(failure, error, sizeof(failure));
		answer_all(&e->in_flight, ERROR_UNAVAILABLE, error);
		answer_all(&e->waiting, ERROR_UNAVAILABLE, error);
	} else if (!etcd_reply_succeeded(reply))
		catch_up(e, reply);
	else if (etcd_reply_succeeded(etcd_reply_nested(reply, 0)) &&
	    e->tests_name)
		on_name_taken(e, etcd_reply_nested(reply, 0));
	else
		succeed(
		    e, etcd_reply_revision(reply), etcd_reply_count(reply, 1));
	replace(&e->writing, NULL);
	if (error == NULL)
		review(e);
	start_writes();
}

static void
write_entry(struct entry *e)
{
	const char *client = record_text(e->wanted, "client");
	const char *name = name_of(e->wanted);
	json_t *then, *otherwise, *count;

	replace(&e->writing, add_instance(e->wanted));
	e->in_flight = e->waiting;
	e->waiting = (struct buf){ 0 };
	e->is_busy = 1;
	writes++;
	e->tests_name = *name != '\0' && !e->lacks_name;
	if (e->tests_name)
		then = json_pack("[o]",
		    etcd_nest(etcd_if(
			json_pack("[o]",
			    etcd_differs(e->id, "names/%s/%s", client, name)),
			json_pack("[o]", etcd_get("names/%s/%s", client, name)),
			changes(e))));
	else
		then = json_pack(
		    "[o]", etcd_nest(etcd_if(NULL, changes(e), NULL)));
	otherwise = json_pack("[oo]", etcd_get("held/%s/%s", self.node, e->id),
	    etcd_get("sandboxes/%s", e->id));
	if (e->limit != -1) {
		json_array_append(
		    then, count = etcd_count("owned/%s/", client));
		json_array_append_new(otherwise, count);
	}
	etcd_run(etcd_if(conditions(e), then, otherwise), on_written, e);
}

static void
start_writes(void)
{
	void (*done)(const char *) = on_reconciled;
	struct entry *e;

	while (writes < WRITES_MAX && (e = TAILQ_FIRST(&queue)) != NULL) {
		TAILQ_REMOVE(&queue, e, queue);
		e->is_queued = 0;
		if (is_open && !e->is_lost)
			write_entry(e);
		else
			review(e);
	}
	if (writes == 0 && is_open && done != NULL) {
		on_reconciled = NULL;
		done(failure[0] != '\0' ? failure : NULL);
	}
}

int
registry_set(uint32_t id, json_t *message)
{
	json_t *value = json_object_get(message, "holding");
	json_t *from = json_object_get(message, "from");
	struct entry *e;

	if (!text_is_name(record_text(message, "id")))
		return (-1);
	e = find_or_add(record_text(message, "id"));
	if (strcmp(name_of(value), name_of(e->wanted)) != 0)
		e->lacks_name = e->is_claim = 0;
	e->is_claim |= record_flag(message, "claim");
	e->is_taken_over = record_flag(message, "adopted");
	replace(&e->wanted, value);
	if (e->wanted == NULL)
		e->is_lost = 0;
	if (json_is_integer(json_object_get(message, "limit")))
		e->limit = record_number(message, "limit");

	/*
	 * An entry from an earlier state folder of this node is already under
	 * this node's key, so there is nothing to take over.
	 */
	if (from != NULL && !record_is(from, "node", self.node))
		replace(&e->from, from);
	else if (e->wanted == NULL)
		replace(&e->from, NULL);
	buf_add(&e->waiting, &id, sizeof(id));
	review(e);
	start_writes();
	return (0);
}

static void
on_listed(void *arg UNUSED, json_t *reply, const char *error)
{
	void (*done)(const char *) = on_reconciled;
	struct entry *e, *next;
	struct etcd_kv kv = { 0 };

	if (error != NULL || writes > 0) {
		on_reconciled = NULL;
		done(error != NULL ? error : "etcd is still being written to");
		return;
	}
	LIST_FOREACH(e, &entries, all)
		note_held(e, &kv);
	for (size_t i = 0; etcd_reply_kv(reply, 0, i, &kv); i++) {
		if (record_is(kv.object, "instance", self.instance) ||
		    json_object_get(kv.object, "taken_by") != NULL ||
		    find(kv.name) != NULL)
			note_held(find_or_add(kv.name), &kv);
		else
			has_orphans = 1;
		json_decref(kv.object);
	}
	is_open = 1;
	failure[0] = '\0';
	LIST_FOREACH_SAFE(e, &entries, all, next)
		review(e);
	start_writes();
}

void
registry_reconcile(void (*done)(const char *error))
{
	is_open = 0;
	on_reconciled = done;
	etcd_do(
	    json_pack("[o]", etcd_get("held/%s/", self.node)), on_listed, NULL);
}

int
registry_has_orphans(void)
{
	return (has_orphans);
}

void
registry_suspend(void)
{
	is_open = 0;
}
