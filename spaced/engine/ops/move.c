/*
 * A move: save, wait for the store, offer the holding in etcd, ask a node to
 * take it, and withdraw the offer.  Whatever that node answers, only the
 * withdrawal tells whose the sandbox is.  Until then it has no egress here.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/cluster.h"
#include "proto/ctl.h"
#include "core/audit.h"
#include "core/settings.h"
#include "core/value.h"
#include "store/courier.h"
#include "store/upload.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "cluster/registry.h"
#include "cluster/remote.h"
#include "ops/move.h"
#include "ops/pause.h"
#include "ops/shutdown.h"

#define LOOK_EVERY 50 /* milliseconds, while a drain waits */

/* node is where the sandbox now is, unless there is an error. */
typedef void moved_fn(struct request *request, const char *id, const char *node,
    const char *error);

struct move {
	struct request *request;
	struct sandbox *sandbox;
	char id[ID_SIZE];
	char node[NAME_SIZE]; /* empty for any, until one has it */
	int was_running, had_failed;
	char *error;
	moved_fn *fn;
};

static struct {
	struct request *request;
	json_t *tried, *moved;
	char *error; /* the first */
	size_t failures;
	struct event *look;
	char orphans[ID_SIZE]; /* the ended sandbox whose snapshots are offered
				*/
	char *refusal;	       /* of those */
} drain;

/* Listed for that sandbox, or with NULL for any. */
static int
is_listed_for(const struct snapshot *s, const char *id)
{
	return (s->listed && (id == NULL || strcmp(s->sandbox, id) == 0));
}

static struct snapshot *
first_pending(const char *id)
{
	struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (is_listed_for(s, id) && upload_is_pending(s))
			break;
	return (s);
}

/* While this node has their files, damage can still be mended. */
static void
check_snapshots(const char *id, void (*check)(struct snapshot *))
{
	struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (is_listed_for(s, id))
			check(s);
}

static void
finish(void *arg, const char *error UNUSED)
{
	struct move *m = arg;

	m->sandbox->is_moving = 0;
	m->fn(m->request, m->id, m->node, m->error);
	sandbox_finish(m->sandbox);
	free(m->error);
	free(m);
}

static void
note(struct move *m, const char *error)
{
	if (m->error == NULL && error != NULL)
		m->error = xstrdup(error);
}

static void
on_back(void *arg, const char *error)
{
	struct move *m = arg;

	if (error == NULL)
		sandbox_audit(m->sandbox, "resume", m->request->uid,
		    "it could not be moved", NULL);
	finish(m, NULL);
}

static void
give_up(struct move *m, const char *error)
{
	struct sandbox *sb = m->sandbox;

	note(m, error);
	check_snapshots(m->id, upload_doubt); /* a fetch may have failed */
	sb->is_moving = 0;
	if (m->was_running && sb->state == SANDBOX_SAVED)
		restore(sb, sb->saved, 0, "", on_back, m);
	else
		finish(m, NULL);
}

static void
on_withdrawn(void *arg, json_t *answer UNUSED, const char *error)
{
	struct move *m = arg;
	int is_taken = m->sandbox->id[0] == '\0';
	char *why = m->error;

	if (is_taken && why != NULL) {
		m->error = xasprintf(
		    "%s; %s all the same", why, m->sandbox->reason);
		free(why);
	}
	if (is_taken || m->error == NULL)
		finish(m, NULL);
	else
		give_up(m, error);
}

static void
withdraw(struct move *m)
{
	m->sandbox->is_offered = 0;
	registry_write(m->id, NULL, on_withdrawn, m);
}

static void
on_adopted(void *arg, json_t *answer, const char *error)
{
	struct move *m = arg;

	note(m, error);
	record_copy(m->node, sizeof(m->node), answer, "node");
	withdraw(m);
}

static void
on_offered(void *arg, json_t *answer UNUSED, const char *error)
{
	struct move *m = arg;
	struct buf body = { 0 };

	if (error != NULL) {
		note(m, error);
		withdraw(m);
		return;
	}
	attr_add_string(&body, A_SANDBOX, m->id);
	attr_add_number(&body, A_SIZE,
	    m->was_running || m->request->type == CTL_RESUME ?
		m->sandbox->memory :
		0);
	if (attrs_number(&m->request->args, A_COLD, 0))
		attr_add_number(&body, A_COLD, 1);
	remote_ask(m->request, m->node[0] != '\0' ? m->node : NULL,
	    CLUSTER_TAKE_OVER, &body, on_adopted, m);
}

