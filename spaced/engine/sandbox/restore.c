/* The one mechanism behind create, resume, rollback, rewind and branch. */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/monitor.h"
#include "core/hostdisk.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/folder.h"
#include "cell/pool.h"
#include "store/fetch.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "sandbox/salvage.h"
#include "ops/idle.h"

struct restoring {
	struct sandbox *sandbox;
	struct snapshot *snapshot;
	char *farewell;
	int cold, takes_disk;
	int retries; /* a standby can die just as it is claimed */
	struct cell *booting;
	char *refusal;
	struct event *refusing;
	done_fn *fn;
	void *arg;
};

/* Once its disk is a cell's, a snapshot only describes the machine. */
static void
settle_taken_disk(struct sandbox *sb, struct snapshot *s)
{
	if (sb->saved == s) {
		salvage_relist(sb);
		return;
	}
	s->size = s->disk_size = 0;
	snapshot_publish(s);
	cells_discard_snapshot(id_number(s->id));
}

static void
finish(struct restoring *r, const char *error)
{
	if (r->takes_disk)
		settle_taken_disk(r->sandbox, r->snapshot);
	r->sandbox->restoring = NULL;
	r->sandbox->incoming = NULL;
	r->sandbox->incoming_memory = 0;
	r->fn(r->arg, error);
	snapshot_release(r->snapshot);
	loop_free(&r->refusing);
	free(r->farewell);
	free(r->refusal);
	free(r);
}

static void on_cell(void *, struct cell *, const char *);

static void
take_place(struct sandbox *sb, const struct snapshot *s)
{
	sb->cell = sb->incoming;
	sb->wake = WAKE_NEVER;
	sandbox_take_shape(sb, s);
	strlcpy(sb->head, snapshot_is_public(s) ? s->id : s->parent,
	    sizeof(sb->head));
}

/* Write the record that it is about to have, while it can still stay as it is.
 */
static const char *
record_ahead(const struct sandbox *sb, struct snapshot *s)
{
	struct sandbox next = *sb;
	const char *why;

	/* A cell is adopted by way of its snapshot, which a salvage may not
	 * have recorded. */
	if (!s->published && (why = snapshot_publish(s)) != NULL)
		return (why);
	take_place(&next, s);
	next.state = SANDBOX_RUNNING;
	next.reason = NULL;
	next.ended = 0;
	next.saved = NULL;
	return (sandbox_write(&next));
}

static void
on_claimed(void *arg, struct reply *reply)
{
	struct restoring *r = arg;
	struct sandbox *sb = r->sandbox;
	struct snapshot *s = r->snapshot;
	const char *why;
	int died;

	if (reply->error != NULL) {
		died = reply->lost || sb->incoming->state != CELL_READY;
		cell_end(sb->incoming, "it could not be claimed");
		sb->incoming = NULL;
		if (died && sb->state != SANDBOX_ENDED && r->retries-- > 0)
			pool_take(r->snapshot, on_cell, r);
		else
			finish(r, reply->error);
		return;
	}
	if ((why = record_ahead(sb, s)) != NULL) {
		cell_end(sb->incoming, "it could not be recorded");
		finish(r, why);
		return;
	}
	sandbox_drop_cell(sb, r->farewell);
	take_place(sb, s);
	sb->disk_allowed = sb->saved ? sb->cell->disk_used + DISK_GRACE : 0;
	snapshot_replace(&sb->saved, NULL);

	/* Commands may run in this cell that did not in the last. */
	sb->uses++;
	idle_note_use(sb);
	if (sb->created != 0) {
		sandbox_set_state(sb, SANDBOX_RUNNING, NULL);
		sandbox_persist(sb, NULL, NULL);
	}
	finish(r, NULL);
}

static void
on_cell(void *arg, struct cell *cell, const char *error)
{
	struct restoring *r = arg;
	struct sandbox *sb = r->sandbox;

	if (cell == NULL) {
		finish(r, error);
		return;
	}
	sandbox_own_cell(sb, sb->incoming = cell);
	sandbox_claim_gateway(sb, cell);

	/* The monitor takes these in turn. */
	if (cell->paused)
		call_monitor(cell, MONITOR_RESUME, NULL, 0, -1, NULL, NULL);
	cell->paused = 0;
	sandbox_claim_guest(sb, cell, on_claimed, r);
}

