/*
 * One sequence: seeded requests and faults; then calm, in which all must come
 * to rest; then the destruction of everything, which must leave nothing.
 */

#include <bsd/string.h>
#include <string.h>

#include "proto/parent.h"
#include "core/db.h"
#include "core/node.h"
#include "sandbox/history.h"
#include "sandbox/volume.h"
#include "oracle.h"

#define CONNS	 4
#define MADE_MAX 4	/* sandboxes, after which no more are asked for */
#define PATIENCE 600000 /* milliseconds */

static struct client *conns[CONNS];
static struct {
	unsigned int faults; /* a mask of those that strike between requests */
	int is_supervised, has_timers, has_volume, has_history;
} plan;

static void
start_engine(void)
{
	watch_suspend();
	clients_forget();
	memset(conns, 0, sizeof(conns));
	engine_reset();
	loop_reset();
	engine_start();
	services_connect();
	host_connect();
	database_sync(); /* which is the first that it asks of vmmd */
	watch_resume();
	heap_mark();
}

static void
begin_stop(void)
{
	TRACE("SIGTERM");
	totals.stops++;
	deliver(parent, ENGINE_STOP, 0, -1, NULL, 0);
}

static void
finish_stop(int64_t began)
{
	while (!has_stopped)
		CHECK(loop_step() && world.now < began + PATIENCE,
		    "the stop never finishes");
	check_stopped(began);
}

static struct client *
connection(size_t i)
{
	if (conns[i] == NULL || !conns[i]->is_open)
		conns[i] = client_open();
	return (conns[i]);
}

static void
await_answer(const struct client *c)
{
	while (c->is_waiting)
		CHECK(loop_step() && world.now < c->asked_at + PATIENCE,
		    "a %s is never answered", verb_names[c->ask.verb]);
}

static struct ask
plain(enum verb verb, struct box *b)
{
	return ((struct ask){ verb, b, .ttl = -1, -1 });
}

static void
ask_and_wait(struct client *c, struct ask a)
{
	client_ask(c, &a);
	await_answer(c);
}

static void
pick_snapshot(char id[ID_SIZE])
{
	const struct snapshot *s;
	unsigned int n = 0;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->listed && below(++n) == 0)
			strlcpy(id, s->id, ID_SIZE);
}

/* Mostly so short that it runs out amid the operations that follow. */
static int64_t
pick_time(unsigned int odds)
{
	if (!plan.has_timers || below(odds) != 0)
		return (-1);
	return (1 + below(below(2) ? 150 : 900));
}

static const char *
pick_name(void)
{
	return ((const char *[]){ "a", "b", NULL, NULL }[below(4)]);
}

static struct ask
pick_create(void)
{
	struct ask a = plain(CREATE, NULL);

	if (below(3) == 0)
		pick_snapshot(a.snapshot);
	if (a.snapshot[0] == '\0')
		a.template = plan.is_supervised ? "supervised" : "default";
	else
		a.is_cold = below(4) == 0;
	a.name = pick_name();
	a.ttl = pick_time(3);
	a.idle = pick_time(3);
	a.has_history = plan.has_history && below(4) != 0;
	a.is_tied = below(16) == 0;
	a.saves_at_expiry = below(3) != 0;
	if (plan.has_volume && (nboxes == 0 || below(4) != 0)) {
		a.volume = nboxes == 0 || below(2) ? "v:/v" : "v:/v:ro";
		a.is_tied |= below(4) == 0;
	}
	return (a);
}

