/* Between running, paused and saved. */

#include <stdlib.h>

#include "base/util.h"
#include "proto/monitor.h"
#include "core/audit.h"
#include "cell/guest.h"
#include "cell/pool.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "ops/diskwatch.h"
#include "ops/pause.h"
#include "ops/restart.h"
#include "ops/supervisor.h"

struct saving {
	struct sandbox *sandbox;
	enum sandbox_wake wake;
	uid_t uid;
	const char *reason;
	char *error;
	done_fn *fn;
	void *arg;
	int ends_ttl;
	int64_t ended_ttl; /* when it would have run out */
};

static void
on_save_over(void *arg, struct reply *reply UNUSED)
{
	struct saving *s = arg;

	s->fn(s->arg, s->error);
	free(s->error);
	free(s);
}

static void
on_kept(void *arg, struct snapshot *snapshot, const char *error)
{
	struct saving *s = arg;
	struct sandbox *sb = s->sandbox;

	if (error != NULL) {
		s->error = xstrdup(error);
		snapshot_replace(&sb->saved, NULL);
		if (sb->wake != WAKE_ON_ROOM)
			sb->wake = WAKE_NEVER;
		if (s->ended_ttl != 0)
			sandbox_set_expiry(sb, s->ended_ttl);
		sandbox_write(sb);
		if (sb->state == SANDBOX_RUNNING && sb->cell->paused &&
		    sb->cell->state == CELL_READY)
			guest_resume(sb->cell, on_save_over, s);
		else
			on_save_over(s, NULL);
		return;
	}
	sandbox_drop_cell(sb, s->reason ? s->reason : "it was saved to disk");
	sandbox_set_state(sb, SANDBOX_SAVED, s->reason);
	sandbox_audit(sb, "pause", s->uid, s->reason,
	    json_pack("{sb ss}", "disk", 1, "snapshot", snapshot->id));
	history_trim(sb, SNAPSHOT_SAVED, 1);
	pools_review();
	on_save_over(s, NULL);
}

static void
on_taken(void *arg, struct snapshot *snapshot, const char *error)
{
	struct saving *s = arg;

	if (error != NULL) {
		on_kept(s, NULL, error);
		return;
	}
	snapshot_replace(&s->sandbox->saved, snapshot);
	s->sandbox->wake = s->wake;
	if (s->ends_ttl) {
		s->ended_ttl = s->sandbox->expires;
		sandbox_set_expiry(s->sandbox, 0);
	}
	history_keep(s->sandbox, snapshot, on_kept, s);
}

static void
save(struct saving how)
{
	struct saving *s = xcalloc(1, sizeof(*s));

	*s = how;
	history_take(s->sandbox, SNAPSHOT_SAVED, on_taken, s);
}

void
pause_save(struct sandbox *sb, enum sandbox_wake wake, uid_t uid,
    const char *reason, done_fn *fn, void *arg)
{
	save((struct saving){ sb, wake, uid, reason, NULL, fn, arg });
}

static void
on_saved(void *arg, const char *error)
{
	sandbox_conclude(arg, "save", error);
}

static void
on_settled(void *arg, struct reply *reply UNUSED)
{
	struct sandbox *sb = arg;

	if (sb->state == SANDBOX_RUNNING && sb->cell->state == CELL_READY)
		guest_trust(sb->cell);
	sandbox_finish(sb);
}

static void
on_paused(void *arg, struct reply *reply)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (reply->error == NULL) {
		sb->wake = WAKE_NEVER;
		sandbox_set_state(sb, SANDBOX_PAUSED, NULL);
		sandbox_audit(sb, "pause", r->uid, NULL, NULL);
	} else if (sb->cell->state == CELL_READY) {
		sandbox_begin(sb);
		guest_resume(sb->cell, on_settled, sb);
	}
	sandbox_conclude(r, "pause", reply->error);
}

void
pause_request(struct request *r)
{
	int to_disk = attrs_number(&r->args, A_DISK, 0) != 0;
	int ends_ttl = to_disk && attrs_count(&r->args, A_TTL) > 0;
	struct sandbox *sb = r->sandbox;
	const char *why;

	if (to_disk && sb->cell != NULL && (why = quota_lacks_disk()) != NULL) {
		request_refuse(r, "%s", why);
		return;
	}
	sandbox_begin(sb);
	if (sb->state == SANDBOX_SAVED) {
		sb->wake = WAKE_NEVER;
		if (ends_ttl)
			sandbox_set_expiry(sb, 0);
		on_saved(r, sandbox_set_state(sb, SANDBOX_SAVED, NULL));
	} else if (to_disk)
		save((struct saving){
		    sb, WAKE_NEVER, r->uid, .fn = on_saved, r, ends_ttl });
	else if (sb->state == SANDBOX_RUNNING)
		guest_pause(sb->cell, GUEST_SYNC, on_paused, r);
	else {
		sb->wake = WAKE_NEVER;
		sandbox_conclude(r, "pause", sandbox_write(sb));
	}
}

/* A VMM that will not obey must not go on running. */
static void
on_held(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (reply->lost) {
		call_monitor(
		    cell, MONITOR_PAUSE, NULL, 0, DRIVE_WAIT, on_held, cell);
		return;
	}
	if (reply->error != NULL)
		cell_end(cell, "cannot drive its VMM: %s", reply->error);
	cell->paused = 1;
	sandbox_finish(cell->arg);
}

