/*
 * The table of nodes.  Each node writes its own report to etcd, and is
 * believed.  A read fetches only the keys that have changed, and the more nodes
 * there are the less often each reads.  So etcd's load grows with their number,
 * and not with its square.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "etcd.h"
#include "etcd_reply.h"
#include "node_conn.h"
#include "nodes.h"
#include "self.h"

#define INTERVAL_MIN	  1000 /* milliseconds */
#define INTERVAL_PER_NODE 50

enum prefix { REPORTS, ALIVE, PREFIXES };

struct reader {
	STAILQ_ENTRY(reader) entry;
	nodes_fn *fn;
	void *arg;
};

STAILQ_HEAD(readers, reader);

struct nodes nodes = TAILQ_HEAD_INITIALIZER(nodes);

/*
 * in_flight has the callers that the read under way will serve.  Those in
 * waiting came after it began, and so need the next.
 */
static struct readers in_flight = STAILQ_HEAD_INITIALIZER(in_flight);
static struct readers waiting = STAILQ_HEAD_INITIALIZER(waiting);
static int is_reading;
static struct event *again;
static int64_t revision;       /* of the last read; 0 reads all anew */
static int64_t keys[PREFIXES]; /* how many each prefix had then */

/* The search starts at after, since etcd lists nodes in the table's order. */
static struct node *
find_or_add(const char *name, struct node *after)
{
	struct node *next, *node;

	next = after != NULL && strcmp(after->name, name) < 0 ?
	    after :
	    TAILQ_FIRST(&nodes);
	while (next != NULL && strcmp(next->name, name) < 0)
		next = TAILQ_NEXT(next, entry);
	if (next != NULL && strcmp(next->name, name) == 0)
		return (next);
	node = xcalloc(1, sizeof(*node));
	strlcpy(node->name, name, sizeof(node->name));
	if (next != NULL)
		TAILQ_INSERT_BEFORE(next, node, entry);
	else
		TAILQ_INSERT_TAIL(&nodes, node, entry);
	return (node);
}

struct node *
node_self(void)
{
	static struct node *node;

	if (node == NULL) {
		node = find_or_add(self.node, NULL);
		node->report = json_pack("{ss}", "address", self.address);
	}
	return (node);
}

struct node *
node_find(const char *name)
{
	struct node *node;

	TAILQ_FOREACH(node, &nodes, entry)
		if (node->report != NULL && strcmp(node->name, name) == 0)
			break;
	return (node);
}

int
node_is_up(const struct node *node)
{
	return (node == node_self() ||
	    (node != NULL && node->report != NULL &&
		node->instance[0] != '\0'));
}

void
node_set_report(struct node *node, json_t *report)
{
	json_decref(node->report);
	node->report = json_incref(report);
	node->placed.until = 0;
}

/*
 * Returns for how long the node's keys have been seen unchanged.  A node writes
 * its report as it joins, so even a brief return shows.
 */
static int64_t
observe(struct node *node, int64_t alive, int64_t report)
{
	int64_t now = monotonic_ms();

	if (node->seen.since == 0 || node->seen.alive != alive ||
	    (alive == 0 && node->seen.report != report))
		node->seen.since = now;
	node->seen.alive = alive;
	node->seen.report = report;
	return (now - node->seen.since);
}

int64_t
node_unchanged_for(const char *name, int64_t alive, int64_t report)
{
	return (observe(find_or_add(name, NULL), alive, report));
}

int64_t
nodes_interval(void)
{
	int64_t interval = keys[ALIVE] < INT32_MAX ?
	    keys[ALIVE] * INTERVAL_PER_NODE :
	    0;

	return (interval > INTERVAL_MIN ? interval : INTERVAL_MIN);
}

static void
note_key(struct node *node, enum prefix prefix, const struct etcd_kv *kv)
{
	node->is_listed = 1;
	if (prefix == ALIVE) {
		strlcpy(node->instance, kv->text, sizeof(node->instance));
		node->alive = kv->revision;
	} else if (node != node_self() && node->revision != kv->revision) {
		node_set_report(node, kv->object);
		node->revision = kv->revision;
	}
}

static void
note_no_key(struct node *node, enum prefix prefix)
{
	if (prefix == REPORTS) {
		node_set_report(node, NULL);
		node->revision = 0;
	} else if (node->instance[0] != '\0') {
		log_info("node %s is down", node->name);
		node->instance[0] = '\0';
		node->alive = 0;
		node_conns_cut(node, "its lease has run out");
	}
}

