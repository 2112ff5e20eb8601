/*
 * Pools of standby cells.  All decisions are made in balance(), straight from
 * the event loop, so callers and callbacks never meet a half-changed pool.
 */

#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/monitor.h"
#include "core/hostdisk.h"
#include "core/node.h"
#include "core/settings.h"
#include "cell/guest.h"
#include "cell/pool.h"
#include "cell/template.h"

/* Refills wait, so as not to slow the first command in the cell just taken. */
#define REFILL_DELAY	   150 /* milliseconds */
#define REFILL_DELAY_EMPTY 30
#define RETRY_DELAY	   500 /* times the failures in a row */
#define RETRY_DELAY_MAX	   60000
#define START_SLOT_TIME	   10000
#define REHEARSALS	   3
#define BROKEN_AFTER	   3

struct standby {
	TAILQ_ENTRY(standby) entry;
	struct pool *pool;
	struct cell *cell;
	struct event *start_slot; /* set while counted in starting */
	int ready, rehearsals;
	int refill; /* started for no waiter, so its failure fails none */
};

struct waiter {
	TAILQ_ENTRY(waiter) entry;
	pool_fn *fn;
	void *arg;
};

struct pool {
	TAILQ_ENTRY(pool) entry;
	struct snapshot *snapshot;
	unsigned int target, size, nwaiters;
	TAILQ_HEAD(standbys, standby) standbys; /* oldest first */
	TAILQ_HEAD(, waiter) waiters;
	unsigned int failures;
	int64_t not_before;
};

static TAILQ_HEAD(pools, pool) pools = TAILQ_HEAD_INITIALIZER(pools);
static struct event *review;
static unsigned int starting;

struct room (*pools_budget)(void);
json_int_t pool_misses, pool_hits;

static void balance(int, short, void *);

void
pools_review(void)
{
	if (review == NULL)
		review = loop_timer(balance, NULL);
	event_active(review, EV_TIMEOUT, 0);
}

static int
is_of_template(const struct pool *pool)
{
	return (pool->snapshot->kind == SNAPSHOT_TEMPLATE);
}

static struct pool *
pool_of(struct snapshot *snapshot)
{
	struct pool *pool = snapshot->pool;

	if (pool == NULL) {
		pool = snapshot->pool = xcalloc(1, sizeof(*pool));
		pool->snapshot = snapshot_hold(snapshot);
		TAILQ_INIT(&pool->standbys);
		TAILQ_INIT(&pool->waiters);

		/* When room is short, the last pools lose standbys first. */
		if (is_of_template(pool))
			TAILQ_INSERT_HEAD(&pools, pool, entry);
		else
			TAILQ_INSERT_TAIL(&pools, pool, entry);
	}
	pools_review();
	return (pool);
}

void
pool_set_target(struct snapshot *snapshot, unsigned int target)
{
	pool_of(snapshot)->target = this_node.is_stopping ? 0 : target;
}

void
pool_take(struct snapshot *snapshot, pool_fn *fn, void *arg)
{
	struct pool *pool = pool_of(snapshot);
	struct waiter *w = xcalloc(1, sizeof(*w));

	*w = (struct waiter){ .fn = fn, arg };
	if (pool_standbys(snapshot) > pool->nwaiters)
		pool_hits++;
	else
		pool_misses++;
	TAILQ_INSERT_TAIL(&pool->waiters, w, entry);
	pool->nwaiters++;
}

int
pool_withdraw(struct snapshot *snapshot, const void *arg)
{
	struct pool *pool = snapshot->pool;
	struct waiter *w = NULL;

	if (pool != NULL)
		TAILQ_FOREACH(w, &pool->waiters, entry)
			if (w->arg == arg)
				break;
	if (w == NULL)
		return (0);
	TAILQ_REMOVE(&pool->waiters, w, entry);
	pool->nwaiters--;
	free(w);
	pools_review();
	return (1);
}

static int
is_usable(const struct standby *s)
{
	return (s->ready && s->cell->state == CELL_READY);
}

unsigned int
pool_standbys(const struct snapshot *snapshot)
{
	const struct standby *s;
	unsigned int n = 0;

	if (snapshot->pool != NULL)
		TAILQ_FOREACH(s, &snapshot->pool->standbys, entry)
			n += is_usable(s);
	return (n);
}

static void
serve(struct pool *pool, struct cell *cell, const struct error *error)
{
	struct waiter *w = TAILQ_FIRST(&pool->waiters);

	TAILQ_REMOVE(&pool->waiters, w, entry);
	pool->nwaiters--;
	w->fn(w->arg, cell, error);
	free(w);
}

