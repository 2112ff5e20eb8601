/*
 * Finding what a request names.  etcd knows whole ids and clients' own names.
 * For the rest, and while etcd is away, every node is asked.
 */

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "etcd.h"
#include "gather.h"
#include "lease.h"
#include "locate.h"
#include "lost.h"
#include "reply.h"
#include "route.h"

#define ROUNDS_MAX 4 /* of following a sandbox that moves */

static void examine(void *, const char *);

static void
on_adopted(struct errand *e, struct msg *answer)
{
	if (answer->type == CTL_OK)
		errand_send(e, e->tried);
	else
		errand_pass(e, answer);
}

/* Have some node take the holding over; then the request is as any other. */
static void
adopt(struct errand *e, const json_t *found)
{
	const json_t *sandbox = json_object_get(
	    json_object_get(found, "holding"), "sandbox");
	int runs = e->type == CTL_RESUME || e->type == CTL_ROLLBACK;
	struct buf body = { 0 };

	attr_add_string(&body, A_SANDBOX, record_text(found, "id"));
	if (runs)
		attr_add_number(
		    &body, A_SIZE, record_number(sandbox, "memory"));
	ATTR_FOREACH(a, &e->args, 0)
		if (runs && (a.key == A_SNAPSHOT || a.key == A_COLD))
			attr_add(&body, a.key, a.value, a.len);
	if (runs)
		route_place(e, CLUSTER_TAKE_OVER, &body, on_adopted);
	else
		errand_ask(
		    e, node_self(), CLUSTER_TAKE_OVER, &body, on_adopted);
	buf_free(&body);
}

static void
serve_lost(struct errand *e, const json_t *found)
{
	const json_t *holding = json_object_get(found, "holding");
	const char *node = record_text(found, "node"),
		   *why = record_text(found, "lost");
	json_t *sandbox = lost_sandbox(holding, node, why);

	if ((sandbox == NULL && e->type != CTL_FORGET) ||
	    e->type == CTL_AUDIT ||
	    !errand_may_see(e, record_text(holding, "client")))
		errand_send(e, node_self());
	else if (e->type == CTL_SHOW)
		errand_reply(e, json_incref(sandbox));
	else if (e->type == CTL_SNAPSHOTS)
		errand_reply(e, lost_snapshots(holding, node));
	else if (e->type == CTL_RESUME || e->type == CTL_ROLLBACK ||
	    e->type == CTL_DESTROY || sandbox == NULL)
		adopt(e, found);
	else
		errand_fail(e, ERROR_WRONG_STATE,
		    "sandbox %s is lost: %s; wait for that node, or have "
		    "spacectl resume start it from its last stored snapshot",
		    record_text(found, "id"), why);
	json_decref(sandbox);
}

static void
on_answer(struct errand *e, struct msg *answer)
{
	if (answer->type != LEG_UNSENT &&
	    leg_error_code(answer) != ERROR_NO_SANDBOX) {
		errand_pass(e, answer);
		return;
	}
	errand_note(e, answer);
	if (lease_trouble() != NULL || ++e->rounds > ROUNDS_MAX)
		errand_pass(e, answer);
	else
		nodes_read(examine, e);
}

static void
on_examined(void *arg, json_t *found, const char *error)
{
	struct errand *e = arg;
	struct node *node = node_find(record_text(found, "node"));

	if (*record_text(found, "lost") != '\0')
		serve_lost(e, found);
	else if (node != NULL && node != e->tried)
		errand_ask(e, node, e->type, &e->body, on_answer);
	else if (e->trouble != NULL)
		errand_fail(e, e->trouble_code, "%s", e->trouble);
	else if (error != NULL)
		errand_fail(e, ERROR_UNAVAILABLE, "%s", error);
	else
		errand_send(e, node_self());
}

static void
examine(void *arg, const char *error)
{
	struct errand *e = arg;

	if (error != NULL)
		on_examined(e, NULL, error);
	else
		lost_read(e->subject, on_examined, e);
}

static void
go_to(struct errand *e, const char *id, const char *name)
{
	struct node *node = node_find(name);
	char *copy = xstrdup(id);

	free(e->subject);
	e->subject = copy;
	if (node_is_up(node))
		errand_ask(e, node, e->type, &e->body, on_answer);
	else
		nodes_read(examine, e);
}

