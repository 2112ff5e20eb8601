/*
 * Counts of events.  Unprivileged.  Their lines take room as well, so they are
 * written less often as the disk fills.
 */

#include <sys/param.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "tally.h"
#include "writer.h"

#define COUNTERS       16
#define REPEATS_LISTED 10
#define AMPLE_ROOM     (128 * MIB) /* enough to log counts at every tick */

/* In milliseconds. */
#define TICK	   1000
#define QUIET	   3000 /* a gap that ends a run of repeats */
#define TIGHT_WAIT 60000
#define SPENT_WAIT 3600000

struct counter {
	struct buf event;
	int64_t seen;	     /* when it last was */
	unsigned int listed; /* lines in this run */
	uint32_t count;
};

struct tally {
	struct counter counters[COUNTERS];
	struct share *share;
	const char *member;
	struct event *tick;  /* pending while there are counts */
	int64_t first, last; /* when they came */
	unsigned int doublings;
};

static void
log_count(struct tally *t, struct counter *c)
{
	size_t len = c->event.len;
	char text[64];

	if (c->count == 0)
		return;
	snprintf(text, sizeof(text), ",\"%s\":%u", t->member, c->count);
	buf_add_text(&c->event, text);
	share_charge(t->share, writer_add_members(&c->event));
	c->event.len = len;
	c->count = 0;
}

/* With a spent share, both waits double each time that counts are logged. */
static int
is_due(const struct tally *t)
{
	int64_t now = monotonic_ms(), quiet = QUIET;
	int64_t wait = MIN(
	    TICK * (AMPLE_ROOM / (writer_room() + 1)), TIGHT_WAIT);

	return (now - t->last >= quiet << t->doublings ||
	    now - t->first >= MIN(wait << t->doublings, SPENT_WAIT));
}

static void
on_tick(int fd UNUSED, short what UNUSED, void *arg)
{
	struct tally *t = arg;
	int is_spent = share_is_spent(t->share);

	if (!is_spent)
		t->doublings = 0;
	if (writer_trouble() != NULL || !is_due(t)) {
		loop_add(t->tick, TICK);
		return;
	}
	for (size_t i = 0; i < COUNTERS; i++)
		log_count(t, &t->counters[i]);
	if (is_spent && QUIET << t->doublings < SPENT_WAIT)
		t->doublings++;
}

struct tally *
tally_new(struct share *share, const char *member)
{
	struct tally *t = xcalloc(1, sizeof(*t));

	t->share = share;
	t->member = member;
	t->tick = loop_timer(on_tick, t);
	return (t);
}

void
tally_free(struct tally *t)
{
	if (t == NULL)
		return;
	for (size_t i = 0; i < COUNTERS; i++) {
		log_count(t, &t->counters[i]);
		buf_free(&t->counters[i].event);
	}
	loop_free(&t->tick);
	free(t);
}

/* A new event takes the place of the one that was seen longest ago. */
static struct counter *
find(struct tally *t, const struct buf *event)
{
	struct counter *c, *oldest = t->counters;

	for (c = t->counters; c < t->counters + COUNTERS; c++) {
		if (c->event.len == event->len &&
		    memcmp(c->event.data, event->data, event->len) == 0)
			return (c);
		if (c->seen < oldest->seen)
			oldest = c;
	}
	log_count(t, oldest);
	oldest->event.len = oldest->listed = 0;
	buf_add(&oldest->event, event->data, event->len);
	return (oldest);
}

static int
add(struct tally *t, struct counter *c, uint32_t count)
{
	if (count > UINT32_MAX - c->count)
		return (-1);
	c->count += count;
	c->seen = t->last = monotonic_ms();
	if (!evtimer_pending(t->tick, NULL)) {
		t->first = t->last;
		loop_add(t->tick, TICK);
	}
	return (0);
}

int
tally_add(struct tally *t, const struct buf *event, uint32_t count)
{
	return (add(t, find(t, event), count));
}

int
tally_repeat(struct tally *t, const struct buf *event)
{
	struct counter *c = find(t, event);
	int64_t now = monotonic_ms();

	if (now - c->seen >= QUIET)
		c->listed = 0;
	c->seen = now;
	if (c->listed == REPEATS_LISTED)
		return (add(t, c, 1) == 0);
	c->listed++;
	return (0);
}
