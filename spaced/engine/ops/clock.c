/*
 * Guests' clocks.  A guest has no time server, and its clock drifts, and stands
 * still while the host sleeps.  So each is told the time once a minute, and all
 * at once when the host's own wall clock jumps.
 */

#include <stdlib.h>

#include "ipc/loop.h"
#include "cell/guest.h"
#include "ops/ops.h"

#define TICK  1000 /* milliseconds */
#define TURNS 60   /* guests take turns, so that they do not all wake at once */
#define JUMP  500

static struct event *tick;
static int64_t skew; /* of the host's wall clock from its monotonic one */

static void
tell(struct sandbox *sb)
{
	if (sb->state == SANDBOX_RUNNING && TAILQ_EMPTY(&sb->running) &&
	    sb->cell->state == CELL_READY)
		guest_tell_time(sb->cell);
}

void
clocks_set(void)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		tell(sb);
}

static void
on_tick(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	static unsigned int turn;
	int64_t last = skew;
	struct sandbox *sb;

	skew = wall_ms() - monotonic_ms();
	turn = (turn + 1) % TURNS;
	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->cell != NULL &&
		    (sb->cell->number % TURNS == turn ||
			llabs(skew - last) > JUMP))
			tell(sb);
	loop_add(tick, TICK);
}

void
clocks_start(void)
{
	skew = wall_ms() - monotonic_ms();
	tick = loop_timer(on_tick, NULL);
	loop_add(tick, TICK);
}
