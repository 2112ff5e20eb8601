/*
 * Reading other nodes' registry entries.
 *
 * That a node's lease is gone does not show that its egress has ended: etcd
 * before 3.4.31 and 3.5.13 can revoke leases early after a change of leader,
 * and so can an administrator.  But a node prolongs its egress only after
 * reading its own key, and by less than a term.  So a lost entry is safe to
 * take once this node has known that key to be gone for a whole term.
 */

#include <sys/param.h>

#include <bsd/string.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "proto/cluster.h"
#include "engine.h"
#include "etcd.h"
#include "etcd_reply.h"
#include "nodes.h"
#include "registry_read.h"
#include "self.h"

#define MOVES_MAX 4 /* times an entry may move while it is read */

struct reading {
	char id[NAME_SIZE], node[NAME_SIZE];
	int moves;
	registry_read_fn *fn;
	void *arg;
};

/* A CLUSTER_READ that has not been answered yet. */
struct engine_read {
	uint32_t asker;
	char id[NAME_SIZE];
	struct event *again; /* set once it has had to wait */
};

static json_t *
describe(const struct reading *r, const json_t *reply)
{
	struct etcd_kv held, alive, report;
	json_t *why = NULL;

	etcd_reply_kv(reply, 1, 0, &held);
	etcd_reply_kv(reply, 2, 0, &alive);
	etcd_reply_kv(reply, 3, 0, &report);
	json_decref(alive.object);
	json_decref(report.object);
	if (*record_text(held.object, "client") == '\0') {
		json_decref(held.object);
		return (NULL);
	}
	if (alive.revision == 0)
		why = json_sprintf("node %s is down", r->node);
	else if (!record_is(held.object, "instance", alive.text))
		why = json_sprintf("node %s has a new state_dir", r->node);
	return (json_pack("{ss ss sI sI sI sb so* so}", "id", r->id, "node",
	    r->node, "revision", (json_int_t)held.revision, "alive",
	    (json_int_t)alive.revision, "report", (json_int_t)report.revision,
	    "offered", record_flag(held.object, "offered"), "lost", why,
	    "holding", held.object));
}

static void ask(struct reading *);

static void
on_read(void *arg, json_t *reply, const char *error)
{
	struct reading *r = arg;
	json_t *found = NULL;
	struct etcd_kv owner;

	etcd_reply_kv(reply, 0, 0, &owner);
	json_decref(owner.object);
	if (owner.text[0] != '\0' && strcmp(owner.text, r->node) == 0)
		found = describe(r, reply);
	else if (owner.text[0] != '\0' && r->moves++ < MOVES_MAX) {
		strlcpy(r->node, owner.text, sizeof(r->node));
		ask(r);
		return;
	}
	r->fn(r->arg, found, error);
	json_decref(found);
	free(r);
}

static void
ask(struct reading *r)
{
	json_t *operations = json_pack("[o]", etcd_get("sandboxes/%s", r->id));

	if (r->node[0] != '\0') {
		json_array_append_new(
		    operations, etcd_get("held/%s/%s", r->node, r->id));
		json_array_append_new(
		    operations, etcd_get("alive/%s", r->node));
		json_array_append_new(
		    operations, etcd_get("nodes/%s", r->node));
	}
	etcd_do(operations, on_read, r);
}

void
registry_read(const char *id, registry_read_fn *fn, void *arg)
{
	struct reading *r = xcalloc(1, sizeof(*r));

	*r = (struct reading){ .fn = fn, arg };
	strlcpy(r->id, id, sizeof(r->id));
	ask(r);
}

/*
 * Returns for how many milliseconds a lost entry's node may still give its
 * sandbox egress.
 */
static int64_t
term_left(const json_t *found)
{
	int64_t term = record_number(
	    json_object_get(found, "holding"), "lease");

	if (*record_text(found, "lost") == '\0' ||
	    record_flag(found, "offered"))
		return (0);
	return ((term > 0 ? term : self.lease) -
	    node_unchanged_for(record_text(found, "node"),
		record_number(found, "alive"), record_number(found, "report")));
}

static void on_again(int, short, void *);

static void
on_described(void *arg, json_t *found, const char *error)
{
	struct engine_read *q = arg;
	int64_t left = term_left(found);

	if (left > 0) {
		if (q->again == NULL) {
			q->again = loop_timer(on_again, q);
			log_info("sandbox %s: waiting %lld s, until node %s "
				 "has surely cut its egress",
			    q->id, (long long)howmany(left, 1000),
			    record_text(found, "node"));
		}

		/* Read again before that, since the node may come back. */
		loop_add(q->again, MIN(left, nodes_interval()));
		return;
	}
	if (found != NULL)
		engine_send_json(CLUSTER_DONE, q->asker, json_incref(found));
	else if (error != NULL)
		engine_send_done(q->asker, ERROR_UNAVAILABLE, error);
	else
		engine_send_done(q->asker, ERROR_WRONG_STATE, "it has ended");
	loop_free(&q->again);
	free(q);
}

static void
on_again(int fd UNUSED, short what UNUSED, void *arg)
{
	struct engine_read *q = arg;

	registry_read(q->id, on_described, q);
}

void
registry_answer_read(uint32_t asker, const char *id)
{
	struct engine_read *q = xcalloc(1, sizeof(*q));

	q->asker = asker;
	strlcpy(q->id, id, sizeof(q->id));
	registry_read(id, on_described, q);
}

json_t *
registry_lost_sandbox(const json_t *entry, const char *node, const char *why)
{
	json_t *sandbox = json_object_get(entry, "sandbox");
	char reason[1024];

	if (!json_is_object(sandbox))
		return (NULL);
	text_escape(reason, sizeof(reason), why, strlen(why), 0);
	sandbox = json_copy(sandbox);
	json_object_del(sandbox, "kept");
	json_object_del(sandbox, "wakes");
	json_object_update_new(sandbox,
	    json_pack(
		"{ss ss ss}", "state", "lost", "reason", reason, "node", node));
	return (sandbox);
}

static void
null_if_empty(json_t *object, const char *key)
{
	if (*record_text(object, key) == '\0')
		json_object_set(object, key, json_null());
}

json_t *
registry_lost_snapshots(const json_t *entry, const char *node)
{
	json_t *list = json_array(), *kept, *shown;
	char created[TIME_SIZE];
	size_t i;

	json_array_foreach(json_object_get(entry, "snapshots"), i, kept) {
		text_time(created, record_number(kept, "created"));
		shown = json_pack("{ss ss ss ss ss ss ss ss sI sb sn sb ss}",
		    "id", record_text(kept, "id"), "name",
		    record_text(kept, "name"), "kind",
		    record_text(kept, "kind"), "sandbox",
		    record_text(kept, "sandbox"), "parent",
		    record_text(kept, "parent"), "template",
		    record_text(kept, "template"), "client",
		    record_text(kept, "client"), "created", created, "size",
		    (json_int_t)record_number(kept, "size"), "standby", 0,
		    "vmm", "stored", !record_flag(kept, "damaged"), "node",
		    node);
		null_if_empty(shown, "name");
		null_if_empty(shown, "parent");
		json_array_append_new(list, shown);
	}
	return (list);
}
