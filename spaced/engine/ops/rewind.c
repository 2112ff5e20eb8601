/* Trials.  A sandbox has one at a time, so that none undoes another's work. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/audit.h"
#include "core/value.h"
#include "cell/capture.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/restore.h"
#include "ops/pause.h"
#include "ops/rewind.h"
#include "ops/shutdown.h"

#define LOOK_EVERY 10 /* milliseconds, while its sandbox is busy */
#define REWOUND	   "it was rewound"

struct trial {
	struct sandbox *sandbox; /* NULL once it is cancelled */
	char *cancelled;	 /* why it was */
	struct snapshot *checkpoint;
	uid_t uid;

	struct conn *conn;	 /* until the verdict */
	struct request *request; /* that gave it, if any did */
	char *failure;
	struct event *rewind;
	int rewinding;
	int is_recovering, is_cold; /* after a crash */
};

static void
answer(void *arg, const char *error)
{
	struct trial *t = arg;

	if (t->request != NULL && error != NULL)
		request_fail(t->request, "%s", error);
	else if (t->request != NULL)
		request_reply(
		    t->request, json_pack("{sb}", "rewound", t->rewinding));
	loop_free(&t->rewind);
	free(t->cancelled);
	free(t->failure);
	free(t);
}

/* Returns why its record may still name the checkpoint, or NULL. */
static const char *
forget_checkpoint(struct sandbox *sb)
{
	struct snapshot *checkpoint = sb->checkpoint;
	const char *why;

	sb->checkpoint = NULL;
	why = sandbox_write(sb);
	snapshot_release(checkpoint);
	return (why);
}

static const char *
leave_sandbox(struct trial *t)
{
	struct sandbox *sb = t->sandbox;

	t->sandbox = NULL;
	sb->trial = NULL;
	requests_retry(&sb->parked);
	snapshot_replace(&t->checkpoint, NULL);
	return (forget_checkpoint(sb));
}

/* The client hears of success once no crash could rewind its work. */
static void
finish(struct trial *t, const char *error)
{
	struct sandbox *sb = t->sandbox;
	const char *why = sb != NULL ? leave_sandbox(t) : NULL;

	if (sb != NULL && error == NULL && why == NULL)
		sandbox_persist(sb, answer, t);
	else
		answer(t, error != NULL ? error : why);
}

void
rewind_cancel(struct sandbox *sb, const char *reason)
{
	if (sb->trial == NULL || sb->trial->rewinding)
		return;
	sb->trial->cancelled = xstrdup(reason);
	leave_sandbox(sb->trial);
	sandbox_persist(sb, NULL, NULL);
}

/*
 * The checkpoint is the only way back, so it is listed for a later rollback.
 * The sandbox is paused, so that nobody takes its half-done state for sound.
 */
static void
give_up(struct trial *t, const char *error)
{
	struct sandbox *sb = t->sandbox;
	char *why = xasprintf("it could not be rewound: %s; to try again, roll "
			      "it back to snapshot %s",
	    error, t->checkpoint->id);

	log_warnx("sandbox %s: %s", sb->id, why);
	t->checkpoint->kind = SNAPSHOT_CHECKPOINT;
	history_list(t->checkpoint);
	sb->wake = WAKE_NEVER;
	if (sb->state == SANDBOX_RUNNING && sb->cell->state == CELL_READY)
		pause_halt(sb, WAKE_NEVER, why);
	else
		sandbox_set_state(sb, sb->state, why);
	finish(t, why);
	free(why);
}

/* The record goes on naming the checkpoint, so the next start tries again. */
static void
put_off(struct trial *t, const char *error)
{
	t->sandbox->trial = NULL;
	snapshot_release(t->checkpoint);
	answer(t, error);
}

/* If the command killed the guest, nobody wants the disk that it left. */
static void
drop_disk(const struct trial *t)
{
	struct snapshot *s = history_latest(t->sandbox, SNAPSHOT_DISK, NULL);

	if (s != NULL && s->created >= t->checkpoint->created)
		history_unlist(s);
}

