/*
 * Pools of standby cells.  All decisions are made in balance(), straight from
 * the event loop, so callers and callbacks never meet a half-changed pool.
 */

#include <sys/param.h>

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

/*
 * Refills wait, so as not to slow the first command in the cell just taken.  A
 * host that is slow to load a standby is slow at that command too.
 */
#define REFILL_DELAY	   150 /* milliseconds */
#define REFILL_DELAY_EMPTY 30
#define REFILL_DELAY_MAX   1000
#define LOAD_SHARE	   4   /* the delay is a quarter of a load */
#define RETRY_DELAY	   500 /* times the failures in a row */
#define RETRY_DELAY_MAX	   60000
#define START_SLOT_TIME	   10000
#define REHEARSALS	   3
#define BROKEN_AFTER	   3
#define SHRINK_PERIOD	   60000

struct standby {
	TAILQ_ENTRY(standby) entry;
	struct pool *pool;
	struct cell *cell;
	struct event *start_slot; /* set while counted in starting */
	int64_t started;
	int ready, rehearsals;
	uint64_t last_waiter; /* the newest that it was started for, or 0 */
};

struct waiter {
	TAILQ_ENTRY(waiter) entry;
	pool_fn *fn;
	void *arg;
	uint64_t number; /* in order of arrival, from 1 */
};

