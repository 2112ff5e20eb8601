/* The end of a ttl.  It destroys, unless the API was asked to pause instead. */

#include "ipc/loop.h"
#include "core/audit.h"
#include "sandbox/quota.h"
#include "ops/expiry.h"
#include "ops/pause.h"
#include "ops/shutdown.h"

#define BUSY_RETRY 100 /* milliseconds */
#define REASON	   "its ttl ran out"

const char *const expiry_action_names[EXPIRY_SLEEP + 1] = { "destroy", "save",
	"sleep" };

/* Until here the ttl stands, so that after a crash it runs out again. */
static void
on_saved(void *arg, const char *error)
{
	struct sandbox *sb = arg;

	if (error != NULL)
		log_warnx("cannot save sandbox %s: %s", sb->id, error);
	if (sb->state != SANDBOX_ENDED) {
		sandbox_set_expiry(sb, 0);
		sandbox_write(sb);
	}
	if (sb->state == SANDBOX_RUNNING && sb->cell->state == CELL_READY)
		pause_halt(
		    sb, WAKE_NEVER, REASON ", and it could not be saved");
	sandbox_finish(sb);
}

/* What was accepted finishes first.  A rewind would undo a save. */
static int
must_wait(const struct sandbox *sb)
{
	return (sb->busy ||
	    (sb->cell != NULL && sb->cell->state != CELL_READY) ||
	    (sb->expiry_action != EXPIRY_DESTROY && sb->trial != NULL));
}

void
expiry_run(struct sandbox *sb)
{
	if (sb->state == SANDBOX_ENDED)
		return;
	if (must_wait(sb)) {
		loop_add(sb->expiry, BUSY_RETRY);
		return;
	}
	if (sb->expiry_action == EXPIRY_DESTROY ||
	    (sb->state == SANDBOX_FAILED && sb->saved == NULL)) {
		sandbox_destroy(sb, NO_UID, REASON);
		return;
	}
	if (shutdown_has_begun())
		return;
	sandbox_begin(sb);
	sb->wake = WAKE_NEVER;
	if (sb->cell == NULL)
		on_saved(sb, NULL);
	else if (quota_lacks_disk() != NULL)
		on_saved(sb, quota_lacks_disk());
	else
		pause_save(sb, WAKE_NEVER, NO_UID, REASON, on_saved, sb);
}
