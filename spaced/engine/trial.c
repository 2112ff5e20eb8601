/* Trials.  A sandbox has one at a time, so that none undoes another's work. */

#include <stdlib.h>
#include <string.h>

#include "history.h"
#include "loop.h"
#include "quota.h"
#include "restore.h"
#include "shutdown.h"
#include "trial.h"
#include "util.h"
#include "value.h"

#define LOOK_EVERY 10 /* milliseconds, while its sandbox is busy */
#define REASON_MAX 1024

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
};

static void
leave_sandbox(struct trial *t)
{
	if (t->sandbox != NULL) {
		t->sandbox->trial = NULL;
		requests_retry(&t->sandbox->parked);
	}
	t->sandbox = NULL;
	snapshot_replace(&t->checkpoint, NULL);
}

static void
finish(struct trial *t, int rewound, const char *error)
{
	if (t->request != NULL && error != NULL)
		request_fail(t->request, "%s", error);
	else if (t->request != NULL)
		request_reply(
		    t->request, json_pack("{sb}", "rewound", rewound));
	leave_sandbox(t);
	loop_free(&t->rewind);
	free(t->cancelled);
	free(t->failure);
	free(t);
}

void
trial_cancel(struct sandbox *sb, const char *reason)
{
	if (sb->trial == NULL || sb->trial->rewinding)
		return;
	sb->trial->cancelled = xstrdup(reason);
	leave_sandbox(sb->trial);
}

static void
on_rewound(void *arg, const char *error)
{
	struct trial *t = arg;
	struct sandbox *sb = t->sandbox;

	sandbox_audit(sb, "rewind", t->uid, t->failure,
	    json_pack("{ss sb so}", "snapshot", t->checkpoint->id, "ok",
		error == NULL, "error", json_text(error)));
	finish(t, 1, error);
	sandbox_finish(sb);
}

static void
on_rewind(int fd UNUSED, short what UNUSED, void *arg)
{
	struct trial *t = arg;

	if (t->sandbox == NULL)
		finish(t, 0, t->cancelled);
	else if (t->sandbox->busy)
		loop_add(t->rewind, LOOK_EVERY);
	else {
		t->rewinding = 1;
		sandbox_begin(t->sandbox);
		restore(t->sandbox, t->checkpoint, 0, "it was rewound",
		    on_rewound, t);
	}
}

static void
pass_verdict(struct trial *t, struct request *r, const char *failure)
{
	t->conn->trial = NULL;
	t->conn = NULL;
	t->request = r;
	if (failure == NULL) {
		finish(t, 0, NULL);
		return;
	}
	t->failure = printable(failure, strlen(failure), REASON_MAX);
	t->rewind = loop_timer(on_rewind, t);
	on_rewind(-1, 0, t);
}

void
trial_judge(struct request *r)
{
	if (r->conn->trial == NULL)
		request_fail(r, "this connection has begun no trial");
	else
		pass_verdict(r->conn->trial, r, attrs_string(&r->args, A_TEXT));
}

void
trial_abandon(struct conn *conn)
{
	if (conn->trial != NULL)
		pass_verdict(conn->trial, NULL, "its client has gone");
}

void
trial_interrupt(struct sandbox *sb, const char *reason)
{
	if (sb->trial != NULL && sb->trial->conn != NULL)
		pass_verdict(sb->trial, NULL, reason);
}

static void
on_taken(void *arg, struct snapshot *checkpoint, const char *error)
{
	struct request *r = arg;
	struct trial *t;

	if (error == NULL && r->conn != NULL && !shutdown_has_begun()) {
		t = r->conn->trial = r->sandbox->trial = xcalloc(1, sizeof(*t));
		*t = (struct trial){ r->sandbox, NULL,
			snapshot_hold(checkpoint), r->uid, r->conn };
	}
	sandbox_conclude(r, "checkpoint", error);
}

void
trial_begin(struct request *r)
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
		history_take(r->sandbox, SNAPSHOT_PASSING, on_taken, r);
	}
}
