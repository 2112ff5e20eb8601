/*
 * Restarts, whether a client asks or the guest reboots.  The VM ends like any
 * other, and its disk is salvaged.  Meanwhile the sandbox is recorded as failed
 * and to be woken at start, so that a crash only delays the boot.
 */

#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/audit.h"
#include "core/hostdisk.h"
#include "cell/guest.h"
#include "sandbox/restore.h"
#include "ops/restart.h"
#include "ops/shutdown.h"
#include "ops/supervisor.h"

#define REBOOTED    "the guest rebooted"
#define REBOOTS_MAX 5 /* in a row, with no client's command between them */

static void
give_up(struct sandbox *sb, const char *error)
{
	char *why = xasprintf("it could not be booted again: %s", error);

	log_info("sandbox %s failed: %s", sb->id, why);
	sb->wake = WAKE_NEVER;
	sandbox_set_state(sb, SANDBOX_FAILED, why);
	sandbox_audit(sb, "end", NO_UID, why, NULL);
	free(why);
}

static void
on_booted(void *arg, const char *error)
{
	struct sandbox *sb = arg;
	struct request *r = sb->restart;

	sb->restart = NULL;
	sb->incoming_memory = 0;
	sb->uses_at_boot = sb->uses;
	if (error == NULL)
		sandbox_audit(sb, "restart", r != NULL ? r->uid : NO_UID,
		    r != NULL ? NULL : REBOOTED,
		    json_pack("{ss}", "snapshot", sb->cell->snapshot->id));
	else if (restart_is_under_way(sb))
		give_up(sb, error);
	if (error == NULL && r != NULL)
		supervisor_start_over(sb);
	if (r != NULL)
		sandbox_conclude(r, "restart", error);
	else
		sandbox_finish(sb);
}

static void
boot(struct sandbox *sb)
{
	if (sb->state == SANDBOX_ENDED)
		on_booted(sb, sb->reason);
	else if (sb->saved == NULL)
		on_booted(sb, "its disk was lost; see spacectl rollback");
	else
		restore(sb, sb->saved, 1, "", on_booted, sb);
}

/* In an exec --rewind, a reboot is a failure like any other. */
int
restart_is_wanted(struct sandbox *sb, const struct cell *cell)
{
	if (sb->restart != NULL)
		return (1);
	if (!cell->has_rebooted || sb->trial != NULL || sb->restoring != NULL)
		return (0);
	if (sb->uses != sb->uses_at_boot)
		sb->reboots = 0;
	return (++sb->reboots <= REBOOTS_MAX);
}

int
restart_is_under_way(const struct sandbox *sb)
{
	return (sb->state == SANDBOX_FAILED && sb->wake == WAKE_AT_START);
}

void
restart_continue(struct sandbox *sb)
{
	if (sb->restoring != NULL)
		return;
	if (sb->restart != NULL)
		boot(sb);
	else if (restart_is_under_way(sb) && !shutdown_has_begun()) {
		sandbox_begin(sb);
		boot(sb);
	}
}

/* A VM that an earlier run was booting may still have the disk. */
static void
await_leftovers(int fd UNUSED, short what UNUSED, void *arg)
{
	static const struct timeval look = { 0, 20000 };

	if (!cells_are_left_over())
		boot(arg);
	else if (event_base_once(loop_base(), -1, EV_TIMEOUT, await_leftovers,
		     arg, &look) == -1)
		fatalx("cannot make a timer");
}

void
restart_recover(struct sandbox *sb)
{
	if (!restart_is_under_way(sb))
		return;
	sandbox_begin(sb);
	await_leftovers(-1, 0, sb);
}

/* A guest that does not answer is restarted all the same. */
static void
on_flushed(void *arg, struct reply *reply UNUSED)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (sb->state == SANDBOX_ENDED) {
		sandbox_conclude(r, "restart", sb->reason);
		return;
	}
	sb->restart = r;
	cell_end(sb->cell, "it was restarted");
}

/* The old VM ends only if there is room to boot a new one. */
void
restart_request(struct request *r)
{
	struct sandbox *sb = r->sandbox;
	const char *why;

	if ((why = hostdisk_lacks_rescue(0)) != NULL) {
		request_refuse(r, "%s", why);
		return;
	}
	sandbox_begin(sb);
	if (sb->cell != NULL)
		guest_flush(sb->cell, on_flushed, r);
	else {
		sb->restart = r;
		boot(sb);
	}
}