static enum verb
pick_verb(const struct client *c)
{
	static const enum verb verbs[] = { CREATE, BRANCH, EXEC, EXEC, SET, SET,
		GROUPS, PAUSE, PAUSE, SAVE, SAVE, RESUME, RESUME, RESTART,
		SNAPSHOT, SNAPSHOT, FORGET, ROLLBACK, ROLLBACK, REWIND_BEGIN,
		REWIND_BEGIN, REWIND_BEGIN, DESTROY };
	static const enum verb of_history[] = { EXEC, EXEC, UNDO, UNDO, BRANCH,
		PROMOTE, PROMOTE };
	enum verb verb = verbs[below(nitems(verbs))];

	if (c->rewinding != NULL && (verb == REWIND_BEGIN || below(2)))
		return (below(3) ? REWIND_UNDO : REWIND_KEEP);
	if (nboxes == 0)
		return (CREATE);
	if (plan.has_volume && below(4) == 0)
		verb = below(3) ? CREATE : DESTROY;
	if (plan.has_history && below(2) == 0)
		verb = of_history[below(nitems(of_history))];
	return (verb <= BRANCH && nboxes >= MADE_MAX ? EXEC : verb);
}

static void
ask_anything(struct client *c)
{
	struct ask a = plain(
	    pick_verb(c), &boxes[below(2) ? 0 : below(nboxes)]);

	switch (a.verb) {
	case CREATE:
		a = pick_create();
		break;
	case BRANCH:
		a.count = 1 + (below(4) == 0);
		a.ttl = pick_time(4);
		break;
	case SET:
		a.name = pick_name();
		a.ttl = below(8) ? pick_time(2) : 0;
		a.idle = below(8) ? pick_time(3) : 0;
		break;
	case EXEC:
		a.timeout = below(3) ? 0 : 1 + below(200);
		break;
	case GROUPS:
		a.name = below(2) ? "web" : NULL;
		break;
	case SAVE:
		a.ttl = below(4) ? -1 : 0;
		break;
	case RESUME:
		a.is_cold = below(8) == 0;
		break;
	case SNAPSHOT:
		a.name = pick_name();
		break;
	case FORGET:
		a.box = NULL;
		strlcpy(a.snapshot, "none", sizeof(a.snapshot));
		pick_snapshot(a.snapshot);
		break;
	case ROLLBACK:
		if (below(3))
			pick_snapshot(a.snapshot);
		a.is_cold = below(6) == 0;
		break;
	case UNDO:
		a.step = below(2) ? 0 : 1 + below(4);
		a.is_cold = below(6) == 0;
		break;
	case PROMOTE:
		a.box = &boxes[nboxes - 1];
		a.is_cold = below(6) == 0;
		break;
	case REWIND_KEEP:
	case REWIND_UNDO:
		a.box = c->rewinding;
		break;
	default:
		break;
	}
	client_ask(c, &a);
}

static void
free_space(void)
{
	if (world.is_disk_full) {
		TRACE("there is room again");
		world.troubled_until = world.now + 1000;
	}
	world.is_disk_full = 0;
	services_limit_disk(0);
}

static void
strike(void)
{
	static const enum fault faults[] = { FAULT_DEATH, FAULT_REBOOT,
		FAULT_MONITOR, FAULT_FULL_DISK, FAULT_LIMIT, FAULT_SICKNESS,
		FAULT_CRASH };
	enum fault fault;

	do
		fault = faults[below(nitems(faults))];
	while (!(plan.faults & 1U << fault));
	if (fault == FAULT_CRASH) {
		fault_note(fault);
		start_engine();
	} else if (fault == FAULT_LIMIT) {
		fault_note(fault);
		world.is_disk_full = 1;
		world.disk_left = 64 * GIB;
		services_limit_disk(1);
	} else
		host_strike(fault);
}

/* Few kinds of fault in each sequence reach further than all in every one. */
static void
make_plan(void)
{
	static const unsigned int rates[FAULTS] = { [FAULT_WRITE] = 200,
		[FAULT_SYNC] = 300,
		[FAULT_MONITOR] = 100,
		[FAULT_SAVER] = 100,
		[FAULT_START] = 200,
		[FAULT_FILE] = 200,
		[FAULT_REFUSAL] = 100,
		[FAULT_HANG] = 30 };
	int is_calm = below(5) == 0;

	plan.faults = 0;
	for (enum fault f = 0; f < FAULTS && !is_calm; f++) {
		if (below(f == FAULT_WRITE || f == FAULT_DEATH ? 2 : 5) != 0)
			continue;
		world.rate[f] = rates[f] / (1 + below(3));
		if (rates[f] == 0 || f == FAULT_MONITOR)
			plan.faults |= 1U << f;
	}
}

