/*
 * Finding the node that has what a request names.  etcd is asked about whole
 * ids and about the client's own names.  For any other word, and while etcd is
 * down, every node is asked.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "etcd.h"
#include "etcd_reply.h"
#include "fanout.h"
#include "lease.h"
#include "locate.h"
#include "registry_read.h"
#include "route.h"

#define ROUNDS_MAX 4 /* times to follow a sandbox that moves */

static void read_entry(void *, const char *);

static void
on_taken_over(struct routed_request *r, struct msg *answer)
{
	if (answer->type == CTL_OK)
		routed_send(r, r->tried);
	else
		routed_pass(r, answer);
}

/* Has some node take over a lost entry, and then sends the request there. */
static void
take_over(struct routed_request *r, const json_t *found)
{
	const json_t *sandbox = json_object_get(
	    json_object_get(found, "holding"), "sandbox");
	int runs = r->type == CTL_RESUME || r->type == CTL_ROLLBACK;
	struct buf body = { 0 };

	attr_add_string(&body, A_SANDBOX, record_text(found, "id"));
	if (runs)
		attr_add_number(
		    &body, A_SIZE, record_number(sandbox, "memory"));
	ATTR_FOREACH(a, &r->args, 0)
		if (runs && (a.key == A_SNAPSHOT || a.key == A_COLD))
			attr_add(&body, a.key, a.value, a.len);
	if (runs)
		route_place(r, CLUSTER_TAKE_OVER, &body, on_taken_over);
	else
		routed_ask(
		    r, node_self(), CLUSTER_TAKE_OVER, &body, on_taken_over);
	buf_free(&body);
}

static void
serve_lost(struct routed_request *r, const json_t *found)
{
	const json_t *entry = json_object_get(found, "holding");
	const char *node = record_text(found, "node"),
		   *why = record_text(found, "lost");
	json_t *sandbox = registry_lost_sandbox(entry, node, why);

	if ((sandbox == NULL && r->type != CTL_FORGET) ||
	    r->type == CTL_AUDIT ||
	    !routed_may_see(r, record_text(entry, "client")))
		routed_send(r, node_self());
	else if (r->type == CTL_SHOW)
		routed_reply(r, json_incref(sandbox));
	else if (r->type == CTL_SNAPSHOTS)
		routed_reply(r, registry_lost_snapshots(entry, node));
	else if (r->type == CTL_RESUME || r->type == CTL_ROLLBACK ||
	    r->type == CTL_DESTROY || sandbox == NULL)
		take_over(r, found);
	else
		routed_fail(r, ERROR_WRONG_STATE,
		    "sandbox %s is lost: %s; wait for that node, or have "
		    "spacectl resume start it from its last stored snapshot",
		    record_text(found, "id"), why);
	json_decref(sandbox);
}

static void
on_answer(struct routed_request *r, struct msg *answer)
{
	if (answer->type != NODE_CONN_UNSENT &&
	    node_conn_error_code(answer) != ERROR_NO_SANDBOX) {
		routed_pass(r, answer);
		return;
	}
	routed_keep_error(r, answer);
	if (lease_error() != NULL || ++r->rounds > ROUNDS_MAX)
		routed_pass(r, answer);
	else
		nodes_read(read_entry, r);
}

static void
on_entry_read(void *arg, json_t *found, const char *error)
{
	struct routed_request *r = arg;
	struct node *node = node_find(record_text(found, "node"));

	if (*record_text(found, "lost") != '\0')
		serve_lost(r, found);
	else if (node != NULL && node != r->tried)
		routed_ask(r, node, r->type, &r->body, on_answer);
	else if (r->last_error != NULL)
		routed_fail(r, r->last_error_code, "%s", r->last_error);
	else if (error != NULL)
		routed_fail(r, ERROR_UNAVAILABLE, "%s", error);
	else
		routed_send(r, node_self());
}

static void
read_entry(void *arg, const char *error)
{
	struct routed_request *r = arg;

	if (error != NULL)
		on_entry_read(r, NULL, error);
	else
		registry_read(r->sandbox_id, on_entry_read, r);
}

static void
send_to_owner(struct routed_request *r, const char *id, const char *name)
{
	struct node *node = node_find(name);
	char *copy = xstrdup(id);

	free(r->sandbox_id);
	r->sandbox_id = copy;
	if (node_is_up(node))
		routed_ask(r, node, r->type, &r->body, on_answer);
	else
		nodes_read(read_entry, r);
}