static void
on_rewound(void *arg, const char *error)
{
	struct trial *t = arg;
	struct sandbox *sb = t->sandbox;

	/* A power cut damages the checkpoint's memory, but not its disk. */
	if (error != NULL && t->is_recovering && !t->is_cold &&
	    sb->state != SANDBOX_ENDED) {
		t->is_cold = 1;
		restore(sb, t->checkpoint, 1, REWOUND, on_rewound, t);
		return;
	}
	sandbox_audit(sb, "rewind", t->uid, t->failure,
	    json_pack("{ss sb so}", "snapshot", t->checkpoint->id, "ok",
		error == NULL, "error", json_text(error)));
	if (error == NULL)
		drop_disk(t);
	if (error == NULL || sb->state == SANDBOX_ENDED)
		finish(t, error);
	else if (shutdown_has_begun())
		put_off(t, error);
	else
		give_up(t, error);
	sandbox_finish(sb);
}

static void
on_rewind(int fd UNUSED, short what UNUSED, void *arg)
{
	struct trial *t = arg;

	if (t->sandbox == NULL)
		finish(t, t->cancelled);
	else if (t->sandbox->busy)
		loop_add(t->rewind, LOOK_EVERY);
	else {
		t->rewinding = 1;
		sandbox_begin(t->sandbox);
		restore(t->sandbox, t->checkpoint, 0, REWOUND, on_rewound, t);
	}
}

static void
pass_verdict(struct trial *t, struct request *r, const char *failure)
{
	t->conn->trial = NULL;
	t->conn = NULL;
	t->request = r;
	if (failure == NULL) {
		finish(t, NULL);
		return;
	}
	t->failure = xstrdup(failure);
	t->rewind = loop_timer(on_rewind, t);
	on_rewind(-1, 0, t);
}

void
rewind_end(struct request *r)
{
	if (r->conn->trial == NULL)
		request_fail(r, "this connection has begun no trial");
	else
		pass_verdict(r->conn->trial, r, attrs_string(&r->args, A_TEXT));
}

void
rewind_abandon(struct conn *conn)
{
	if (conn->trial != NULL)
		pass_verdict(conn->trial, NULL, "its client has gone");
}

void
rewind_interrupt(struct sandbox *sb, const char *reason)
{
	if (sb->trial != NULL && sb->trial->conn != NULL)
		pass_verdict(sb->trial, NULL, reason);
}

static struct trial *
rewind_new(struct sandbox *sb, uid_t uid, struct conn *conn)
{
	struct trial *t = sb->trial = xcalloc(1, sizeof(*t));

	*t = (struct trial){ sb, NULL, snapshot_hold(sb->checkpoint), uid,
		conn };
	return (t);
}

void
rewind_recover(struct sandbox *sb)
{
	struct trial *t = rewind_new(sb, NO_UID, NULL);

	t->is_recovering = 1;
	t->failure = xstrdup("spaced ended during the command");
	t->rewind = loop_timer(on_rewind, t);
	on_rewind(-1, 0, t);
}

int
rewind_is_recovering(const struct sandbox *sb)
{
	return (sb->trial != NULL && sb->trial->is_recovering);
}

static void
on_recorded(struct request *r, const char *error)
{
	if (error == NULL && r->conn != NULL && !shutdown_has_begun())
		r->conn->trial = rewind_new(r->sandbox, r->uid, r->conn);
	else if (r->sandbox->checkpoint != NULL) {
		forget_checkpoint(r->sandbox);
		sandbox_persist(r->sandbox, NULL, NULL);
	}
	sandbox_conclude(r, "checkpoint", error);
}

static void
on_committed(void *arg, struct reply *reply)
{
	struct request *r = arg;

	saver_dismiss(r->sandbox->cell);
	on_recorded(r, reply->error);
}

/* The record names the checkpoint before the command may begin. */
static void
on_taken(void *arg, struct snapshot *checkpoint, const char *error)
{
	struct request *r = arg;
	struct sandbox *sb = r->sandbox;

	if (error == NULL) {
		snapshot_replace(&sb->checkpoint, checkpoint);
		error = sandbox_write(sb);
	}
	if (error == NULL && sandbox_is_durable(sb))
		capture_commit_disk(sb->cell, checkpoint, on_committed, r);
	else
		on_recorded(r, error);
}

void
rewind_begin(struct request *r)
{
	const char *why;

	if (r->conn->trial != NULL)
		request_fail(r, "this connection has a trial to judge first");
	else if (r->sandbox->trial != NULL)
		request_park(r, &r->sandbox->parked);
	else if ((why = quota_lacks_disk()) != NULL)
		request_refuse(r, "%s", why);
	else {
		sandbox_begin(r->sandbox);
		history_take(r->sandbox, SNAPSHOT_TEMPORARY, on_taken, r);
	}
}