static void
step(void)
{
	static const unsigned int waits[] = { 0, 0, 4, 20, 20, 60, 150, 1200 };
	unsigned int wait = waits[below(nitems(waits))];
	struct client *c;

	if (wait > 0)
		loop_until(world.now + below(wait));
	if (has_stopped)
		return;
	if (world.is_disk_full && below(3) == 0)
		free_space();
	if (plan.faults != 0 && below(4) == 0)
		strike();
	else if ((c = connection(below(CONNS)))->is_waiting ? below(3) == 0 :
							      below(16) == 0)
		client_close(c);
	else if (!c->is_waiting)
		ask_anything(c);
}

/* Clients end their rewinds, for which others may be waiting. */
static void
end_rewinds(void)
{
	struct client *c;
	struct ask a;

	for (size_t i = 0; i < CONNS; i++) {
		if ((c = conns[i]) == NULL || !c->is_open ||
		    c->rewinding == NULL)
			continue;
		a = plain(below(2) ? REWIND_UNDO : REWIND_KEEP, c->rewinding);
		if (c->is_waiting)
			client_close(c);
		else
			client_ask(c, &a);
	}
}

static void
come_to_rest(void)
{
	int64_t deadline = world.now + PATIENCE;
	const char *work;

	TRACE("faults are over");
	memset(world.rate, 0, sizeof(world.rate));
	free_space();
	host_heal();
	for (int64_t wait = 20; (work = unfinished_work()) != NULL;
	     wait += wait < 1000 ? wait / 2 : below(100)) {
		CHECK(world.now < deadline, "%s is awaited for ever", work);
		end_rewinds();
		loop_until(world.now + wait);
	}
}

static void
destroy_all(void)
{
	struct ask a = plain(FORGET, NULL);
	struct client *c;

	for (size_t i = 0; i < CONNS; i++)
		if (conns[i] != NULL && conns[i]->is_open)
			client_close(conns[i]);
	c = connection(0);
	for (size_t i = 0; i < nboxes; i++)
		if (boxes[i].state != SANDBOX_ENDED)
			ask_and_wait(c, plain(DESTROY, &boxes[i]));
	for (pick_snapshot(a.snapshot); a.snapshot[0] != '\0';
	     pick_snapshot(a.snapshot)) {
		ask_and_wait(c, a);
		a.snapshot[0] = '\0';
	}
	client_close(c);
	if (plan.has_volume) {
		come_to_rest();
		watch_invariants();
		CHECK(volume_remove(TAILQ_FIRST(&volumes)) == NULL,
		    "the volume cannot be removed");
	}
}

static void
check_nothing_is_left(void)
{
	struct sandbox *sb, *next;
	const struct snapshot *s;
	int64_t began = world.now;

	deliver(parent, ENGINE_STOP, 0, -1, NULL, 0);
	finish_stop(began);
	nboxes = 0;

	/* A record that could not be deleted keeps its volumes' contents. */
	while (world.has_orphan_folders &&
	    TAILQ_FIRST(&snapshots)->kind == SNAPSHOT_VOLUME)
		snapshot_release(TAILQ_FIRST(&snapshots));

	/* Errors are freed at the next turn. */
	loop_halt(0);
	loop_until(world.now);
	TAILQ_FOREACH_SAFE(sb, &sandboxes, entry, next) {
		sandbox_observer->freed(sb);
		sandbox_free(sb);
	}
	TAILQ_FOREACH(s, &snapshots, entry)
		CHECK(s->kind == SNAPSHOT_TEMPLATE && s->holds == 1,
		    "snapshot %s, of kind %s, has %u holds", s->id,
		    snapshot_kind_name(s), s->holds);
	storage_check_leaks();
	heap_check_leaks();
}

