/* The table of nodes.  Each writes its own report, and is believed. */

#include <bsd/string.h>
#include <stdlib.h>

#include "etcd.h"
#include "leg.h"
#include "nodes.h"
#include "record.h"
#include "reply.h"
#include "self.h"
#include "util.h"

struct nodes nodes = TAILQ_HEAD_INITIALIZER(nodes);
size_t nodes_count;

/* Searches on from after, since etcd lists in the same order. */
static struct node *
obtain(const char *name, struct node *after)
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
	nodes_count++;
	return (node);
}

struct node *
node_self(void)
{
	static struct node *node;

	if (node == NULL) {
		node = obtain(self.node, NULL);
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

json_t *
nodes_query(void)
{
	return (json_pack("[oo]", etcd_get("nodes/"), etcd_get("alive/")));
}

static void
update_reports(const json_t *reply)
{
	struct node *node = NULL;
	struct found f;

	for (size_t i = 0; reply_found(reply, 0, i, &f); i++) {
		if (f.object == NULL)
			continue;
		node = obtain(f.name, node);
		node->is_listed = 1;

		/* An old one stays, for what placement has added to it. */
		if (node != node_self() && node->revision != f.revision) {
			json_decref(node->report);
			node->report = json_incref(f.object);
			node->revision = f.revision;
		}
		json_decref(f.object);
	}
	TAILQ_FOREACH(node, &nodes, entry) {
		if (!node->is_listed && node != node_self()) {
			json_decref(node->report);
			node->report = NULL;
		}
		node->is_listed = 0;
	}
}

void
nodes_update(const json_t *reply)
{
	static int64_t revision;
	struct node *node = NULL;
	struct found f;

	/* Replies may overtake each other; but etcd may also start afresh. */
	if (reply_revision(reply) < revision) {
		revision = 0;
		return;
	}
	revision = reply_revision(reply);
	update_reports(reply);
	for (size_t i = 0; reply_found(reply, 1, i, &f); i++) {
		node = obtain(f.name, node);
		node->is_listed = 1;
		strlcpy(node->instance, f.text, sizeof(node->instance));
		json_decref(f.object);
	}
	TAILQ_FOREACH(node, &nodes, entry) {
		if (!node->is_listed && node->instance[0] != '\0' &&
		    node != node_self()) {
			log_info("node %s is down", node->name);
			node->instance[0] = '\0';
			legs_cut(node, "its lease has run out");
		}
		node->is_listed = 0;
	}
}

static json_t *
node_json(const struct node *node, const char *trouble)
{
	const json_t *report = node->report;
	const char *state = flag_of(report, "draining") ? "draining" : "up";
	const char *own = text_of(node_self()->report, "gateway"), *why = NULL;
	json_t *templates = json_object_get(report, "templates");

	if (node == node_self() && trouble != NULL) {
		state = "fenced";
		why = trouble;
	} else if (!node_is_up(node)) {
		state = "down";
		why = "it has not renewed its lease";
	} else if (trouble != NULL) {
		state = "unknown";
		why = "this node is fenced";
	} else if (!has_text(report, "gateway", own))
		why = "its ca or dns_pool is not this node's, so guests that "
		      "move may lose their egress";
	return (
	    json_pack("{ss ss ss? ss sO? sO? sO?}", "name", node->name, "state",
		state, "reason", why, "address", text_of(report, "address"),
		"used", json_object_get(report, "used"), "limits",
		json_object_get(report, "limits"), "templates", templates));
}

json_t *
nodes_json(const char *trouble)
{
	json_t *list = json_array();
	const struct node *node;
	char text[1024];

	if (trouble != NULL)
		text_escape(text, sizeof(text), trouble, strlen(trouble), 0);
	TAILQ_FOREACH(node, &nodes, entry)
		if (node->report != NULL)
			json_array_append_new(
			    list, node_json(node, trouble ? text : NULL));
	return (list);
}
