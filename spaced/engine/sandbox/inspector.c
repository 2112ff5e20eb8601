/*
 * Inspectors.  All decisions are made in balance(), straight from the event
 * loop.  No record names an inspector: what it has written counts only once a
 * volume has taken that, so a crash leaves nothing to recover.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "core/audit.h"
#include "core/hostdisk.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/accel.h"
#include "snapshot/attachment.h"
#include "snapshot/extents.h"
#include "snapshot/folder.h"
#include "cell/capture.h"
#include "sandbox/inspector.h"
#include "sandbox/inspector_state.h"
#include "sandbox/quota.h"
#include "sandbox/stream.h"
#include "sandbox/volume.h"

#define PER_CLIENT 4 /* that run at once; more wait */
#define IDLE_MAX   4 /* on the node */

/* In milliseconds. */
#define LINGER	   20000
#define TICK	   250
#define MOUNT_WAIT 600000

#define AGENT_ADVICE                                                        \
	"; if spaced was upgraded, run spaceimg kernel, and then spacectl " \
	"reload"

static struct event *review;

static void balance(int, short, void *);

void
inspectors_review(void)
{
	if (TAILQ_EMPTY(&inspectors))
		return;
	if (review == NULL)
		review = loop_timer(balance, NULL);
	event_active(review, EV_TIMEOUT, 0);
}

/* A VM needs an image, but one that has only a volume never reads it. */
const struct error *
inspector_plan(const char *client, struct snapshot **plan)
{
	const struct pin *kernel = settings_pin(PIN_KERNEL, "");
	const struct pin *initramfs = settings_pin(PIN_INITRAMFS, "");
	const struct machine machine = { INSPECTOR_MEMORY, DISK_MIN, 1,
		accel_wanted(), kernel->number, initramfs->number,
		initramfs->number, .drops_flushes = 1, .is_inspector = 1 };

	if (kernel->number == 0 || initramfs->number == 0)
		return (error_new(ERROR_FAILED, "%s",
		    (kernel->number == 0 ? kernel : initramfs)->reason));
	if (accel_trouble() != NULL)
		return (accel_trouble());
	*plan = snapshot_new("", &machine, NULL);
	(*plan)->kind = SNAPSHOT_TEMPORARY;
	(*plan)->is_disk_only = 1;
	strlcpy((*plan)->client, client, sizeof((*plan)->client));
	return (NULL);
}

const struct error *
inspector_add_disk(struct snapshot *plan, json_t *a, struct snapshot *contents)
{
	json_t *list = plan->attachments != NULL ?
	    json_copy(plan->attachments) :
	    json_array();
	const struct error *error = NULL;

	json_array_append_new(list, a);
	if (contents != NULL)
		error = folder_inspect(contents, 1);
	if (error == NULL && attachments_set(plan, list) == -1)
		error = error_new(ERROR_INVALID,
		    "that is more volumes than one VM can look at; give a path "
		    "that takes in fewer");
	if (error == NULL)
		snapshot_replace(
		    &plan->contents[plan->machine.nattached - 1], contents);
	json_decref(list);
	return (error);
}

static const char *
volume_id(const struct inspector *in)
{
	return (in->sides > 0 ?
		"" :
		record_text(
		    json_array_get(in->plan->attachments, 0), "volume"));
}

static void
end(struct inspector *in, const struct error *why)
{
	error_keep(&in->end, why);
	if (in->cell != NULL)
		cell_end(in->cell, "%s", why->text);
	inspectors_review();
}

static void
dismiss(struct inspector *in)
{
	end(in, error_new(ERROR_FAILED, "no longer needed"));
}

/* A change that nobody has committed is saved too, as later looks see it. */
static void
look_free(struct look *l)
{
	struct inspector *in = l->inspector;

	if (l->conn != NULL)
		l->conn->nstreams--;
	if (l->state >= LOOK_DIALLING && in->cell != NULL)
		call_release(in->cell, l->call);
	in->is_unsaved |= l->is_change && l->state >= LOOK_DIALLING;
	in->used_at = monotonic_ms();
	LIST_REMOVE(l, entry);
	free(l);
	inspectors_review();
}

static void
look_fail(struct look *l, const struct error *error)
{
	if (l->request != NULL)
		request_fail(l->request, error);
	else
		stream_tell_end(l->conn, l->token, error->text, 0);
	look_free(l);
}

