/* What all nodes have.  Each that answers has applied its own config. */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "etcd.h"
#include "gather.h"
#include "lease.h"
#include "lost.h"
#include "reply.h"

struct gathering {
	struct errand *errand;
	uint32_t type;
	struct buf body;
	json_t *items, *lost;
	char *error;
	size_t awaited;
	gather_fn *fn;
};

struct share {
	struct gathering *whole;
	struct node *node;
	struct leg *leg;
	char *why; /* etcd is asked about it */
	int has_answered;
};

static void
count_down(struct gathering *g)
{
	if (--g->awaited > 0)
		return;
	g->fn(g->errand, g->items, g->lost, g->error);
	json_decref(g->items);
	json_decref(g->lost);
	buf_free(&g->body);
	free(g->error);
	free(g);
}

static void
share_free(struct share *s)
{
	count_down(s->whole);
	free(s->why);
	free(s);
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
add_holding(struct share *s, const char *id, json_t *holding)
{
	struct gathering *g = s->whole;
	const struct attrs args = { g->body.data, g->body.len };
	json_t *found = NULL;

	if (*record_text(holding, "client") == '\0' ||
	    !errand_may_see(g->errand, record_text(holding, "client")))
		return;
	json_object_set(g->lost, id, holding);
	if (g->type == CTL_SNAPSHOTS || attrs_count(&args, A_SNAPSHOT) > 0)
		json_array_extend(
		    g->items, found = lost_snapshots(holding, s->node->name));
	else if ((found = lost_sandbox(holding, s->node->name, s->why)) !=
		NULL &&
	    has_labels(found, &args))
		json_array_append(g->items, found);
	json_decref(found);
}

static void
on_holdings(void *arg, json_t *reply, const char *error)
{
	struct share *s = arg;
	struct found f;

	if (error != NULL && s->whole->error == NULL && !s->has_answered)
		s->whole->error = xasprintf("%s; and %s", s->why, error);
	for (size_t i = 0; reply_found(reply, 0, i, &f); i++) {
		if (!s->has_answered ||
		    !record_is(f.object, "instance", s->node->instance))
			add_holding(s, f.name, f.object);
		json_decref(f.object);
	}
	share_free(s);
}

static void
fall_back(struct share *s)
{
	if (lease_trouble() != NULL)
		on_holdings(s, NULL, lease_trouble());
	else
		etcd_do(json_pack("[o]", etcd_get("held/%s/", s->node->name)),
		    on_holdings, s);
}

static void
on_answer(void *arg, struct msg *msg)
{
	struct share *s = arg;
	json_t *items = NULL;

	leg_close(s->leg);
	if (msg->type == CTL_OK)
		items = json_loadb(msg->data, msg->len, 0, NULL);
	s->has_answered = json_array_extend(s->whole->items, items) == 0;
	if (s->has_answered && !record_flag(s->node->report, "orphans"))
		share_free(s);
	else if (s->has_answered) {
		s->why = xasprintf(
		    "node %s has a new state_dir", s->node->name);
		fall_back(s);
	} else {
		s->why = leg_error_text(msg);
		fall_back(s);
	}
	json_decref(items);
}

/* After an error, the nodes that were last known will do. */
static void
ask_all(void *arg, const char *error UNUSED)
{
	struct gathering *g = arg;
	struct node *node;
	struct share *s;

	node_self();
	TAILQ_FOREACH(node, &nodes, entry) {
		if (node->report == NULL)
			continue;
		s = xcalloc(1, sizeof(*s));
		*s = (struct share){ g, node };
		/* NOLINTNEXTLINE(*.Malloc): this function counts as one. */
		g->awaited++;
		if (node_is_up(node)) {
			s->leg = leg_open(node, &g->errand->caller, NULL, NULL);
			leg_ask(s->leg, g->type, &g->body, on_answer, s);
		} else {
			s->why = xasprintf("node %s is down", node->name);
			fall_back(s);
		}
	}
	count_down(g); /* NOLINT(*.Malloc) */
}

void
gather(struct errand *e, uint32_t type, const struct buf *body, gather_fn *fn)
{
	struct gathering *g = xcalloc(1, sizeof(*g));

	*g = (struct gathering){ e, type, .items = json_array(), json_object(),
		.awaited = 1, fn };
	buf_add(&g->body, body->data, body->len);
	if (lease_trouble() == NULL)
		nodes_read(ask_all, g);
	else
		ask_all(g, lease_trouble());
}