static void
free_start_slot(struct standby *s)
{
	starting -= s->start_slot != NULL;
	loop_free(&s->start_slot);
}

/* A guest can stall its own start, so its slot is freed after a time. */
static void
on_start_slot_over(int fd UNUSED, short what UNUSED, void *arg)
{
	free_start_slot(arg);
	pools_review();
}

/* Take a cell out of its pool.  Calls under way then find cell->arg NULL. */
static struct cell *
detach(struct standby *s)
{
	struct cell *cell = s->cell;

	free_start_slot(s);
	s->pool->size--;
	TAILQ_REMOVE(&s->pool->standbys, s, entry);
	free(s);
	cell_set_owner(cell, NULL, NULL);
	return (cell);
}

static void
become_ready(struct standby *s)
{
	s->ready = 1;
	s->pool->failures = 0;
	free_start_slot(s);
	cell_raise_priority(s->cell);
	pools_review();
}

static void
on_paused(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (reply->error != NULL)
		cell_end(cell, "cannot pause the VM: %s", reply->error->text);
	else
		become_ready(cell->arg);
}

static void rehearse(void *, struct cell *);

/* The rehearsal warms the agent even if the image lacks the command. */
static void
on_command_rehearsed(void *arg, struct reply *reply)
{
	struct cell *cell = arg;
	struct standby *s = cell->arg;

	if (error_is(reply->error, ERROR_TIMEOUT))
		cell_end(cell, "%s", reply->error->text);
	if (cell->state != CELL_READY)
		return;

	if (++s->rehearsals < REHEARSALS || s->pool->nwaiters > 0) {
		rehearse(s, cell);
		return;
	}

	/* Pause a sandbox's standby, or its workload's timers would run out. */
	if ((cell->paused = cell->snapshot->kind != SNAPSHOT_TEMPLATE))
		call_monitor(
		    cell, MONITOR_PAUSE, NULL, 0, DRIVE_WAIT, on_paused, cell);
	else
		become_ready(s);
}

static void
on_claim_rehearsed(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (reply->error != NULL)
		cell_end(cell, "cannot start the VM: %s", reply->error->text);
	else
		guest_run(cell, (const char *[]){ "true", NULL },
		    GUEST_REHEARSE, CALL_WAIT, on_command_rehearsed, cell);
}

/* A dummy claim and command take page faults and warm the emulator early. */
static void
rehearse(void *arg, struct cell *cell)
{
	struct standby *s = arg;

	if (s->pool->nwaiters > 0)
		become_ready(s);
	else
		guest_claim(cell, "0", "standby", NULL, GUEST_REHEARSE,
		    on_claim_rehearsed, cell);
}

static void
on_standby_ended(void *arg, struct cell *cell)
{
	struct standby *s = arg;
	struct pool *pool = s->pool;
	int awaited = !s->ready && !s->refill && pool->nwaiters >= pool->size;
	int broken = !s->ready && ++pool->failures == BROKEN_AFTER;
	int64_t delay = ((int64_t)pool->failures + s->ready) * RETRY_DELAY;

	detach(s);
	pool->not_before = monotonic_ms() +
	    (delay < RETRY_DELAY_MAX ? delay : RETRY_DELAY_MAX);
	if (pool->target > 0)
		log_warnx("%s %s: lost a standby: %s",
		    is_of_template(pool) ? "template" : "snapshot",
		    is_of_template(pool) ? pool->snapshot->template :
					   pool->snapshot->id,
		    cell->reason);
	if (awaited)
		serve(pool, NULL, error_new(ERROR_VM, "%s", cell->reason));
	if (broken && is_of_template(pool))
		template_pool_failed(pool->snapshot, cell->reason);
	else if (broken)
		pool->target = 0;
	pools_review();
}

static const struct cell_owner owner = { rehearse, on_standby_ended };

static int
add_standby(struct pool *pool, int background)
{
	struct cell *cell;
	struct standby *s;

	if ((cell = cell_start(pool->snapshot, CELL_RESTORE, background)) ==
	    NULL)
		return (-1);
	s = xcalloc(1, sizeof(*s));
	*s = (struct standby){ .pool = pool, cell, .refill = background };
	TAILQ_INSERT_TAIL(&pool->standbys, s, entry);
	pool->size++;
	s->start_slot = loop_timer(on_start_slot_over, s);
	loop_add(s->start_slot, START_SLOT_TIME);
	starting++;
	cell_set_owner(cell, &owner, s);
	return (0);
}