void
inspectors_release(const struct conn *conn, uint64_t token)
{
	struct inspector *in;
	struct look *l, *next;

	TAILQ_FOREACH(in, &inspectors, entry)
		LIST_FOREACH_SAFE(l, &in->looks, entry, next)
			if (l->conn == conn &&
			    (token == 0 || token == l->token))
				look_free(l);
	inspectors_review();
}

static const struct error *
failure(const struct inspector *in, const struct error *cause)
{
	return (error_wrap(cause, "cannot look into %s",
	    in->sides == 0 ? "the volume" : "the stored disk"));
}

static void
on_dialled(void *arg, struct reply *reply)
{
	struct look *l = arg;
	struct request *r = l->request;
	struct conn *conn = r->conn;

	if (reply->error != NULL) {
		look_fail(l, failure(l->inspector, reply->error));
		return;
	}
	l->request = NULL;
	l->state = LOOK_OPEN;
	if (stream_hand_over(r, l->inspector->cell, l->token, reply) == -1)
		look_free(l);
	else
		(l->conn = conn)->nstreams++;
}

static void
dial(struct look *l)
{
	struct buf body = { 0 };

	buf_add(&body, l->request->body.data, l->request->body.len);
	l->state = LOOK_DIALLING;
	l->call = call_dial(
	    l->inspector->cell, l->operation, &body, CALL_WAIT, on_dialled, l);
}

static void
on_audited(void *arg, json_t *event UNUSED)
{
	((struct look *)arg)->state = LOOK_WAITING;
	inspectors_review();
}

static int
are_equal(const json_t *a, const json_t *b)
{
	return (a == b || json_equal(a, b));
}

static int
has_plan(const struct inspector *in, const struct snapshot *plan,
    const json_t *left_out)
{
	const struct snapshot *own = in->plan;

	return (strcmp(own->client, plan->client) == 0 &&
	    own->machine.image == plan->machine.image &&
	    memcmp(own->machine.volumes, plan->machine.volumes,
		sizeof(own->machine.volumes)) == 0 &&
	    are_equal(own->mounts, plan->mounts) &&
	    are_equal(in->left_out, left_out) &&
	    json_equal(own->attachments, plan->attachments) &&
	    memcmp(own->contents, plan->contents, sizeof(own->contents)) == 0);
}

/* A volume's inspector does not read its image, which a reload may change. */
static struct inspector *
find(const struct snapshot *plan, const struct look_order *order)
{
	unsigned int sides = order->sides;
	const char *id = record_text(
	    json_array_get(plan->attachments, 0), "volume");
	struct inspector *in;

	TAILQ_FOREACH(in, &inspectors, entry)
		if (in->end == NULL && in->sides == sides &&
		    (sides == 0 ? strcmp(volume_id(in), id) == 0 &&
				in->plan->contents[0] == plan->contents[0] :
				  has_plan(in, plan, order->left_out)))
			break;
	return (in);
}

void
inspector_look(
    struct request *r, struct snapshot *plan, const struct look_order *order)
{
	struct inspector *in = find(plan, order);
	struct look *l;

	if (stream_refuses_more(r)) {
		json_decref(order->details);
		return;
	}
	if (in != NULL)
		TAILQ_REMOVE(&inspectors, in, entry);
	else {
		in = xcalloc(1, sizeof(*in));
		in->plan = snapshot_hold(plan);
		in->sides = order->sides;
		in->left_out = json_incref(order->left_out);
		STAILQ_INIT(&in->due);
		STAILQ_INIT(&in->under_way);
		TAILQ_INIT(&in->parked);
	}
	TAILQ_INSERT_TAIL(&inspectors, in, entry);
	l = xcalloc(1, sizeof(*l));
	*l = (struct look){ .inspector = in,
		.request = r,
		.token = token_make(),
		.operation = order->operation,
		.is_change = order->is_change };
	LIST_INSERT_HEAD(&in->looks, l, entry);
	audit_write_then(order->event,
	    audit_subject(order->sandbox, plan->client, r->uid), order->details,
	    on_audited, l);
}

static void
on_mounted(void *arg, struct reply *reply)
{
	struct inspector *in = arg;

	if (reply->error != NULL)
		end(in, failure(in, reply->error));
	in->is_ready = reply->error == NULL;
	inspectors_review();
}

static void
add_paths(struct buf *body, uint32_t key, const json_t *paths)
{
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path)
		attr_add_string(body, key, json_string_value(path));
}

