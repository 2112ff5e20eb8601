/* Stopping in good order. */

#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/audit.h"
#include "core/hostdisk.h"
#include "core/settings.h"
#include "cell/guest.h"
#include "cell/pool.h"
#include "cell/template.h"
#include "ops/create.h"
#include "ops/pause.h"
#include "ops/rewind.h"
#include "ops/shutdown.h"

#define STOPPED	   "spaced was stopped"
#define LOOK_EVERY 5 /* milliseconds */

static struct event *look;
static void (*on_done)(void);
static unsigned int saving, unsaved;

int
shutdown_has_begun(void)
{
	return (on_done != NULL);
}

void
shutdown_note_failure(const struct sandbox *sb, const char *reason)
{
	if (!shutdown_has_begun())
		return;
	log_warnx("sandbox %s was not saved, so only its disk is kept, for "
		  "spacectl resume to boot: %s",
	    sb->id, reason);
	unsaved++;
}

unsigned int
shutdown_unsaved(void)
{
	return (unsaved);
}

/* A sandbox that could not be saved, while its guest flushes its disk. */
struct flushing {
	struct sandbox *sandbox;
	char *error;
};

/* The end of its cell keeps the disk, which needs no space. */
static void
on_flushed(void *arg, struct reply *reply)
{
	struct flushing *f = arg;

	cell_end(f->sandbox->cell, STOPPED " and could not save it%s: %s",
	    reply != NULL && reply->status == 1 ?
		"" :
		", nor flush its guest's last writes",
	    f->error);
	sandbox_finish(f->sandbox);
	free(f->error);
	free(f);
}

static void
on_saved(void *arg, const char *error)
{
	struct sandbox *sb = arg;
	struct flushing *f;

	saving--;
	if (error == NULL || sb->state == SANDBOX_ENDED) {
		sandbox_finish(sb);
		return;
	}
	f = xcalloc(1, sizeof(*f));
	*f = (struct flushing){ sb, xstrdup(error) };
	if (sb->cell->state == CELL_READY)
		guest_flush(sb->cell, on_flushed, f);
	else
		on_flushed(f, NULL);
}

/* Each save frees its cell's disk, so with little room they take turns. */
static int
must_take_turns(const struct sandbox *sb)
{
	uint64_t most = 2 * sb->memory + sb->cell->disk_used;

	return (saving == 2 * host.cpus ||
	    (saving > 0 && hostdisk_lacks((saving + 1) * most) != NULL));
}

static void
on_look(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct sandbox *sb;
	int remaining = 0;

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		remaining |= sb->busy || sb->trial != NULL || sb->cell != NULL;
		if (sb->busy || sb->trial != NULL || sb->cell == NULL ||
		    sb->cell->state != CELL_READY || must_take_turns(sb))
			continue;
		saving++;
		sandbox_begin(sb);
		pause_save(sb,
		    sb->state == SANDBOX_RUNNING || sb->wake == WAKE_ON_ROOM ?
			WAKE_AT_START :
			WAKE_NEVER,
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
		rewind_interrupt(sb, STOPPED);
	}
	look = loop_timer(on_look, NULL);
	loop_add(look, 0);
}