static void
on_booted(void *arg, struct cell *cell)
{
	struct restoring *r = arg;

	r->booting = NULL;
	cell_give(cell, NULL, NULL);
	if (cell->state == CELL_READY)
		on_cell(r, cell, NULL);
	else
		on_cell(r, NULL, cell->reason);
}

static const char *
boot(struct restoring *r)
{
	static const struct cell_owner owner = { on_booted, on_booted };

	if ((r->booting = cell_start(r->snapshot, CELL_COLD, 0)) == NULL)
		return ("spaced can start no more VMs");
	cell_give(r->booting, &owner, r);
	if ((r->booting->takes_disk = r->takes_disk))
		history_unlist(r->snapshot);
	return (NULL);
}

static void
on_refusal(int fd UNUSED, short what UNUSED, void *arg)
{
	struct restoring *r = arg;

	finish(r, r->refusal);
}

static void
refuse(struct restoring *r, const char *why)
{
	r->refusal = xstrdup(why);
	r->refusing = loop_timer(on_refusal, r);
	loop_add(r->refusing, 0);
}

/*
 * A salvaged disk that nothing else needs is booted itself if no copy fits. One
 * that is in the store must stay, for another node to go on from.
 */
static int
must_take_disk(const struct sandbox *sb, const struct snapshot *s)
{
	const unsigned int own_holds = 2; /* the sandbox's and the restore's */

	return (s == sb->saved && s->kind == SNAPSHOT_DISK && !s->stored &&
	    s->holds == own_holds + s->listed &&
	    (quota_used().disk + s->size >= config->limits.disk ||
		hostdisk_lacks(hostdisk_copy_size(s->size))));
}

/* The pool minds the room for a new standby. */
static const char *
lacks_space(const struct restoring *r)
{
	const struct snapshot *s = r->snapshot;
	uint64_t copy = r->takes_disk ? 0 : hostdisk_copy_size(s->disk_size);
	int is_rescue = r->takes_disk || r->sandbox->cell != NULL;

	if (!r->cold && (is_rescue || pool_standbys(s) > 0))
		return (NULL);
	return (is_rescue ? hostdisk_lacks_rescue(copy) : hostdisk_lacks(copy));
}

static void
begin(void *arg, struct snapshot *s, const char *why)
{
	struct restoring *r = arg;
	struct sandbox *sb = r->sandbox;

	if (sb->state == SANDBOX_ENDED)
		why = sb->reason;
	r->cold |= r->snapshot->is_disk_only;
	r->retries = !r->cold;
	if (why == NULL && s->machine.memory > sandbox_memory(sb))
		why = quota_lacks_memory(
		    s->machine.memory - sandbox_memory(sb));

	/* Its files may have changed since its standby was made. */
	if (why == NULL && s->kind != SNAPSHOT_TEMPLATE)
		why = folder_inspect(s, r->cold);
	if (why == NULL) {
		r->takes_disk = must_take_disk(sb, s);
		why = lacks_space(r);
	}
	if (why == NULL && r->cold)
		why = boot(r);
	else if (why == NULL)
		pool_take(s, on_cell, r);
	if (why != NULL) {
		refuse(r, why);
		return;
	}
	sb->incoming_memory = s->machine.memory;
	pools_review();
}

void
restore(struct sandbox *sb, struct snapshot *s, int cold, const char *farewell,
    done_fn *fn, void *arg)
{
	struct restoring *r = xcalloc(1, sizeof(*r));

	*r = (struct restoring){ sb, snapshot_hold(s), xstrdup(farewell), cold,
		.fn = fn, arg };
	sb->restoring = r;
	if (s->absent)
		fetch_snapshot(s->id, begin, r);
	else
		begin(r, s, NULL);
}

void
restore_cancel(struct sandbox *sb, const char *reason)
{
	struct restoring *r = sb->restoring;

	if (r == NULL)
		return;
	if (sb->incoming != NULL)
		cell_end(sb->incoming, "%s", reason);
	else if (r->booting != NULL)
		cell_end(r->booting, "%s", reason);
	else if (pool_withdraw(r->snapshot, r))
		refuse(r, reason);
}