static int
rank(const struct routed_request *r, const json_t *item, const char *word)
{
	return (
	    name_rank(word, record_text(item, "id"), record_text(item, "name"),
		record_is(item, "client", r->caller.client),
		!record_is(item, "state", "ended")));
}

/*
 * Returns the one item that the request's word means.  Otherwise it returns
 * NULL, and has answered the request or sent it on.
 */
static const json_t *
choose(struct routed_request *r, uint32_t key, json_t *items, const char *error)
{
	const char *word = attrs_string(&r->args, key);
	const json_t *item, *found = NULL;
	int best = 0, score, clash = 0;
	size_t i;

	json_array_foreach(items, i, item) {
		if ((score = rank(r, item, word)) == 0 || score < best)
			continue;
		if (score > best) {
			best = score;
			found = item;
			clash = 0;
		} else if (record_is(item, "state", "ended") &&
		    record_is(item, "name", word)) {
			if (strcmp(record_text(item, "created"),
				record_text(found, "created")) > 0)
				found = item;
		} else
			clash |= !record_is(
			    item, "id", record_text(found, "id"));
	}
	if (clash)
		routed_fail(r, ERROR_AMBIGUOUS,
		    "%s is ambiguous: more than one %s matches; give the whole "
		    "id",
		    word, key == A_SANDBOX ? "sandbox" : "snapshot");
	else if (found == NULL && error != NULL)
		routed_fail(r, ERROR_UNAVAILABLE, "cannot look for %s: %s",
		    word, error);
	else if (found == NULL && key == A_SNAPSHOT)
		routed_fail(r, ERROR_NOT_FOUND,
		    "no such snapshot: %s; see spacectl snapshots", word);
	else if (found == NULL)
		routed_send(r, node_self());
	return (clash ? NULL : found);
}

static void
on_sandboxes(struct routed_request *r, json_t *items, json_t *lost UNUSED,
    const char *error)
{
	const json_t *found;

	if ((found = choose(r, A_SANDBOX, items, error)) == NULL)
		return;
	routed_set_arg(r, A_SANDBOX, record_text(found, "id"));
	send_to_owner(r, record_text(found, "id"), record_text(found, "node"));
}

static void
find(struct routed_request *r, uint32_t key, fanout_fn *fn)
{
	struct buf body = { 0 };

	attr_add_string(&body, key, attrs_string(&r->args, key));
	fanout(r, CLUSTER_FIND, &body, fn);
	buf_free(&body);
}

static void
search(struct routed_request *r)
{
	find(r, A_SANDBOX, on_sandboxes);
}

static void
on_owner_read(void *arg, json_t *reply, const char *error UNUSED)
{
	struct routed_request *r = arg;
	struct etcd_kv kv;

	etcd_reply_kv(reply, 0, 0, &kv);
	json_decref(kv.object);
	if (kv.text[0] == '\0')
		search(r);
	else
		send_to_owner(r, kv.name, kv.text);
}

static void
on_name_read(void *arg, json_t *reply, const char *error UNUSED)
{
	struct routed_request *r = arg;
	struct etcd_kv kv;

	etcd_reply_kv(reply, 0, 0, &kv);
	json_decref(kv.object);
	if (kv.text[0] == '\0')
		search(r);
	else
		etcd_do(json_pack("[o]", etcd_get("sandboxes/%s", kv.text)),
		    on_owner_read, r);
}

void
locate_sandbox(struct routed_request *r)
{
	const char *word = attrs_string(&r->args, A_SANDBOX);

	if (lease_error() != NULL)
		search(r);
	else if (isdigit((unsigned char)word[0]))
		etcd_do(json_pack("[o]", etcd_get("sandboxes/%s", word)),
		    on_owner_read, r);
	else
		etcd_do(json_pack("[o]",
			    etcd_get("names/%s/%s", r->caller.client, word)),
		    on_name_read, r);
}

static void
on_snapshots(
    struct routed_request *r, json_t *items, json_t *lost, const char *error)
{
	const json_t *found;
	struct node *node;

	if ((found = choose(r, A_SNAPSHOT, items, error)) == NULL)
		return;
	routed_set_arg(r, A_SNAPSHOT, record_text(found, "id"));
	if (json_object_get(lost, record_text(found, "sandbox")) == NULL &&
	    (node = node_find(record_text(found, "node"))) != NULL)
		routed_send(r, node);
	else if (r->type == CTL_CREATE)
		route_place(r, r->type, &r->body, routed_pass);
	else
		send_to_owner(r, record_text(found, "sandbox"),
		    record_text(found, "node"));
}

void
locate_snapshot(struct routed_request *r)
{
	find(r, A_SNAPSHOT, on_snapshots);
}
