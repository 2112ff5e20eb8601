/*
 * create --from and branch, across nodes.  The node that has the snapshot
 * stores it, and asks another for a create from its id.  That one fetches it,
 * and decides for itself whether the client may have it.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "proto/ctl.h"
#include "core/network.h"
#include "store/courier.h"
#include "store/fetch.h"
#include "store/upload.h"
#include "cell/capture.h"
#include "sandbox/history.h"
#include "sandbox/ports.h"
#include "cluster/remote.h"
#include "ops/ops.h"

struct remote_batch {
	struct request *request;
	struct snapshot *snapshot; /* held, and so kept in the store */
	struct buf body;	   /* of each create, but for the snapshot */
	char source[ID_SIZE];	   /* of branches */
	size_t count, awaited;
	json_t *made;
	struct error *error; /* the first */
	struct op *branch;   /* until its source is snapshotted */
};

static int
belongs_elsewhere(struct request *r, size_t count, uint64_t memory)
{
	const char *node = attrs_string(&r->args, A_NODE);

	if (attach_is_asked(r))
		return (0);
	if (node != NULL)
		return (strcmp(node, host.node) != 0);
	return (member_lacks_room(count, memory) != NULL);
}

static struct remote_batch *
batch_new(struct request *r, size_t count)
{
	struct remote_batch *s = xcalloc(1, sizeof(*s));

	*s = (struct remote_batch){ r, .count = count, .made = json_array() };
	return (s);
}

static void
finish(struct remote_batch *s)
{
	struct request *r = s->request;
	json_t *ids, *sandbox;
	size_t i;

	if (s->error != NULL && r->type == CTL_BRANCH)
		request_fail(
		    r, error_wrap(s->error, "cannot branch a sandbox"));
	else if (s->error != NULL)
		request_fail(r, s->error);
	else if (r->type != CTL_BRANCH)
		request_reply(r, json_incref(json_array_get(s->made, 0)));
	else {
		ids = json_array();
		json_array_foreach(s->made, i, sandbox)
			json_array_append(ids, json_object_get(sandbox, "id"));
		audit_write("branch", s->source, r->client, r->uid, NULL,
		    json_pack("{so}", "branches", ids));
		request_reply(r, json_incref(s->made));
	}
	snapshot_release(s->snapshot);
	json_decref(s->made);
	buf_free(&s->body);
	free(s->error);
	free(s);
}

static void
on_undone(void *arg, json_t *answer UNUSED, const struct error *error)
{
	struct remote_batch *s = arg;

	if (error != NULL)
		log_warnx(
		    "a branch of %s is left over: %s", s->source, error->text);
	if (--s->awaited == 0)
		finish(s);
}

static void
on_made(void *arg, json_t *sandbox, const struct error *error)
{
	struct remote_batch *s = arg;
	struct buf body = { 0 };
	size_t i;

	if (error == NULL)
		json_array_append(s->made, sandbox);
	else if (s->error == NULL) {
		error_keep(&s->error, error);
		upload_check(s->snapshot); /* a fetch may have failed */
	}
	if (--s->awaited > 0)
		return;

	/* The other node's client is this node, so it cannot tell. */
	if (s->request->conn == NULL)
		error_keep(
		    &s->error, error_new(ERROR_FAILED, "its client has gone"));
	if (s->error == NULL || (s->awaited = json_array_size(s->made)) == 0) {
		finish(s);
		return;
	}
	json_array_foreach(s->made, i, sandbox) {
		attr_add_string(&body, A_SANDBOX, record_text(sandbox, "id"));
		remote_ask(s->request, record_text(sandbox, "node"),
		    CTL_DESTROY, &body, on_undone, s);
	}
}

static void
on_stored(void *arg, const struct error *error)
{
	struct remote_batch *s = arg;
	struct buf body = { 0 };

	if (error != NULL) {
		error_keep(&s->error,
		    error_wrap(error, "cannot store snapshot %s",
			snapshot_title(s->snapshot)));
		finish(s);
		return;
	}
	attr_add_string(&s->body, A_SNAPSHOT, s->snapshot->id);
	s->awaited = s->count;
	for (size_t i = 0; i < s->count; i++) {
		buf_add(&body, s->body.data, s->body.len);
		remote_ask(s->request, attrs_string(&s->request->args, A_NODE),
		    CTL_CREATE, &body, on_made, s);
	}
}

static void
send_on(struct remote_batch *s, struct snapshot *snapshot)
{
	s->snapshot = snapshot_hold(snapshot);
	upload_await(snapshot, on_stored, s);
}

