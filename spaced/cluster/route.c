/* Where each kind of request goes. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "etcd.h"
#include "gather.h"
#include "lease.h"
#include "locate.h"
#include "place.h"
#include "route.h"

#define DECLINES_MAX 16

/* Where the client or the engine wants it to go, or NULL. */
static const char *
destination(const struct errand *e)
{
	return (e->caller.node[0] != '\0' ? e->caller.node :
					    attrs_string(&e->args, A_NODE));
}

static void
ask_placed(struct errand *e, struct node *node, errand_fn *next)
{
	errand_ask(e, node, e->placing.type, &e->placing.body, next);
}

static void
on_nodes_read(void *arg, const char *error)
{
	struct errand *e = arg;
	struct node *node;

	if (node_is_up(node = node_find(destination(e))))
		ask_placed(e, node, e->placing.next);
	else if (error != NULL)
		errand_fail(e, ERROR_UNAVAILABLE, "%s", error);
	else if (node != NULL)
		errand_fail(
		    e, ERROR_UNAVAILABLE, "node %s is down", node->name);
	else
		errand_fail(e, ERROR_NOT_FOUND,
		    "no node is named %s; see spacectl nodes", destination(e));
}

static void try_next(struct errand *);

static void
on_placed(struct errand *e, struct msg *answer)
{
	if ((answer->type != CLUSTER_DECLINED && answer->type != LEG_UNSENT) ||
	    json_object_size(e->passed) >= DECLINES_MAX) {
		e->placing.next(e, answer);
		return;
	}
	if (answer->type == CLUSTER_DECLINED || e->trouble == NULL)
		errand_note(e, answer);
	json_object_set(e->passed, e->tried->name, json_true());
	try_next(e);
}

/* Reports may be out of date, and a node says best why it has no room. */
static struct node *
any_other(const struct errand *e)
{
	struct node *node;

	if (json_object_get(e->passed, node_self()->name) == NULL &&
	    !record_flag(node_self()->report, "draining"))
		return (node_self());
	TAILQ_FOREACH(node, &nodes, entry)
		if (node_is_up(node) &&
		    json_object_get(e->passed, node->name) == NULL)
			break;
	return (node);
}

static void
try_next(struct errand *e)
{
	const struct attrs args = { e->placing.body.data, e->placing.body.len };
	struct wish wish = { NULL, attrs_number(&args, A_SIZE, 0), e->passed };
	const char *why = "no other node is up; see spacectl nodes";
	struct node *node;

	if (e->placing.type == CTL_CREATE &&
	    attrs_count(&args, A_SNAPSHOT) == 0 &&
	    (wish.template = attrs_string(&args, A_TEMPLATE)) == NULL)
		wish.template = "default";
	if ((node = place(&wish)) != NULL || (node = any_other(e)) != NULL) {
		ask_placed(e, node, on_placed);
		return;
	}
	if (e->trouble != NULL)
		why = e->trouble;
	e->placing.next(
	    e, &(struct msg){ CLUSTER_DECLINED, 0, why, strlen(why), -1 });
}

void
route_place(
    struct errand *e, uint32_t type, const struct buf *body, errand_fn *next)
{
	struct node *node;

	e->placing.type = type;
	buf_free(&e->placing.body);
	buf_add(&e->placing.body, body->data, body->len);
	e->placing.next = next;
	if (destination(e) == NULL) {
		json_decref(e->passed);
		e->passed = json_object();
		if (e->caller.is_relayed)
			json_object_set(
			    e->passed, node_self()->name, json_true());
		try_next(e);
	} else if (node_is_up(node = node_find(destination(e))))
		ask_placed(e, node, next);
	else
		nodes_read(on_nodes_read, e);
}

static int
by_age(const void *a, const void *b)
{
	const json_t *x = *(json_t *const *)a, *y = *(json_t *const *)b;
	int order = strcmp(
	    record_text(x, "created"), record_text(y, "created"));

	return (order != 0 ?
		order :
		strcmp(record_text(x, "id"), record_text(y, "id")));
}

/* One that is on the move may be seen twice. */
static void
on_listed(
    struct errand *e, json_t *items, json_t *lost UNUSED, const char *error)
{
	size_t n = json_array_size(items);
	json_t **sorted, *list;

	if (error != NULL) {
		errand_fail(e, ERROR_UNAVAILABLE, "%s%s", error,
		    e->type == CTL_LIST ? "; list --node asks a single node" :
					  "");
		return;
	}
	sorted = xcalloc(n + 1, sizeof(json_t *));
	for (size_t i = 0; i < n; i++)
		sorted[i] = json_array_get(items, i);
	qsort(sorted, n, sizeof(json_t *), by_age);
	list = json_array();
	for (size_t i = 0; i < n; i++)
		if (i == 0 || by_age(&sorted[i - 1], &sorted[i]) != 0)
			json_array_append(list, sorted[i]);
	free(sorted);
	errand_reply(e, list);
}

static void
on_nodes_listed(void *arg, const char *error UNUSED)
{
	node_self();
	errand_reply(arg, nodes_json(lease_lapse()));
}

void
route(struct errand *e)
{
	int is_clients = !e->caller.is_relayed; /* and not the engine's own */
	struct node *trial = errand_trial(e);

	if (e->type == CTL_NODES && lease_trouble() != NULL)
		on_nodes_listed(e, lease_trouble());
	else if (e->type == CTL_NODES)
		nodes_read(on_nodes_listed, e);
	else if (e->type == CTL_REWIND_END)
		errand_send(e, trial != NULL ? trial : node_self());
	else if (is_clients && attrs_count(&e->args, A_SANDBOX) > 0)
		locate_sandbox(e);
	else if (is_clients && attrs_count(&e->args, A_SNAPSHOT) > 0)
		locate_snapshot(e);
	else if (e->type == CTL_CREATE || e->type == CLUSTER_TAKE_OVER ||
	    destination(e) != NULL)
		route_place(e, e->type, &e->body, errand_pass);
	else
		gather(e, e->type, &e->body, on_listed);
}