/*
 * Applies the changes under one prefix.  Returns whether a key was deleted,
 * since only a read of all keys can tell which.
 */
static int
update(const json_t *reply, enum prefix prefix)
{
	int64_t before = keys[prefix], added = 0;
	struct node *node = NULL;
	struct etcd_kv kv;

	for (size_t i = 0; etcd_reply_kv(reply, prefix, i, &kv); i++) {
		added += kv.created > revision;
		if (kv.name[0] != '\0')
			note_key(
			    node = find_or_add(kv.name, node), prefix, &kv);
		json_decref(kv.object);
	}
	TAILQ_FOREACH(node, &nodes, entry) {
		if (revision == 0 && !node->is_listed && node != node_self())
			note_no_key(node, prefix);
		node->is_listed = 0;
	}
	keys[prefix] = etcd_reply_count(reply, prefix);
	return (keys[prefix] - added != before);
}

static void ask(void);

static void
on_read(void *arg UNUSED, json_t *reply, const char *error)
{
	struct reader *r;
	struct node *node;
	/* A revision that has gone back means a new etcd. */
	int is_incomplete = etcd_reply_revision(reply) < revision;

	for (enum prefix i = 0; error == NULL && i < PREFIXES; i++)
		is_incomplete |= update(reply, i);
	if (error == NULL && revision != 0 && is_incomplete) {
		revision = 0;
		ask();
		return;
	}
	revision = etcd_reply_revision(reply);
	if (error != NULL)
		STAILQ_CONCAT(&in_flight, &waiting);
	else
		TAILQ_FOREACH(node, &nodes, entry)
			observe(node, node->alive, node->revision);
	while ((r = STAILQ_FIRST(&in_flight)) != NULL) {
		STAILQ_REMOVE_HEAD(&in_flight, entry);
		r->fn(r->arg, error);
		free(r);
	}
	is_reading = 0;
	loop_add(again, STAILQ_EMPTY(&waiting) ? nodes_interval() : 0);
}

static void
ask(void)
{
	is_reading = 1;
	STAILQ_CONCAT(&in_flight, &waiting);
	etcd_do(json_pack("[oo]", etcd_since(revision, "nodes/"),
		    etcd_since(revision, "alive/")),
	    on_read, NULL);
}

static void
on_again(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	ask();
}

void
nodes_read(nodes_fn *fn, void *arg)
{
	struct reader *r = xcalloc(1, sizeof(*r));

	*r = (struct reader){ .fn = fn, arg };
	STAILQ_INSERT_TAIL(&waiting, r, entry);
	if (again == NULL)
		again = loop_timer(on_again, NULL);
	if (!is_reading)
		loop_add(again, 0);
}

static json_t *
node_json(const struct node *node, const char *fence_reason)
{
	const json_t *report = node->report;
	const char *state = record_flag(report, "draining") ? "draining" : "up";
	const char *own = record_text(node_self()->report, "gateway"),
		   *why = NULL;
	json_t *templates = json_object_get(report, "templates");

	if (node == node_self() && fence_reason != NULL) {
		state = "fenced";
		why = fence_reason;
	} else if (!node_is_up(node)) {
		state = "down";
		why = "it has not renewed its lease";
	} else if (fence_reason != NULL) {
		state = "unknown";
		why = "this node is fenced";
	} else if (!record_is(report, "gateway", own))
		why = "its ca or dns_pool is not this node's, so guests that "
		      "move may lose their egress";
	return (
	    json_pack("{ss ss ss? ss sO? sO? sO?}", "name", node->name, "state",
		state, "reason", why, "address", record_text(report, "address"),
		"used", json_object_get(report, "used"), "limits",
		json_object_get(report, "limits"), "templates", templates));
}

json_t *
nodes_json(const char *fence_reason)
{
	json_t *list = json_array();
	const struct node *node;
	char text[1024];

	if (fence_reason != NULL)
		text_escape(
		    text, sizeof(text), fence_reason, strlen(fence_reason), 0);
	TAILQ_FOREACH(node, &nodes, entry)
		if (node->report != NULL)
			json_array_append_new(
			    list, node_json(node, fence_reason ? text : NULL));
	return (list);
}