static void
on_fetched(void *arg, struct snapshot *s, const struct error *error)
{
	struct request *r = arg;

	if (error == NULL && (r->conn == NULL || this_node.is_stopping))
		error = error_new(ERROR_UNAVAILABLE, "spaced is stopping");
	else if (error == NULL &&
	    (s->kind == SNAPSHOT_TEMPLATE || s->kind == SNAPSHOT_VOLUME ||
		!request_may_see(r, s->client)))
		error = error_new(ERROR_NOT_FOUND,
		    "no such snapshot: %s; see spacectl snapshots", s->id);
	if (error != NULL || (error = catalog_may_load(r, s)) != NULL)
		request_fail(r, error);
	else
		create_from(r, s);
}

void
create_anywhere(struct request *r)
{
	const char *word = attrs_string(&r->args, A_SNAPSHOT);
	const struct error *error;
	struct remote_batch *batch;
	struct snapshot *s;

	if (remote_is_final(r) && fetch_is_id(word))
		fetch_snapshot(word, on_fetched, r);
	else if ((error = catalog_loadable(r, &s)) != NULL)
		request_fail(r, error);
	else if (!belongs_elsewhere(r, 1, s->machine.memory))
		fetch_snapshot(s->id, on_fetched, r);
	else {
		batch = batch_new(r, 1);
		ATTR_FOREACH(a, &r->args, 0)
			if (a.key != A_SNAPSHOT && a.key != A_NODE)
				attr_add(&batch->body, a.key, a.value, a.len);
		send_on(batch, s);
	}
}

static void
on_source_taken(void *arg, struct snapshot *snapshot, const struct error *error)
{
	struct remote_batch *s = arg;
	struct sandbox *source = s->branch->sandbox;
	json_t *group, *network = branch_network(s->request, source);
	size_t i;

	json_array_foreach(source->groups, i, group)
		attr_add_string(&s->body, A_GROUP, json_string_value(group));
	if (json_array_size(source->groups) == 0)
		attr_add_number(&s->body, A_NO_GROUPS, 1);
	network_add_attrs(&s->body, network);
	json_decref(network);
	op_done(s->branch, NULL);
	if (error == NULL)
		send_on(s, snapshot);
	else {
		error_keep(&s->error, error);
		finish(s);
	}
}

static void
describe_branches(struct remote_batch *s, json_t *labels)
{
	struct request *r = s->request;
	const char *key;
	json_t *value;
	char *label;

	json_object_foreach(labels, key, value) {
		label = xasprintf("%s=%s", key, json_string_value(value));
		attr_add_string(&s->body, A_LABEL, label);
		free(label);
	}
	ATTR_FOREACH(a, &r->args, 0)
		if (a.key == A_TTL || a.key == A_TIED)
			attr_add(&s->body, a.key, a.value, a.len);
	attr_add_number(
	    &s->body, r->sandbox->has_history ? A_HISTORY : A_NO_HISTORY, 1);
	if (ports_are_public(r->sandbox))
		attr_add_number(&s->body, A_PUBLIC, 1);
	if (r->sandbox->expiry_action != EXPIRY_DESTROY)
		attr_add_number(
		    &s->body, A_EXPIRY_ACTION, r->sandbox->expiry_action);
}

int
branch_elsewhere(struct op *op)
{
	struct request *r = op->request;
	size_t count = attrs_number(&r->args, A_COUNT, 1);
	struct sandbox *source = r->sandbox;
	json_t *labels = source->labels;
	const struct error *error;
	struct remote_batch *s;

	if (!store_is_configured() ||
	    !belongs_elsewhere(r, count, source->memory))
		return (0);
	if ((error = labels_edit(&labels, r, 0)) != NULL) {
		op_refuse(op, error);
		return (1);
	}

	/* Branches belong to the source's client, even if root asks. */
	r->is_admin &= strcmp(source->client, ROOT_CLIENT) == 0;
	strlcpy(r->client, source->client, sizeof(r->client));
	s = batch_new(op_take_request(op), count);
	s->branch = op;
	strlcpy(s->source, source->id, sizeof(s->source));
	describe_branches(s, labels);
	json_decref(labels);
	if (source->cell == NULL)
		on_source_taken(s, source->saved, NULL);
	else
		history_capture(source, SNAPSHOT_TEMPORARY, CAPTURE_FLUSH,
		    on_source_taken, s);
	return (1);
}