static void
on_ready(void *arg, struct cell *cell)
{
	struct inspector *in = arg;
	struct ranges blocks = { 0 };
	struct buf body = { 0 };

	in->has_booted = 1;
	attr_add_number(&body, A_TIME, wall_ms() * 1000000);
	attr_add_number(&body, A_COUNT, in->sides);
	attr_add_number(&body, A_INDEX, cell->machine.nvolumes);
	add_paths(&body, A_TARGET, in->plan->mounts);
	add_paths(&body, A_VOLUME, in->left_out);
	for (size_t i = 0; in->sides > 0 && i < cell->machine.nattached;
	     i += in->sides) {
		if (i > 0)
			attr_add_string(&body, A_PATH,
			    record_text(
				json_array_get(in->plan->attachments, i),
				"path"));
		if (in->sides == 1)
			continue;
		extents_between(
		    cell->attached[i], cell->attached[i + 1], &blocks);
		attr_add(
		    &body, A_BLOCKS, blocks.v, blocks.n * sizeof(*blocks.v));
		ranges_free(&blocks);
	}
	call_agent(cell, AGENT_INSPECT, &body, MOUNT_WAIT, on_mounted, in);
}

static void
on_ended(void *arg, struct cell *cell)
{
	struct inspector *in = arg;

	cell_set_owner(cell, NULL, NULL);
	in->cell = NULL;
	end(in,
	    failure(in,
		error_new(ERROR_VM, "%s%s%s",
		    strstr(cell->reason, "EXT4-fs") != NULL ?
			"its file system is corrupt: " :
			"",
		    cell->reason,
		    in->has_booted || !cell->vmm_exited ? "" : AGENT_ADVICE)));
}

static void
answer_commits(struct commits *commits, const struct error *error)
{
	struct commit *c;

	while ((c = STAILQ_FIRST(commits)) != NULL) {
		STAILQ_REMOVE_HEAD(commits, entry);
		c->fn(c->arg, error);
		free(c);
	}
}

/* After a failure the inspector ends, so nobody sees what the volume lacks. */
static void
on_committed(void *arg, struct reply *reply)
{
	struct inspector *in = arg;

	if (reply->error != NULL)
		end(in, error_wrap(reply->error, "cannot save the volume"));
	answer_commits(&in->under_way, reply->error != NULL ? in->end : NULL);
	snapshot_replace(&in->saving, NULL);
	in->used_at = monotonic_ms();
	inspectors_review();
}

static void
on_captured(void *arg, struct reply *reply)
{
	struct inspector *in = arg;
	struct snapshot *contents = in->saving->contents[0];
	struct volume *v = volume_find(volume_id(in));

	if (reply->error == NULL &&
	    (v == NULL || v->contents != in->plan->contents[0] ||
		volume_writer(v) != NULL))
		reply->error = error_new(
		    ERROR_CONFLICT, "it has been changed meanwhile");
	if (reply->error != NULL ||
	    (reply->error = volume_set_contents(v, contents)) != NULL) {
		on_committed(in, reply);
		return;
	}
	snapshot_replace(&in->plan->contents[0], contents);
	capture_commit(in->cell, on_committed, in);
}

static void
save(struct inspector *in)
{
	struct snapshot *s = snapshot_new("", &in->plan->machine, NULL);

	s->kind = SNAPSHOT_TEMPORARY;
	strlcpy(s->client, in->plan->client, sizeof(s->client));
	attachments_copy(s, in->plan);
	in->saving = s;
	in->is_unsaved = 0;
	STAILQ_CONCAT(&in->under_way, &in->due);
	capture(in->cell, s, CAPTURE_DISKS, on_captured, in);
}

int
inspector_commit(struct request *r, const struct volume *v, done_fn *fn)
{
	struct inspector *in;
	struct commit *c;
	struct look *l;

	TAILQ_FOREACH(in, &inspectors, entry)
		LIST_FOREACH(l, &in->looks, entry) {
			if (l->conn != r->conn || !l->is_change ||
			    strcmp(volume_id(in), v->id) != 0)
				continue;
			c = xcalloc(1, sizeof(*c));
			*c = (struct commit){ .fn = fn, r };
			STAILQ_INSERT_TAIL(&in->due, c, entry);
			l->is_change = 0;
			in->is_unsaved = 1;
			inspectors_review();
			return (1);
		}
	return (0);
}

int
inspector_await(struct request *r, const struct volume *v, int is_change)
{
	struct inspector *in;

	TAILQ_FOREACH(in, &inspectors, entry)
		if (strcmp(volume_id(in), v->id) == 0 &&
		    (is_change && in->end == NULL ?
			    !TAILQ_EMPTY(&in->parked) :
			    inspector_is_changing(in))) {
			request_park(r, &in->parked);
			return (1);
		}
	return (0);
}

