/* Stopping in good order. */

#include "create.h"
#include "loop.h"
#include "pause.h"
#include "pool.h"
#include "settings.h"
#include "shutdown.h"
#include "template.h"
#include "trail.h"
#include "trial.h"
#include "util.h"

#define STOPPED	   "spaced was stopped"
#define LOOK_EVERY 5 /* milliseconds */

static struct event *look;
static void (*on_done)(void);
static unsigned int saving;

int
shutdown_has_begun(void)
{
	return (on_done != NULL);
}

static void
on_saved(void *arg, const char *error)
{
	struct sandbox *sb = arg;

	if (error != NULL && sb->cell != NULL)
		cell_end(sb->cell, STOPPED " and could not save it: %s", error);
	saving--;
	sandbox_finish(sb);
}

static void
on_look(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct sandbox *sb;
	int remaining = 0;

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		remaining |= sb->busy || sb->trial != NULL || sb->cell != NULL;
		if (sb->busy || sb->trial != NULL || sb->cell == NULL ||
		    sb->cell->state != CELL_READY || saving == 2 * host.cpus)
			continue;
		saving++;
		sandbox_begin(sb);
		pause_save(sb,
		    sb->state == SANDBOX_RUNNING ? WAKE_AT_START : WAKE_NEVER,
		    NO_UID, STOPPED, on_saved, sb);
	}
	if (remaining)
		loop_add(look, LOOK_EVERY);
	else
		cells_finish(on_done);
}

void
shutdown_begin(void (*done)(void))
{
	struct sandbox *sb;

	on_done = done;
	requests_stop();
	create_retry();
	snapshots_keep();
	templates_stop();
	pools_stop();
	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if ((sb->tie != NULL && !sb->tie_is_renewable) ||
		    sb->state == SANDBOX_STARTING)
			sandbox_destroy(sb, NO_UID, STOPPED);
		trial_interrupt(sb, STOPPED);
	}
	look = loop_timer(on_look, NULL);
	loop_add(look, 0);
}
