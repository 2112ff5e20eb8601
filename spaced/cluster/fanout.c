/*
 * Asking every node, and merging the answers.  A node that answers has applied
 * its own config to the client.  For any other node, its registry entries in
 * etcd stand in.
 */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "etcd.h"
#include "etcd_reply.h"
#include "fanout.h"
#include "lease.h"
#include "registry_read.h"

struct fanout {
	struct routed_request *request;
	uint32_t type;
	struct buf body;
	json_t *items, *lost;
	char *error;
	size_t awaited;
	fanout_fn *fn;
};

/* One node's part of a fanout. */
struct fanout_part {
	struct fanout *fanout;
	struct node *node;
	struct node_conn *conn;
	char *why; /* why etcd is asked in the node's place */
	int has_answered;
};

static void
count_down(struct fanout *f)
{
	if (--f->awaited > 0)
		return;
	f->fn(f->request, f->items, f->lost, f->error);
	json_decref(f->items);
	json_decref(f->lost);
	buf_free(&f->body);
	free(f->error);
	free(f);
}

static void
part_free(struct fanout_part *part)
{
	count_down(part->fanout);
	free(part->why);
	free(part);
}

static int
has_labels(const json_t *sandbox, const struct attrs *args)
{
	const json_t *labels = json_object_get(sandbox, "labels");
	const char *value;
	size_t len;

	ATTR_FOREACH(a, args, A_LABEL) {
		len = strcspn(a.value, "=");
		value = json_string_value(
		    json_object_getn(labels, a.value, len));
		if (value == NULL ||
		    strcmp(value, (const char *)a.value + len + 1) != 0)
			return (0);
	}
	return (1);
}

static void
add_entry(struct fanout_part *part, const char *id, json_t *entry)
{
	struct fanout *f = part->fanout;
	const struct attrs args = { f->body.data, f->body.len };
	json_t *found = NULL;

	if (*record_text(entry, "client") == '\0' ||
	    !routed_may_see(f->request, record_text(entry, "client")))
		return;
	json_object_set(f->lost, id, entry);
	if (f->type == CTL_SNAPSHOTS || attrs_count(&args, A_SNAPSHOT) > 0)
		json_array_extend(f->items,
		    found = registry_lost_snapshots(entry, part->node->name));
	else if ((found = registry_lost_sandbox(
		      entry, part->node->name, part->why)) != NULL &&
	    has_labels(found, &args))
		json_array_append(f->items, found);
	json_decref(found);
}

static void
on_entries(void *arg, json_t *reply, const char *error)
{
	struct fanout_part *part = arg;
	struct etcd_kv kv;

	if (error != NULL && part->fanout->error == NULL && !part->has_answered)
		part->fanout->error = xasprintf("%s; and %s", part->why, error);
	for (size_t i = 0; etcd_reply_kv(reply, 0, i, &kv); i++) {
		if (!part->has_answered ||
		    !record_is(kv.object, "instance", part->node->instance))
			add_entry(part, kv.name, kv.object);
		json_decref(kv.object);
	}
	part_free(part);
}

/* etcd knows nothing of the requests that wait for approval. */
static void
ask_etcd(struct fanout_part *part)
{
	if (part->fanout->type == CTL_APPROVALS ||
	    part->fanout->type == CTL_APPROVE)
		part_free(part);
	else if (lease_error() != NULL)
		on_entries(part, NULL, lease_error());
	else
		etcd_do(
		    json_pack("[o]", etcd_get("held/%s/", part->node->name)),
		    on_entries, part);
}

static void
on_answer(void *arg, struct msg *msg)
{
	struct fanout_part *part = arg;
	json_t *items = NULL;

	node_conn_close(part->conn);
	if (msg->type == CTL_OK)
		items = json_loadb(msg->data, msg->len, 0, NULL);
	part->has_answered = json_array_extend(part->fanout->items, items) == 0;
	if (part->has_answered && !record_flag(part->node->report, "orphans"))
		part_free(part);
	else if (part->has_answered) {
		part->why = xasprintf(
		    "node %s has a new state_dir", part->node->name);
		ask_etcd(part);
	} else {
		part->why = node_conn_error_text(msg);
		ask_etcd(part);
	}
	json_decref(items);
}

/* If etcd could not be read, this asks the nodes that were last known. */
static void
ask_all(void *arg, const char *error UNUSED)
{
	struct fanout *f = arg;
	struct node *node;
	struct fanout_part *part;

	node_self();
	TAILQ_FOREACH(node, &nodes, entry) {
		if (node->report == NULL)
			continue;
		part = xcalloc(1, sizeof(*part));
		*part = (struct fanout_part){ f, node };
		/* NOLINTNEXTLINE(*.Malloc): awaited starts at 1. */
		f->awaited++;
		if (node_is_up(node)) {
			part->conn = node_conn_open(
			    node, &f->request->caller, NULL, NULL);
			node_conn_ask(
			    part->conn, f->type, &f->body, on_answer, part);
		} else {
			part->why = xasprintf("node %s is down", node->name);
			ask_etcd(part);
		}
	}
	count_down(f); /* NOLINT(*.Malloc) */
}

void
fanout(struct routed_request *r, uint32_t type, const struct buf *body,
    fanout_fn *fn)
{
	struct fanout *f = xcalloc(1, sizeof(*f));

	*f = (struct fanout){ r, type, .items = json_array(), json_object(),
		.awaited = 1, fn };
	buf_add(&f->body, body->data, body->len);
	if (lease_error() == NULL)
		nodes_read(ask_all, f);
	else
		ask_all(f, lease_error());
}
