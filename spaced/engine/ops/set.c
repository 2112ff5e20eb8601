/* The request to change a sandbox's name, labels, timers and sizes. */

#include <bsd/string.h>
#include <string.h>

#include "proto/ctl.h"
#include "sandbox/lifecycle.h"
#include "cluster/registry.h"
#include "ops/ops.h"

#define LABELS_MAX 64

const struct error *
labels_edit(json_t **labels, const struct request *r, int empty_removes)
{
	json_t *edited = *labels != NULL ? json_copy(*labels) : json_object();
	const char *value;
	size_t len;

	ATTR_FOREACH(a, &r->args, A_LABEL) {
		len = strcspn(a.value, "=");
		value = len + 1 < a.len ? (const char *)a.value + len + 1 : "";
		if (*value == '\0' && empty_removes)
			json_object_deln(edited, a.value, len);
		else
			json_object_setn_new(
			    edited, a.value, len, json_string(value));
	}
	if (json_object_size(edited) <= LABELS_MAX) {
		*labels = edited;
		return (NULL);
	}
	json_decref(edited);
	return (error_new(
	    ERROR_INVALID, "a sandbox has %d labels at most", LABELS_MAX));
}

const struct error *
name_is_taken(const char *client, const char *name, const struct sandbox *own)
{
	const struct sandbox *holder;

	if (name == NULL || (holder = sandbox_by_name(client, name)) == NULL ||
	    holder == own)
		return (NULL);
	return (error_new(ERROR_CONFLICT,
	    "the name %s is taken by sandbox %s; destroy or rename that one",
	    name, holder->id));
}

static const struct error *
untie(struct sandbox *next, const struct request *r)
{
	if (attrs_count(&r->args, A_TIED) == 0)
		return (NULL);
	if (attrs_number(&r->args, A_TIED, 0) != TIE_NONE ||
	    (next->tie != NULL && !next->tie_is_renewable))
		return (error_new(ERROR_INVALID,
		    "only the tie of a spacectl mcp can be changed, by ending "
		    "it"));
	next->tie = NULL;
	next->tie_is_renewable = 0;
	return (NULL);
}

/* The change stands even if the guest is in no state to hear of its name. */
static void
on_guest_told(void *op, struct reply *ignored UNUSED)
{
	op_promise(op, NULL);
}

static void
change(void *arg, json_t *answer UNUSED, const struct error *error)
{
	struct op *op = arg;
	const struct attrs *args = &op->request->args;
	const char *name = attrs_string(args, A_NAME);
	uint64_t ttl = attrs_number(args, A_TTL, 0);
	struct sandbox *sb = op->sandbox, next = *sb;

	/* If the rename fails, etcd must not go on showing the new name. */
	registry_mark_dirty(sb->id);
	if (error == NULL && sb->state == SANDBOX_ENDED)
		error = sandbox_wrong_state(sb);
	if (error != NULL ||
	    (error = name_is_taken(sb->client, name, sb)) != NULL ||
	    (error = untie(&next, op->request)) != NULL ||
	    (error = resize_edit(&next, op->request)) != NULL ||
	    (error = labels_edit(&next.labels, op->request, 1)) != NULL) {
		op_refuse(op, error);
		return;
	}
	if (name != NULL)
		strlcpy(next.name, name, sizeof(next.name));
	if (attrs_count(args, A_TTL) > 0)
		next.expires = ttl != 0 ? wall_ms() + ttl : 0;
	next.idle = attrs_number(args, A_IDLE, sb->idle);
	op->details = json_pack("{so so sI so}", "name", json_text(next.name),
	    "expires", json_time(next.expires), "idle", (json_int_t)next.idle,
	    "labels", next.labels);
	if (sb->tie != next.tie)
		json_object_set_new(op->details, "kept", json_true());
	if (shape_is_given(op->request))
		json_object_set_new(
		    op->details, "resize", json_sizes(next.resize));
	if ((error = op_commit(op, &next)) == NULL && name != NULL &&
	    sb->state == SANDBOX_RUNNING)
		sandbox_claim_guest(sb, sb->cell, on_guest_told, op);
	else
		op_promise(op, error);
}

void
set_start(struct op *op)
{
	const char *name = attrs_string(&op->request->args, A_NAME);

	if (!this_node.is_clustered || name == NULL ||
	    strcmp(name, op->sandbox->name) == 0)
		change(op, NULL, NULL);
	else if (node_trouble() != NULL)
		op_refuse(op, node_trouble());
	else
		registry_claim(op->sandbox, change, op);
}