/* Its earlier snapshots go first, while it still runs. */
static void
advance(void *arg, const char *error)
{
	struct move *m = arg;
	struct sandbox *sb = m->sandbox;
	struct snapshot *s;

	if (error == NULL && sb->state >= SANDBOX_FAILED &&
	    (!m->had_failed || sb->saved == NULL))
		error = sb->reason;
	if (error == NULL && sb->cell != NULL)
		error = quota_lacks_disk();
	if (error != NULL)
		give_up(m, error);
	else if ((s = first_pending(m->id)) != NULL)
		upload_await(s, advance, m);
	else if (sb->cell != NULL)
		pause_save(sb, m->was_running ? WAKE_AT_START : WAKE_NEVER,
		    m->request->uid, "it is moving to another node", advance,
		    m);
	else {
		sb->is_moving = sb->is_offered = sb->is_disputed = 1;
		registry_write(m->id, NULL, on_offered, m);
	}
}

/* Returns why it cannot even be tried, or NULL if fn will run. */
static const char *
move(struct request *r, struct sandbox *sb, const char *node, moved_fn *fn)
{
	struct move *m;

	if (!store_is_configured())
		return ("the cluster has no store; see spaced.yaml(5)");
	if (member_trouble() != NULL)
		return (member_trouble());
	if (sb->tie != NULL || sb->trial != NULL)
		return ("a spacectl run, mcp or exec --rewind is using it");
	if (sb->state == SANDBOX_FAILED && sb->saved == NULL)
		return ("it has failed and has no disk; roll it back or "
			"destroy it");
	if (sb->cell != NULL && quota_lacks_disk() != NULL)
		return (quota_lacks_disk());
	m = xcalloc(1, sizeof(*m));
	*m = (struct move){ r, sb, .was_running = sb->state == SANDBOX_RUNNING,
		.had_failed = sb->state == SANDBOX_FAILED, .fn = fn };
	strlcpy(m->id, sb->id, sizeof(m->id));
	strlcpy(m->node, node != NULL ? node : "", sizeof(m->node));
	sandbox_begin(sb);

	/* The save that is still to be made is read by the node that takes it.
	 */
	check_snapshots(m->id, upload_read_back);
	advance(m, NULL);
	return (NULL);
}

static void
on_resumed(void *arg, json_t *sandbox, const char *error)
{
	if (error != NULL)
		request_fail(arg, "%s", error);
	else
		request_reply(arg, json_incref(sandbox));
}

static void
on_moved(struct request *r, const char *id, const char *node, const char *error)
{
	struct buf body = { 0 };

	if (error != NULL) {
		request_fail(r, "cannot move sandbox %s: %s", id, error);
		return;
	}
	attr_add_string(&body, A_SANDBOX, id);
	if (attrs_number(&r->args, A_COLD, 0))
		attr_add_number(&body, A_COLD, 1);
	remote_ask(r, node, CTL_RESUME, &body, on_resumed, r);
}

int
move_to_resume(struct request *r)
{
	const char *node = attrs_string(&r->args, A_NODE), *why;
	struct sandbox *sb = r->sandbox;

	if (remote_is_final(r) ||
	    (attrs_number(&r->args, A_COLD, 0) && sb->saved == NULL))
		return (0);
	if (node != NULL ? strcmp(node, host.node) == 0 :
			   sb->saved == NULL || !store_is_configured() ||
		    member_trouble() != NULL ||
		    (!member_is_draining() &&
			quota_lacks_memory(sb->memory) == NULL))
		return (0);
	uploads_distrust();
	if ((why = move(r, sb, node, on_moved)) != NULL)
		on_moved(r, sb->id, NULL, why);
	return (1);
}

static void
end_drain(const char *error)
{
	struct request *r = drain.request;

	if (error != NULL)
		request_fail(r, "node %s is not drained: %s", host.node, error);
	else if (drain.failures > 0)
		request_fail(r,
		    "node %s is not drained: %zu sandbox%s not moved; %s",
		    host.node, drain.failures,
		    drain.failures > 1 ? "es were" : " was", drain.error);
	else
		request_reply(r,
		    json_pack(
			"{ss sO}", "node", host.node, "moved", drain.moved));
	json_decref(drain.tried);
	json_decref(drain.moved);
	free(drain.error);
	free(drain.refusal);
	loop_free(&drain.look);
	memset(&drain, 0, sizeof(drain));
}

static void
on_drained_one(struct request *r UNUSED, const char *id, const char *node,
    const char *error)
{
	if (error == NULL)
		json_array_append_new(
		    drain.moved, json_pack("{ss ss}", "id", id, "node", node));
	else if (drain.failures++ == 0)
		drain.error = xasprintf("sandbox %s: %s", id, error);
	loop_add(drain.look, 0);
}

static void
on_stored(void *arg UNUSED, const char *error)
{
	if (error != NULL)
		end_drain(error);
	else
		loop_add(drain.look, 0);
}