static void
drop_standby(struct pool *pool)
{
	/* NOLINTNEXTLINE(*.Malloc): it cannot follow TAILQ_REMOVE. */
	cell_end(detach(TAILQ_LAST(&pool->standbys, standbys)), "not needed");
}

static void
hand_out(struct pool *pool)
{
	int64_t now = monotonic_ms();
	struct standby *s, *next;
	const struct error *error;
	unsigned int awaited = 0;

	TAILQ_FOREACH_SAFE(s, &pool->standbys, entry, next) {
		if (pool->nwaiters == 0 || !is_usable(s))
			continue;
		serve(pool, detach(s), NULL);
		if (pool->not_before < now)
			pool->not_before = now +
			    (pool->size > 0 || !is_of_template(pool) ?
				    REFILL_DELAY :
				    REFILL_DELAY_EMPTY);
	}
	TAILQ_FOREACH(s, &pool->standbys, entry)
		if (awaited++ < pool->nwaiters)
			/* NOLINTNEXTLINE(*.Malloc): as in drop_standby(). */
			cell_raise_priority(s->cell);

	/* Starting more VMs at once would only slow each of them. */
	while (pool->size < pool->nwaiters && starting < 2 * host.cpus)
		if ((error = hostdisk_lacks_rescue(0)) != NULL)
			serve(pool, NULL, error);
		else if (add_standby(pool, 0) == -1)
			serve(pool, NULL,
			    error_new(
				ERROR_NO_ROOM, "spaced can start no more VMs"));
	while (pool->size > pool->target + pool->nwaiters)
		drop_standby(pool);
}

/* Standbys of templates do not count against the limit on disk. */
static void
take_room(struct room *room, const struct pool *pool, int64_t standbys)
{
	room->memory -= standbys * (int64_t)pool->snapshot->machine.memory;
}

static int
is_over_budget(struct room room, const struct pool *pool)
{
	return (room.memory < 0 || (room.disk < 0 && !is_of_template(pool)));
}

/* A standby that has a waiter is already counted, as that waiter's sandbox. */
static struct room
spare_room(void)
{
	struct room spare = pools_budget();
	const struct pool *pool;

	TAILQ_FOREACH(pool, &pools, entry)
		if (pool->size > pool->nwaiters)
			take_room(&spare, pool, pool->size - pool->nwaiters);
	return (spare);
}

static int
wants_more(const struct pool *pool, struct room spare)
{
	take_room(&spare, pool, 1);
	return (pool->size < pool->target && !is_over_budget(spare, pool) &&
	    hostdisk_lacks(0) == NULL);
}

static void
refill(void)
{
	int64_t now = monotonic_ms(), next = -1;
	struct room spare = spare_room();
	struct pool *pool;

	TAILQ_FOREACH_REVERSE(pool, &pools, pools, entry) {
		for (;
		     is_over_budget(spare, pool) && pool->size > pool->nwaiters;
		     take_room(&spare, pool, -1))
			drop_standby(pool);
	}
	TAILQ_FOREACH(pool, &pools, entry) {
		while (wants_more(pool, spare) && pool->not_before <= now &&
		    starting < (host.cpus + 1) / 2 && add_standby(pool, 1) == 0)
			take_room(&spare, pool, 1);
		if (wants_more(pool, spare) && pool->not_before > now &&
		    (next == -1 || pool->not_before < next))
			next = pool->not_before;
	}

	/* Adding a timeout would cancel a review that is already due. */
	if (next != -1 && !event_pending(review, EV_TIMEOUT, NULL))
		loop_add(review, next - now);
}

static void
balance(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct pool *pool, *next;

	TAILQ_FOREACH_SAFE(pool, &pools, entry, next) {
		if (this_node.is_stopping)
			pool->target = 0;
		hand_out(pool);
		if (pool->target > 0 || pool->nwaiters > 0)
			continue;
		TAILQ_REMOVE(&pools, pool, entry);
		pool->snapshot->pool = NULL;
		snapshot_release(pool->snapshot);
		free(pool);
	}
	refill();
}

int
pools_settled(void)
{
	struct room spare = spare_room();
	const struct pool *pool;

	TAILQ_FOREACH(pool, &pools, entry)
		if (wants_more(pool, spare) ||
		    pool_standbys(pool->snapshot) < pool->size)
			return (0);
	return (1);
}