/* Its agent is not asked, since a hostile one would stall while it wrote on. */
void
pause_halt(struct sandbox *sb, enum sandbox_wake wake, const char *reason)
{
	sb->wake = wake;
	sandbox_set_state(sb, SANDBOX_PAUSED, reason);
	sandbox_audit(sb, "pause", NO_UID, reason, NULL);
	sync_vm_state(sb);
}

void
sync_vm_state(struct sandbox *sb)
{
	sandbox_begin(sb);
	if ((sb->cell->is_held = sb->state == SANDBOX_PAUSED))
		on_held(sb->cell, &(struct reply){ .lost = 1 });
	else
		guest_resume(sb->cell, on_settled, sb);
}

static void
on_renamed(void *arg, struct reply *reply UNUSED)
{
	sandbox_conclude(arg, "resume", NULL);
}

static void
unpause(struct sandbox *sb, reply_fn *fn, void *arg)
{
	sb->cell->is_held = 0;
	guest_resume(sb->cell, fn, arg);
}

/* Asked to run while space is short, it may grow a little more, to clean up. */
static void
renew_grace(struct sandbox *sb)
{
	sb->cell->disk_mark = 0;
	sb->disk_allowed = sb->cell->disk_used + DISK_GRACE;
}

/* Returns why the VM does not run after all, or NULL. */
static const char *
note_unpaused(struct sandbox *sb, const struct reply *reply, uid_t uid,
    const char *reason)
{
	if (reply->error != NULL)
		return (reply->error);
	if (sb->cell->is_held)
		return (sb->reason);
	sb->wake = WAKE_NEVER;
	sandbox_set_state(sb, SANDBOX_RUNNING, NULL);
	sandbox_audit(sb, "resume", uid, reason, NULL);
	return (NULL);
}

/* The guest is claimed again, since its name or the CA may have changed. */
static void
on_resumed(void *arg, struct reply *reply)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;
	const char *why;

	if ((why = note_unpaused(sb, reply, r->uid, NULL)) != NULL)
		sandbox_conclude(r, "resume", why);
	else
		sandbox_claim_guest(sb, sb->cell, on_renamed, r);
}

static void
on_released(void *arg, struct reply *reply)
{
	struct sandbox *sb = arg;

	if (note_unpaused(sb, reply, NO_UID, "there is room again") != NULL)
		sandbox_finish(sb);
	else
		sandbox_claim_guest(sb, sb->cell, on_settled, sb);
}

void
pause_release(struct sandbox *sb)
{
	sandbox_begin(sb);
	unpause(sb, on_released, sb);
}

static void
audit_resume(const struct sandbox *sb, uid_t uid, const char *reason)
{
	sandbox_audit(sb, "resume", uid, reason,
	    json_pack("{ss sb}", "snapshot", sb->cell->snapshot->id, "cold",
		sb->cell->mode == CELL_COLD));
}

static void
on_restored(void *arg, const char *error)
{
	struct request *r = arg;

	if (error == NULL)
		audit_resume(r->sandbox, r->uid, NULL);
	sandbox_conclude(r, "resume", error);
}

static void
on_revived(void *arg, const char *error)
{
	struct request *r = arg;

	if (error == NULL)
		supervisor_start_over(r->sandbox);
	on_restored(r, error);
}

void
pause_resume(struct request *r)
{
	int cold = attrs_number(&r->args, A_COLD, 0) != 0;
	struct sandbox *sb = r->sandbox;
	const char *why = NULL;

	sandbox_begin(sb);
	if (sb->state == SANDBOX_SAVED)
		restore(sb, sb->saved, cold, "", on_restored, r);
	else if (sb->state == SANDBOX_FAILED)
		restore(sb, sb->saved, 1, "", on_revived, r);
	else if (cold)
		sandbox_conclude(r, "resume",
		    "--cold boots a saved sandbox; see spacectl restart");
	else if (sb->state == SANDBOX_PAUSED &&
	    (why = diskwatch_forbids_running()) == NULL) {
		renew_grace(sb);
		unpause(sb, on_resumed, r);
	} else
		sandbox_conclude(r, "resume", why);
}

static void
on_woken(void *arg, const char *error)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (error != NULL) {
		sandbox_conclude(r, "resume", error);
		return;
	}
	audit_resume(sb, r->uid, "it is used again");
	TAILQ_INSERT_HEAD(&sb->parked, r, entry);
	sandbox_finish(sb);
}

void
pause_wake(struct request *r)
{
	sandbox_begin(r->sandbox);
	restore(r->sandbox, r->sandbox->saved, 0, "", on_woken, r);
}

static void
on_woken_at_start(void *arg, const char *error)
{
	struct sandbox *sb = arg;

	if (error == NULL)
		audit_resume(sb, NO_UID, "spaced has started");
	else if (sb->state == SANDBOX_SAVED) {
		log_warnx("cannot resume sandbox %s: %s", sb->id, error);
		sandbox_set_state(sb, SANDBOX_SAVED, error);
	}
	sandbox_finish(sb);
}

void
pause_wake_all(void)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (sb->wake != WAKE_AT_START || sb->cell != NULL ||
		    sb->restoring != NULL)
			continue;
		if (sb->state == SANDBOX_SAVED) {
			sandbox_begin(sb);
			restore(sb, sb->saved, 0, "", on_woken_at_start, sb);
		} else
			restart_recover(sb);
	}
}