/* Whether its client may have one more, if need be in place of an idle one. */
static int
take_turn(const struct inspector *wanted)
{
	struct inspector *in, *idle = NULL;
	size_t running = 0;

	TAILQ_FOREACH(in, &inspectors, entry) {
		if (in->cell == NULL || in->end != NULL ||
		    strcmp(in->plan->client, wanted->plan->client) != 0)
			continue;
		running++;
		if (idle == NULL && inspector_is_idle(in))
			idle = in;
	}
	if (running >= PER_CLIENT && idle != NULL)
		dismiss(idle);
	return (running < PER_CLIENT || idle != NULL);
}

static void
start(struct inspector *in)
{
	static const struct cell_owner owner = { on_ready, on_ended };
	const struct error *error = quota_lacks_memory(INSPECTOR_MEMORY);

	if ((error != NULL && inspectors_memory() > 0) || !take_turn(in))
		return;
	if (error != NULL || (error = hostdisk_lacks_rescue(0)) != NULL)
		end(in, failure(in, error));
	else if ((in->cell = cell_start(in->plan, CELL_FRESH, 0)) == NULL)
		end(in,
		    error_new(ERROR_NO_ROOM, "spaced can start no more VMs"));
	else
		cell_set_owner(in->cell, &owner, in);
}

/* Whether nobody can ask for its disks again. */
static int
is_stale(const struct inspector *in)
{
	const struct snapshot *plan = in->plan;

	for (size_t i = 0; i < plan->machine.nattached; i++)
		if (plan->contents[i] != NULL && plan->contents[i]->holds == 1)
			return (1);
	return (in->sides == 0 && volume_find(volume_id(in)) == NULL);
}

/* As a sandbox would be paused, one that fills the disk is ended. */
static void
watch_disk(struct inspector *in)
{
	const struct error *error;

	if (in->cell->disk_used <= in->disk_mark + DISK_GRACE)
		return;
	if ((error = quota_lacks_disk()) != NULL ||
	    (error = hostdisk_lacks(0)) != NULL)
		end(in, error_wrap(error, "cannot write to the volume"));
	in->disk_mark = in->cell->disk_used;
}

static void
review_look(struct look *l)
{
	const struct inspector *in = l->inspector;
	const struct conn *conn = l->conn != NULL ? l->conn : l->request->conn;

	if (l->state == LOOK_AUDITING || l->state == LOOK_DIALLING)
		return;
	if (in->end != NULL)
		look_fail(l, in->end);
	else if (conn == NULL || !conn_may_act_as(conn, in->plan->client))
		look_fail(l,
		    error_new(conn != NULL ? ERROR_DENIED : ERROR_FAILED,
			ACCESS_ENDED));
	else if (l->state == LOOK_WAITING && in->is_ready)
		dial(l);
}

static void
review_one(struct inspector *in, size_t *idle)
{
	struct look *l, *next;

	LIST_FOREACH_SAFE(l, &in->looks, entry, next)
		review_look(l);
	if (in->end != NULL) {
		in->is_unsaved = 0;
		answer_commits(&in->due, in->end);
	} else if (inspector_is_idle(in)) {
		if (!in->is_ready || is_stale(in) || *idle > IDLE_MAX ||
		    monotonic_ms() - in->used_at > LINGER) {
			dismiss(in);
			*idle -= *idle > 0;
		}
	} else if (in->cell == NULL)
		start(in);
	else if (in->is_unsaved && in->saving == NULL)
		save(in);
	else
		watch_disk(in);
	while (!inspector_is_changing(in) && !TAILQ_EMPTY(&in->parked))
		request_retry(TAILQ_FIRST(&in->parked));
}

static void
balance(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct inspector *in, *next;
	size_t idle = 0;

	TAILQ_FOREACH(in, &inspectors, entry)
		idle += in->end == NULL && inspector_is_idle(in);
	TAILQ_FOREACH_SAFE(in, &inspectors, entry, next) {
		review_one(in, &idle);
		if (in->end == NULL || in->cell != NULL ||
		    !inspector_is_idle(in))
			continue;
		TAILQ_REMOVE(&inspectors, in, entry);
		snapshot_release(in->plan);
		json_decref(in->left_out);
		free(in->end);
		free(in);
	}

	/* Adding a timeout would cancel a review that is already due. */
	if (!TAILQ_EMPTY(&inspectors) &&
	    !event_pending(review, EV_TIMEOUT, NULL))
		loop_add(review, TICK);
}
