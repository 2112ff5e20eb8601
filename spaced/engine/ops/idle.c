/*
 * --idle.  Streams are seen from here, but only the agent knows of a detached
 * command, so it is asked until it reports none.  A guest that lies only gets
 * itself saved early or kept awake.
 */

#include <stdlib.h>

#include "ipc/loop.h"
#include "proto/agent.h"
#include "sandbox/quota.h"
#include "sandbox/stream.h"
#include "ops/ops.h"

#define LOOKS_PER_IDLE 8
#define LOOK_MIN       100 /* milliseconds */
#define LOOK_MAX       60000

struct idler {
	struct event *timer;
	int64_t quiet_since; /* 0 while a command may be running */
	int asking;
	uint64_t uses, idle; /* the sandbox's, when it was last reviewed */
	uint64_t uses_asked; /* and when the agent was asked */
};

static void
look_later(struct sandbox *sb)
{
	int64_t wait = sb->idle / LOOKS_PER_IDLE;

	loop_add(sb->idler->timer,
	    wait < LOOK_MIN	? LOOK_MIN :
		wait > LOOK_MAX ? LOOK_MAX :
				  wait);
}

static void
on_saved(void *arg, const struct error *error)
{
	struct sandbox *sb = arg;

	if (error != NULL)
		log_warnx(
		    "cannot save idle sandbox %s: %s", sb->id, error->text);
	sb->idler->quiet_since = 0;
}

static void
on_listed(void *arg, struct reply *reply)
{
	struct sandbox *sb = arg;
	struct idler *i = sb->idler;

	i->asking = 0;
	if (!error_is(reply->error, ERROR_HELPER) &&
	    (reply->error != NULL || reply->status == 0) &&
	    sb->uses == i->uses_asked && sb->cell != NULL)
		i->quiet_since = monotonic_ms();
	idle_review(sb);
}

static void
on_look(int fd UNUSED, short what UNUSED, void *arg)
{
	struct sandbox *sb = arg;
	struct idler *i = sb->idler;

	if (sb->idle == 0 || sb->state != SANDBOX_RUNNING ||
	    this_node.is_stopping)
		return;
	if (!sandbox_is_quiet(sb) || sb->checkpoint != NULL ||
	    stream_is_in_use(sb) || supervisor_is_checking(sb))
		look_later(sb);
	else if (i->quiet_since == 0) {
		i->asking = 1;
		i->uses_asked = sb->uses;
		call_agent(sb->cell, AGENT_PS, NULL, CALL_WAIT, on_listed, sb);
	} else if (monotonic_ms() - i->quiet_since < (int64_t)sb->idle)
		loop_add(i->timer, i->quiet_since + sb->idle - monotonic_ms());
	else if (quota_lacks_disk() != NULL)
		loop_add(i->timer, sb->idle);
	else
		save_submit(
		    sb, OP_AUTOSAVE, WAKE_ON_USE, "it was idle", on_saved);
}

void
idle_review(struct sandbox *sb)
{
	if (sb->idler != NULL && sb->state != SANDBOX_RUNNING)
		sb->idler->quiet_since = 0;
	if (sb->idle == 0 || sb->state != SANDBOX_RUNNING)
		return;
	if (sb->idler == NULL) {
		sb->idler = xcalloc(1, sizeof(*sb->idler));
		sb->idler->timer = loop_timer(on_look, sb);
	}
	if (sb->idler->uses != sb->uses || sb->idler->idle != sb->idle) {
		sb->idler->uses = sb->uses;
		sb->idler->idle = sb->idle;
		sb->idler->quiet_since = 0;
		event_del(sb->idler->timer);
	}
	if (!sb->idler->asking &&
	    !event_pending(sb->idler->timer, EV_TIMEOUT, NULL))
		look_later(sb);
}

void
idle_free(struct sandbox *sb)
{
	if (sb->idler != NULL)
		loop_free(&sb->idler->timer);
	free(sb->idler);
}
