/* Reading other nodes' holdings. */

#include <bsd/string.h>
#include <stdlib.h>

#include "cluster.h"
#include "etcd.h"
#include "lost.h"
#include "record.h"
#include "reply.h"
#include "self.h"
#include "util.h"

#define MOVES_MAX 4 /* while it is being read */

struct reading {
	char id[NAME_SIZE], node[NAME_SIZE];
	int moves;
	lost_fn *fn;
	void *arg;
};

static json_t *
describe(const struct reading *r, const json_t *reply)
{
	struct found held, alive;
	json_t *why = NULL;

	reply_found(reply, 1, 0, &held);
	reply_found(reply, 2, 0, &alive);
	json_decref(alive.object);
	if (*text_of(held.object, "client") == '\0') {
		json_decref(held.object);
		return (NULL);
	}
	if (alive.revision == 0)
		why = json_sprintf("node %s is down", r->node);
	else if (!has_text(held.object, "instance", alive.text))
		why = json_sprintf("node %s has a new state_dir", r->node);
	return (json_pack("{ss ss sI sI sb so* so}", "id", r->id, "node",
	    r->node, "revision", (json_int_t)held.revision, "alive",
	    (json_int_t)alive.revision, "offered",
	    flag_of(held.object, "offered"), "lost", why, "holding",
	    held.object));
}

static void ask(struct reading *);

static void
on_read(void *arg, json_t *reply, const char *error)
{
	struct reading *r = arg;
	json_t *found = NULL;
	struct found owner;

	reply_found(reply, 0, 0, &owner);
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
	}
	etcd_do(operations, on_read, r);
}

void
lost_read(const char *id, lost_fn *fn, void *arg)
{
	struct reading *r = xcalloc(1, sizeof(*r));

	*r = (struct reading){ .fn = fn, arg };
	strlcpy(r->id, id, sizeof(r->id));
	ask(r);
}

static void
on_described(void *arg, json_t *found, const char *error)
{
	uint32_t *asker = arg;

	if (found != NULL)
		self_tell(CLUSTER_DONE, *asker, json_incref(found));
	else
		self_answer(*asker, error != NULL ? error : "it has ended");
	free(asker);
}

void
lost_describe(uint32_t asker, const char *id)
{
	uint32_t *copy = xcalloc(1, sizeof(*copy));

	*copy = asker;
	lost_read(id, on_described, copy);
}

json_t *
lost_sandbox(const json_t *holding, const char *node, const char *why)
{
	json_t *sandbox = json_object_get(holding, "sandbox");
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
	if (*text_of(object, key) == '\0')
		json_object_set(object, key, json_null());
}

json_t *
lost_snapshots(const json_t *holding, const char *node)
{
	json_t *list = json_array(), *kept, *shown;
	char created[TIME_SIZE];
	size_t i;

	json_array_foreach(json_object_get(holding, "snapshots"), i, kept) {
		text_time(created, number_of(kept, "created"));
		shown = json_pack("{ss ss ss ss ss ss ss ss sI sb sn sb ss}",
		    "id", text_of(kept, "id"), "name", text_of(kept, "name"),
		    "kind", text_of(kept, "kind"), "sandbox",
		    text_of(kept, "sandbox"), "parent", text_of(kept, "parent"),
		    "template", text_of(kept, "template"), "client",
		    text_of(kept, "client"), "created", created, "size",
		    (json_int_t)number_of(kept, "size"), "standby", 0, "vmm",
		    "stored", !flag_of(kept, "damaged"), "node", node);
		null_if_empty(shown, "name");
		null_if_empty(shown, "parent");
		json_array_append_new(list, shown);
	}
	return (list);
}
