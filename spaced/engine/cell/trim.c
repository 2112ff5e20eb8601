/*
 * Trimming, one layer at a time.  It punches holes, so it needs no free space
 * and can be cut short anywhere.
 *
 * A layer's viewers are the nearest used layers above it.  Whatever is made
 * later rests on one of them, or is a merge that hides as much, so a block that
 * no viewer sees is never wanted again.  The database is synced after they are
 * listed, or a power cut could bring back a snapshot that is not among them.
 */

#include <sys/param.h>

#include <fcntl.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/vmmd.h"
#include "cell/trim.h"
#include "cell/worker.h"

static struct worker worker;
static struct event *timer;
static int is_stopped;

/* What is under way.  The layers are pinned. */
static struct layer *target, **viewers;
static size_t nviewers, next_viewer;
static enum part part;
static int is_seen; /* that part, by any of them */

static void on_timer(int, short, void *);

void
trim_schedule(void)
{
	if (timer == NULL)
		timer = loop_timer(on_timer, NULL);
	if (target == NULL)
		loop_add(timer, 0);
}

static void
add_viewer(struct layer *l)
{
	viewers = xreallocarray(viewers, nviewers + 1, sizeof(struct layer *));
	viewers[nviewers++] = layer_pin(l);
}

/* A child that has no index yet may show all that its base does. */
static int
is_viewer(const struct layer *l)
{
	const struct layer *child;

	TAILQ_FOREACH(child, &l->children, sibling)
		if (!child->is_recorded || child->is_raw[PART_DISK])
			return (1);
	return (l->users > 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): stacks have a greatest depth. */
static void
find_viewers(struct layer *l)
{
	struct layer *child;

	if (is_viewer(l))
		add_viewer(l);
	else
		TAILQ_FOREACH(child, &l->children, sibling)
			find_viewers(child);
}

static int
rests_on_target(const struct layer *l)
{
	if (part >= layer_parts(l))
		return (0);
	while (l != NULL && l != target)
		l = layer_beneath(l, part);
	return (l != NULL);
}

static void
finish(const struct error *error)
{
	if (error != NULL)
		log_warnx("cannot trim layer %s: %s", target->id, error->text);
	layer_measure(target);
	if (!target->is_broken)
		layer_record(target);
	while (nviewers > 0)
		layer_unpin(viewers[--nviewers]);
	layer_unpin(target);
	target = NULL;
	snapshots_apportion();
	trim_schedule();
}

static void
punch(struct orders *o)
{
	saver_give(
	    o, SAVER_TARGET, layer_open(target, part_name(part), O_RDWR));
	if (is_seen)
		saver_give_stack(o, target, target->base, part);
	saver_job(o, is_seen ? SAVER_TRIM : SAVER_EMPTY,
	    (struct saver_job){ target->lengths[part] });
}

/* The saver is asked after each viewer, so that few files are in flight. */
static void
advance(void *arg UNUSED, const struct error *error, size_t culprit UNUSED)
{
	struct orders *o;

	if (error != NULL || part == layer_parts(target)) {
		finish(error);
		return;
	}
	o = worker_orders(&worker);
	while (next_viewer < nviewers && !rests_on_target(viewers[next_viewer]))
		next_viewer++;
	if (next_viewer < nviewers) {
		saver_give_stack(o, viewers[next_viewer++], target->base, part);
		saver_job(o, SAVER_SEE, (struct saver_job){ 0 });
		is_seen = 1;
	} else {
		if (target->lengths[part] > 0)
			punch(o);
		next_viewer = is_seen = 0;
		part++;
	}
	worker_await(&worker, advance, NULL);
}

static void
on_synced(void *arg UNUSED, const struct error *error)
{
	if (!is_stopped)
		advance(NULL, error, 0);
}

void
trim_stop(void)
{
	is_stopped = 1;
	worker_stop(&worker);
	if (target != NULL)
		finish(NULL);
}

static void
on_timer(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct layer *l, *first = NULL;
	int64_t now = monotonic_ms();

	TAILQ_FOREACH(l, &layers, entry) {
		if (l->trim_at != 0 && is_viewer(l))
			l->trim_at = 0;
		if (l->trim_at != 0 &&
		    (first == NULL || l->trim_at < first->trim_at))
			first = l;
	}
	if (first == NULL || first->trim_at > now || is_stopped) {
		worker_stop(&worker);
		if (first != NULL && !is_stopped)
			loop_add(timer, first->trim_at - now);
		return;
	}
	first->trim_at = 0;
	find_viewers(target = layer_pin(first));
	part = PART_DISK;
	next_viewer = is_seen = 0;
	vmmd_sync_database(on_synced, NULL);
}