/* A named snapshot that has outlived its sandbox. */
static struct snapshot *
first_orphan(const char *id)
{
	const struct sandbox *sb;
	struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (is_listed_for(s, id) && s->stored &&
		    ((sb = sandbox_find(s->sandbox)) == NULL ||
			sb->state == SANDBOX_ENDED))
			break;
	return (s);
}

static void
on_orphans_withdrawn(void *arg UNUSED, json_t *answer UNUSED, const char *error)
{
	const struct snapshot *s = first_orphan(drain.orphans);
	char *why;

	if (s == NULL) {
		loop_add(drain.look, 0);
		return;
	}
	if (drain.refusal != NULL)
		error = drain.refusal;
	why = xasprintf("snapshot %s was not moved: %s", snapshot_title(s),
	    error != NULL ? error : "no node has taken it");
	end_drain(why);
	free(why);
}

static void
on_orphans_adopted(void *arg UNUSED, json_t *answer UNUSED, const char *error)
{
	free(drain.refusal);
	drain.refusal = error != NULL ? xstrdup(error) : NULL;
	registry_offer("");
	registry_write(drain.orphans, NULL, on_orphans_withdrawn, NULL);
}

static void
on_orphans_offered(void *arg UNUSED, json_t *answer UNUSED, const char *error)
{
	struct buf body = { 0 };

	if (error != NULL) {
		on_orphans_adopted(NULL, NULL, error);
		return;
	}
	attr_add_string(&body, A_SANDBOX, drain.orphans);
	attr_add_number(&body, A_SIZE, 0);
	remote_ask(drain.request, NULL, CLUSTER_TAKE_OVER, &body,
	    on_orphans_adopted, NULL);
}

/* Only a node lists them, so they would go with this one if it were retired. */
static void
move_orphans(const char *id)
{
	strlcpy(drain.orphans, id, sizeof(drain.orphans));
	registry_offer(id);
	registry_write(id, NULL, on_orphans_offered, NULL);
}

/* Whether anything of it would be lost with this node. */
static int
has_state(const struct sandbox *sb)
{
	const struct snapshot *s;

	if (sb->state != SANDBOX_FAILED || sb->dead_cell != NULL)
		return (sb->state != SANDBOX_ENDED);
	TAILQ_FOREACH(s, &snapshots, entry)
		if (is_listed_for(s, sb->id))
			break;
	return (s != NULL || sb->saved != NULL);
}

/* One at a time, so that each is away for no longer than it must be. */
static void
on_look(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct snapshot *s;
	struct sandbox *sb;
	const char *why;
	int is_busy = 0;

	if (!member_is_draining() || shutdown_has_begun()) {
		end_drain(member_is_draining() ? "spaced is stopping" :
						 "the drain was cancelled");
		return;
	}
	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (!has_state(sb) ||
		    json_object_get(drain.tried, sb->id) != NULL)
			continue;
		if (sb->busy ||
		    (sb->cell != NULL && sb->cell->state != CELL_READY)) {
			is_busy = 1;
			continue;
		}
		json_object_set(drain.tried, sb->id, json_true());
		if ((why = move(drain.request, sb, NULL, on_drained_one)) !=
		    NULL)
			on_drained_one(NULL, sb->id, NULL, why);
		return;
	}
	if (member_trouble() != NULL)
		end_drain(member_trouble());
	else if (drain.failures == 0 && store_is_configured() &&
	    (s = first_pending(NULL)) != NULL)
		upload_await(s, on_stored, NULL);
	else if (is_busy || !registry_is_clean())
		loop_add(drain.look, LOOK_EVERY);
	else if (drain.failures == 0 && (s = first_orphan(NULL)) != NULL)
		move_orphans(s->sandbox);
	else
		end_drain(NULL);
}

static void
on_reported(void *arg, json_t *answer UNUSED, const char *error UNUSED)
{
	if (arg == drain.request)
		loop_add(drain.look, 0);
	else
		request_reply(
		    arg, json_pack("{ss s[]}", "node", host.node, "moved"));
}

void
move_drain(struct request *r)
{
	int cancels = attrs_number(&r->args, A_CANCEL, 0) != 0;
	const char *why;

	if (!r->is_admin)
		request_refuse(r, "only root may drain a node");
	else if (!cancels && drain.request != NULL)
		request_fail(r, "node %s is being drained already", host.node);
	else if ((why = member_set_draining(!cancels, on_reported, r)) != NULL)
		request_fail(r, "cannot drain node %s: %s", host.node, why);
	else {
		audit_write("drain", NULL, r->client, r->uid, NULL,
		    json_pack("{sb}", "cancel", cancels));
		if (cancels)
			return;
		uploads_distrust();
		check_snapshots(NULL, upload_read_back);
		drain.request = r;
		drain.tried = json_object();
		drain.moved = json_array();
		drain.look = loop_timer(on_look, NULL);
	}
}