static void
run_random(void)
{
	unsigned int steps = 3 + below(below(8) ? 10 : 40);
	int64_t began;

	plan.is_supervised = below(4) == 0;
	plan.has_timers = below(2);
	ask_and_wait(connection(0), pick_create());
	make_plan();
	while (steps-- > 0)
		step();
	if (below(5) != 0)
		return;
	began = world.now;
	begin_stop();
	plan.faults &= ~(1U << FAULT_CRASH);
	for (steps = below(3); steps > 0; steps--)
		step();
	finish_stop(began);
	start_engine();
}

/* A ttl that saves runs out during an exec --rewind, which is then undone. */
static void
run_expiry_in_rewind(void)
{
	struct ask a = plain(CREATE, NULL);
	struct client *c = connection(0);

	a.ttl = 5000;
	a.saves_at_expiry = 1;
	ask_and_wait(c, a);
	ask_and_wait(c, plain(REWIND_BEGIN, boxes));
	loop_until(world.now + 2 * a.ttl);
	CHECK(boxes->state == SANDBOX_RUNNING, "the command is cut short");
	ask_and_wait(c, plain(REWIND_UNDO, boxes));
	come_to_rest();
	CHECK(boxes->state == SANDBOX_SAVED, "the ttl is lost");
}

/* The supervisor takes a checkpoint, and returns to it three times. */
static void
run_supervision(void)
{
	struct ask a = plain(CREATE, NULL);
	unsigned int changes;

	a.template = "supervised";
	ask_and_wait(connection(0), a);
	loop_until(world.now + 5000);
	CHECK(history_latest(boxes->sandbox, SNAPSHOT_CHECKPOINT, NULL) != NULL,
	    "no checkpoint is taken");
	for (int i = 0; i < 3; i++) {
		changes = boxes->changes;
		host_strike(i ? FAULT_DEATH : FAULT_SICKNESS);

		/* The last time, the dead VM's disk cannot be salvaged. */
		world.rate[FAULT_FILE] = i == 2 ? 1000 : 0;
		loop_until(world.now + 200);
		world.rate[FAULT_FILE] = 0;
		loop_until(world.now + 20000);
		CHECK(
		    boxes->state == SANDBOX_RUNNING && boxes->changes > changes,
		    "the supervisor does not return to its checkpoint");
	}
}

/* A saved sandbox's destroy is not recorded, but the end of its snapshot is. */
static void
run_lost_record(void)
{
	char saved[ID_SIZE];

	ask_and_wait(connection(0), plain(CREATE, NULL));
	ask_and_wait(connection(0), plain(SAVE, boxes));
	come_to_rest();
	strlcpy(saved, boxes->sandbox->saved->id, sizeof(saved));
	world.rate[FAULT_WRITE] = 1000;
	ask_and_wait(connection(0), plain(DESTROY, boxes));
	world.rate[FAULT_WRITE] = 0;
	db_delete(SNAPSHOTS, saved);
	fault_note(FAULT_CRASH);
	start_engine();
	come_to_rest();
	CHECK(boxes->state == SANDBOX_FAILED, "it has not failed");
}

void
sequence_run(uint64_t seed)
{
	heap_clear();
	chance_seed(seed);
	nboxes = 0;
	clients_reset();
	host_reset();
	storage_reset();
	services_make_templates();
	services_limit_disk(0);
	world.pool = seed > 1 && below(4) == 0;
	start_engine();
	if ((plan.has_volume = seed % 4 == 3))
		volume_add("agents", "v", GIB, &(struct volume *){ NULL });
	plan.has_history = seed % 3 == 2;
	if (seed == 0)
		run_expiry_in_rewind();
	else if (seed == 1)
		run_supervision();
	else if (seed == 2)
		run_lost_record();
	else
		run_random();
	come_to_rest();
	destroy_all();
	check_nothing_is_left();
}
