/*
 * A volume's files.  While a sandbox writes the volume, only that has them as
 * they are, so its own agent serves the request if it can.  Otherwise an
 * inspector does.
 */

#include <string.h>

#include "proto/agent.h"
#include "core/hostdisk.h"
#include "core/mask.h"
#include "sandbox/history.h"
#include "sandbox/inspector.h"
#include "sandbox/quota.h"
#include "sandbox/stream.h"
#include "sandbox/volume.h"
#include "ops/ops.h"

/* Another client's volume gets the same answer as none at all. */
static const struct error *
lookup(const struct request *r, const struct volume **found)
{
	const char *id = attrs_string(&r->args, A_TARGET);

	if ((*found = volume_find(id)) != NULL &&
	    request_may_see(r, (*found)->client))
		return (NULL);
	return (volume_is_unknown(text_is_name(id) ? id : "that is no id"));
}

static int
is_method(const struct request *r, const char *method)
{
	return (strcmp(attrs_string(&r->args, A_METHOD), method) == 0);
}

static int
is_change(const struct request *r)
{
	return (!is_method(r, "stat") && !is_method(r, "list") &&
	    !is_method(r, "read"));
}

static void
inspect(struct request *r, const struct volume *v, struct snapshot *contents)
{
	struct look_order order = { 0, AGENT_VOLUME_FILES, is_change(r),
		"volume-file" };
	struct snapshot *plan = NULL;
	const struct error *error;

	if ((error = inspector_plan(v->client, &plan)) != NULL ||
	    (error = inspector_add_disk(plan,
		 json_pack("{ss ss sI ss}", "volume", v->id, "name", v->name,
		     "size", (json_int_t)v->size, "path", "/"),
		 contents)) != NULL)
		request_fail(r, error);
	else {
		order.details = json_pack("{ss so so}", "volume", v->id,
		    "method", mask_string(attrs_string(&r->args, A_METHOD)),
		    "path", mask_string(attrs_string(&r->args, A_PATH)));
		inspector_look(r, plan, &order);
	}
	snapshot_release(plan);
}

/* s is the writer's present state, or NULL if the volume itself has that. */
static void
on_writer_seen(void *arg, struct snapshot *s, const struct error *error)
{
	struct request *r = op_take_request(arg);
	struct sandbox *sb = ((struct op *)arg)->sandbox;
	const struct volume *v;

	if (sb->state == SANDBOX_PAUSED)
		snapshot_replace(&sb->still, s);
	if (error != NULL || (error = lookup(r, &v)) != NULL)
		request_fail(r, error);
	else
		inspect(
		    r, v, s != NULL ? volume_contents_in(v, s) : v->contents);
	op_done(arg, NULL);
}

static void
see_writer(struct op *op)
{
	struct sandbox *sb = op->sandbox;

	if (sb->still != NULL)
		on_writer_seen(op, sb->still, NULL);
	else if (sb->cell != NULL)
		history_take_disks(sb, SNAPSHOT_TEMPORARY, on_writer_seen, op);
	else
		on_writer_seen(op, sb->saved, NULL);
}

void
volume_files_review(struct sandbox *sb)
{
	if (sb->state != SANDBOX_PAUSED)
		snapshot_replace(&sb->still, NULL);
}

static void
serve_by_writer(struct request *r, const struct volume *v, struct sandbox *sb)
{
	r->sandbox = sb;
	if (op_target(OP_STREAM, sb) != TO_REFUSE)
		op_request(r, OP_STREAM, stream_start);
	else if (!is_change(r))
		op_request(r, OP_SYNC, see_writer);
	else
		request_failf(r, ERROR_CONFLICT,
		    "volume %s has one writer at a time, and that is sandbox "
		    "%s (%s); resume or destroy it first",
		    v->name, sandbox_title(sb), sandbox_state_names[sb->state]);
}

/* What frees space is not refused for lack of it. */
static const struct error *
lacks_space(const struct request *r)
{
	if (!is_change(r) || is_method(r, "remove"))
		return (NULL);
	return (quota_lacks_disk() != NULL ? quota_lacks_disk() :
					     hostdisk_lacks(0));
}

void
volume_files_request(struct request *r)
{
	const struct error *error;
	const struct volume *v;
	struct sandbox *writer;

	if ((error = lookup(r, &v)) != NULL ||
	    (error = volumes_lack_grant(r)) != NULL ||
	    (error = lacks_space(r)) != NULL)
		request_fail(r, error);
	else if (volume_await_settled(r, v))
		return;
	else if ((writer = volume_writer(v)) != NULL)
		serve_by_writer(r, v, writer);
	else if (!is_change(r) || !inspector_await(r, v, 1))
		inspect(r, v, v->contents);
}

static void
on_committed(void *r, const struct error *error)
{
	if (error != NULL)
		request_fail(r, error);
	else
		request_reply(r, json_object());
}

/* A writer's guest has flushed, which is all that its volumes need. */
void
volume_commit_request(struct request *r)
{
	const struct sandbox *writer;
	const struct error *error;
	const struct volume *v;

	if ((error = lookup(r, &v)) != NULL)
		request_fail(r, error);
	else if (inspector_commit(r, v, on_committed))
		return;
	else if ((writer = volume_writer(v)) != NULL &&
	    stream_is_held_by(writer, r->conn))
		on_committed(r, NULL);
	else
		request_failf(r, ERROR_VM,
		    "the VM that had volume %s has ended, so the change may be "
		    "lost; try again",
		    v->name);
}