struct pool {
	TAILQ_ENTRY(pool) entry;
	struct snapshot *snapshot;
	unsigned int least, most; /* standbys to keep */
	unsigned int demand;	  /* standbys that recent bursts call for */
	unsigned int burst;	  /* takes since it was last full */
	unsigned int peak;	  /* the largest burst since it last shrank */
	unsigned int target;	  /* standbys that it wants and has room for */
	unsigned int size, nwaiters;
	uint64_t last_waiter;
	const void *expected; /* a caller that is about to wait, or NULL */
	struct event *shrink;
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

static void
on_shrink(int fd UNUSED, short what UNUSED, void *arg)
{
	struct pool *pool = arg;

	pool->demand = MIN(pool->demand, MAX(pool->peak, pool->demand / 2));
	pool->peak = 0;
	if (pool->demand > 0)
		loop_add(pool->shrink, SHRINK_PERIOD);
	pools_review();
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

		pool->shrink = loop_timer(on_shrink, pool);
		if (!is_of_template(pool))
			pool->not_before = monotonic_ms() + REFILL_DELAY;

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
pool_keep(struct snapshot *snapshot, unsigned int least, unsigned int most)
{
	struct pool *pool = pool_of(snapshot);

	pool->least = least;
	pool->most = most;
}

/* After a miss, a pool grows to what would have served the whole burst. */
static void
note_demand(struct pool *pool)
{
	unsigned int ready = pool_standbys(pool->snapshot);

	if (pool->nwaiters == 0 && ready >= pool->target)
		pool->burst = 0;
	pool->burst = MIN(pool->burst + 1, pool->most);
	pool->peak = MAX(pool->peak, pool->burst);
	if (ready > pool->nwaiters) {
		pool_hits++;
		return;
	}
	pool_misses++;
	pool->demand = MAX(pool->demand, pool->burst);
	if (pool->demand > 0 && !evtimer_pending(pool->shrink, NULL))
		loop_add(pool->shrink, SHRINK_PERIOD);
}

void
pool_take(struct snapshot *snapshot, pool_fn *fn, void *arg)
{
	struct pool *pool = pool_of(snapshot);
	struct waiter *w = xcalloc(1, sizeof(*w));

	*w = (struct waiter){ .fn = fn, arg, ++pool->last_waiter };
	note_demand(pool);
	TAILQ_INSERT_TAIL(&pool->waiters, w, entry);
	pool->nwaiters++;
}

void
pool_expect(struct snapshot *snapshot, const void *arg)
{
	pool_of(snapshot)->expected = arg;
}

void
pool_unexpect(struct snapshot *snapshot, const void *arg)
{
	if (snapshot->pool != NULL && snapshot->pool->expected == arg)
		pool_expect(snapshot, NULL);
}

/* How many cells are needed now, or in a moment. */
static unsigned int
takers(const struct pool *pool)
{
	return (pool->nwaiters + (pool->expected != NULL));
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

unsigned int
pool_wanted(const struct snapshot *snapshot)
{
	const struct pool *pool = snapshot->pool;

	return (
	    pool != NULL ? MAX(pool->least, MIN(pool->demand, pool->most)) : 0);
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
	int64_t calm = (monotonic_ms() - s->started) / LOAD_SHARE;

	s->cell->calm = MIN(MAX(calm, REFILL_DELAY), REFILL_DELAY_MAX);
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

	if (++s->rehearsals < REHEARSALS || takers(s->pool) > 0) {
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

	if (takers(s->pool) > 0)
		become_ready(s);
	else
		guest_claim(cell, "0", "standby", NULL, GUEST_REHEARSE,
		    on_claim_rehearsed, cell);
}

/*
 * A standby's failure fails a waiter only if it was started for that waiter.
 * One that came later may have met it already doomed, and gets a try of its
 * own.
 */
static int
is_awaited(const struct standby *s)
{
	const struct pool *pool = s->pool;

	return (!s->ready && pool->nwaiters >= pool->size &&
	    TAILQ_FIRST(&pool->waiters)->number <= s->last_waiter);
}

static void
on_standby_ended(void *arg, struct cell *cell)
{
	struct standby *s = arg;
	struct pool *pool = s->pool;
	int awaited = is_awaited(s);
	int broken = !s->ready && ++pool->failures == BROKEN_AFTER;
	int64_t delay = ((int64_t)pool->failures + s->ready) * RETRY_DELAY;

	detach(s);
	pool->not_before = monotonic_ms() +
	    (delay < RETRY_DELAY_MAX ? delay : RETRY_DELAY_MAX);
	if (pool->least > 0)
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
		pool->least = pool->most = 0;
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
	*s = (struct standby){ .pool = pool,
		cell,
		.started = monotonic_ms(),
		.last_waiter = background ? 0 : pool->last_waiter };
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
		if (pool->not_before < now)
			pool->not_before = now +
			    (pool->size > 1 || !is_of_template(pool) ?
				    s->cell->calm :
				    REFILL_DELAY_EMPTY);
		serve(pool, detach(s), NULL);
	}
	TAILQ_FOREACH(s, &pool->standbys, entry)
		if (awaited++ < takers(pool))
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

	/* An expected caller meets any error itself, when it comes. */
	if (pool->size < takers(pool) && starting < 2 * host.cpus &&
	    pool->failures == 0 && hostdisk_lacks(0) == NULL)
		add_standby(pool, 0);
}

/* Standbys of templates do not count against the limit on disk. */
static void
raise_target(struct pool *pool, unsigned int wanted, struct room *spare)
{
	int64_t memory = pool->snapshot->machine.memory;

	if (spare->disk < 0 && !is_of_template(pool))
		return;
	for (; pool->target < wanted && spare->memory >= memory; pool->target++)
		spare->memory -= memory;
}

/*
 * Every pool gets its least before any grows.  A standby that has a waiter is
 * already counted, as that waiter's sandbox.
 */
static void
share_room(void)
{
	struct room spare = pools_budget();
	struct pool *pool;

	TAILQ_FOREACH(pool, &pools, entry) {
		pool->target = 0;
		raise_target(pool, pool->least, &spare);
	}
	TAILQ_FOREACH(pool, &pools, entry)
		raise_target(pool, pool_wanted(pool->snapshot), &spare);
}

static int
wants_more(const struct pool *pool)
{
	return (pool->size < pool->target && hostdisk_lacks(0) == NULL);
}

static void
refill(void)
{
	int64_t now = monotonic_ms(), next = -1;
	struct pool *pool;

	TAILQ_FOREACH(pool, &pools, entry) {
		while (wants_more(pool) && pool->not_before <= now &&
		    starting < (host.cpus + 1) / 2 && add_standby(pool, 1) == 0)
			continue;
		if (wants_more(pool) && pool->not_before > now &&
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

	TAILQ_FOREACH(pool, &pools, entry) {
		if (this_node.is_stopping)
			pool->least = pool->most = 0;
		hand_out(pool);
	}
	share_room();
	TAILQ_FOREACH_SAFE(pool, &pools, entry, next) {
		while (pool->size > pool->target + takers(pool))
			drop_standby(pool);
		if (pool->most > 0 || takers(pool) > 0)
			continue;
		TAILQ_REMOVE(&pools, pool, entry);
		pool->snapshot->pool = NULL;
		snapshot_release(pool->snapshot);
		loop_free(&pool->shrink);
		free(pool);
	}
	refill();
}

int
pools_settled(void)
{
	const struct pool *pool;

	share_room();
	TAILQ_FOREACH(pool, &pools, entry)
		if (wants_more(pool) ||
		    pool_standbys(pool->snapshot) < pool->size)
			return (0);
	return (1);
}