static int
rank(const struct errand *e, const json_t *item, const char *word)
{
	return (
	    name_rank(word, record_text(item, "id"), record_text(item, "name"),
		record_is(item, "client", e->caller.client),
		!record_is(item, "state", "ended")));
}

/* NULL, with the errand answered, unless exactly one is meant. */
static const json_t *
choose(struct errand *e, uint32_t key, json_t *items, const char *error)
{
	const char *word = attrs_string(&e->args, key);
	const json_t *item, *found = NULL;
	int best = 0, score, clash = 0;
	size_t i;

	json_array_foreach(items, i, item) {
		if ((score = rank(e, item, word)) == 0 || score < best)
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
		errand_fail(e, ERROR_AMBIGUOUS,
		    "%s is ambiguous: more than one %s matches; give the whole "
		    "id",
		    word, key == A_SANDBOX ? "sandbox" : "snapshot");
	else if (found == NULL && error != NULL)
		errand_fail(e, ERROR_UNAVAILABLE, "cannot look for %s: %s",
		    word, error);
	else if (found == NULL && key == A_SNAPSHOT)
		errand_fail(e, ERROR_NOT_FOUND,
		    "no such snapshot: %s; see spacectl snapshots", word);
	else if (found == NULL)
		errand_send(e, node_self());
	return (clash ? NULL : found);
}

static void
on_sandboxes(
    struct errand *e, json_t *items, json_t *lost UNUSED, const char *error)
{
	const json_t *found;

	if ((found = choose(e, A_SANDBOX, items, error)) == NULL)
		return;
	errand_replace(e, A_SANDBOX, record_text(found, "id"));
	go_to(e, record_text(found, "id"), record_text(found, "node"));
}

static void
find(struct errand *e, uint32_t key, gather_fn *fn)
{
	struct buf body = { 0 };

	attr_add_string(&body, key, attrs_string(&e->args, key));
	gather(e, CLUSTER_FIND, &body, fn);
	buf_free(&body);
}

static void
search(struct errand *e)
{
	find(e, A_SANDBOX, on_sandboxes);
}

static void
on_looked_up(void *arg, json_t *reply, const char *error UNUSED)
{
	struct errand *e = arg;
	struct found f;

	reply_found(reply, 0, 0, &f);
	json_decref(f.object);
	if (f.text[0] == '\0')
		search(e);
	else
		go_to(e, f.name, f.text);
}

static void
on_named(void *arg, json_t *reply, const char *error UNUSED)
{
	struct errand *e = arg;
	struct found f;

	reply_found(reply, 0, 0, &f);
	json_decref(f.object);
	if (f.text[0] == '\0')
		search(e);
	else
		etcd_do(json_pack("[o]", etcd_get("sandboxes/%s", f.text)),
		    on_looked_up, e);
}

void
locate_sandbox(struct errand *e)
{
	const char *word = attrs_string(&e->args, A_SANDBOX);

	if (lease_trouble() != NULL)
		search(e);
	else if (isdigit((unsigned char)word[0]))
		etcd_do(json_pack("[o]", etcd_get("sandboxes/%s", word)),
		    on_looked_up, e);
	else
		etcd_do(json_pack("[o]",
			    etcd_get("names/%s/%s", e->caller.client, word)),
		    on_named, e);
}

static void
on_snapshots(struct errand *e, json_t *items, json_t *lost, const char *error)
{
	const json_t *found;
	struct node *node;

	if ((found = choose(e, A_SNAPSHOT, items, error)) == NULL)
		return;
	errand_replace(e, A_SNAPSHOT, record_text(found, "id"));
	if (json_object_get(lost, record_text(found, "sandbox")) == NULL &&
	    (node = node_find(record_text(found, "node"))) != NULL)
		errand_send(e, node);
	else if (e->type == CTL_CREATE)
		route_place(e, e->type, &e->body, errand_pass);
	else
		go_to(e, record_text(found, "sandbox"),
		    record_text(found, "node"));
}

void
locate_snapshot(struct errand *e)
{
	find(e, A_SNAPSHOT, on_snapshots);
}
