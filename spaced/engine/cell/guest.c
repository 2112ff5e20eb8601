/* Requests to the agent.  The monitor reads its answers. */

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "core/value.h"
#include "cell/gateway.h"
#include "cell/guest.h"

#define FREEZE_WAIT 10000 /* milliseconds */
#define TIME_WAIT   5000
#define SYNC_WAIT   30000 /* only a cold boot would miss it */

/* A claim, pause or resume, each of which takes several calls in turn. */
struct stepping {
	struct cell *cell;
	int flags;
	reply_fn *fn;
	void *arg;
	int has_synced;
	uint64_t ca;	  /* the hash of the CA that the guest is being given */
	struct buf claim; /* to send after the CA; may be empty */
};

static struct stepping *
stepping_new(struct cell *cell, int flags, reply_fn *fn, void *arg)
{
	struct stepping *s = xcalloc(1, sizeof(*s));

	*s = (struct stepping){ cell, flags, fn, arg };
	return (s);
}

/* As call_agent(), with the host's time added for the guest's clock. */
static void
call_with_time(struct cell *cell, uint32_t operation, struct buf *body,
    int64_t wait, reply_fn *fn, void *arg)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	attr_add_number(body, A_TIME, now.tv_sec * 1000000000ULL + now.tv_nsec);
	call_agent(cell, operation, body, wait, fn, arg);
}

/* A guest that has wrecked its trust store is claimed all the same. */
static void
on_trusted(void *arg, struct reply *reply)
{
	struct stepping *s = arg;

	if (reply->error == NULL)
		s->cell->ca = s->ca;
	if (s->claim.len > 0 && s->cell->state == CELL_READY &&
	    !error_is(reply->error, ERROR_TIMEOUT))
		call_with_time(
		    s->cell, AGENT_CLAIM, &s->claim, CALL_WAIT, s->fn, s->arg);
	else if (s->fn != NULL)
		s->fn(s->arg, reply);
	buf_free(&s->claim);
	free(s);
}

static void
trust_then(struct cell *cell, struct buf claim, reply_fn *fn, void *arg)
{
	struct stepping *s = stepping_new(cell, 0, fn, arg);
	struct buf body = { 0 };

	s->ca = gateway_ca_hash;
	s->claim = claim;
	attr_add(&body, A_CERTIFICATE, gateway_ca.data, gateway_ca.len);
	call_agent(cell, AGENT_TRUST, &body, CALL_WAIT, on_trusted, s);
}

void
guest_trust(struct cell *cell)
{
	if (cell->ca != gateway_ca_hash)
		trust_then(cell, (struct buf){ 0 }, NULL, NULL);
}

void
guest_claim(struct cell *cell, const char *id, const char *name,
    const struct buf *env, int flags, reply_fn *fn, void *arg)
{
	struct buf body = { 0 };
	char seed[32];

	arc4random_buf(seed, sizeof(seed));
	attr_add(&body, A_SEED, seed, sizeof(seed));
	attr_add_number(&body, A_TOKEN, cell->serial);
	attr_add_string(&body, A_SANDBOX, id);
	attr_add_string(&body, A_NAME, *name != '\0' ? name : id);
	if (env != NULL)
		buf_add(&body, env->data, env->len);
	if (flags & GUEST_REHEARSE)
		attr_add_number(&body, A_REHEARSE, 1);
	else
		cell->frozen = 0;
	if (cell->ca != gateway_ca_hash)
		trust_then(cell, body, fn, arg);
	else
		call_with_time(cell, AGENT_CLAIM, &body, CALL_WAIT, fn, arg);
}

void
guest_tell_time(struct cell *cell)
{
	call_with_time(
	    cell, AGENT_CLAIM, &(struct buf){ 0 }, TIME_WAIT, NULL, NULL);
}

uint64_t
guest_run(struct cell *cell, const char *const argv[], int flags, int64_t wait,
    reply_fn *fn, void *arg)
{
	uint64_t token = token_make();
	struct buf body = { 0 };

	attr_add_number(&body, A_TOKEN, token);
	for (; *argv != NULL; argv++)
		attr_add_string(&body, A_ARG, *argv);
	if (flags & GUEST_REHEARSE)
		attr_add_number(&body, A_REHEARSE, 1);
	call_agent(cell, AGENT_EXEC, &body, wait, fn, arg);
	return (token);
}

static void
finish(struct stepping *s, const struct error *error)
{
	s->fn(s->arg,
	    &(struct reply){ error, .fd = -1, .status = s->has_synced });
	free(s);
}

/* Whether an error is the host's, and not just an agent that fails us. */
static int
is_fatal(const struct stepping *s, const struct reply *reply)
{
	return (error_is(reply->error, ERROR_HELPER) ||
	    s->cell->state >= CELL_ENDING);
}

static void
on_paused(void *arg, struct reply *reply)
{
	struct stepping *s = arg;

	s->cell->paused = reply->error == NULL;
	finish(s, reply->error);
}

static void
on_synced(void *arg, struct reply *reply)
{
	struct stepping *s = arg;

	s->has_synced = (s->flags & GUEST_SYNC) && reply->error == NULL;
	if (is_fatal(s, reply))
		finish(s, reply->error);
	else
		call_monitor(
		    s->cell, MONITOR_PAUSE, NULL, 0, DRIVE_WAIT, on_paused, s);
}

static void
on_frozen(void *arg, struct reply *reply)
{
	struct stepping *s = arg;

	if ((s->cell->frozen = reply->error == NULL) && (s->flags & GUEST_SYNC))
		call_agent(s->cell, AGENT_SYNC, NULL, SYNC_WAIT, on_synced, s);
	else
		on_synced(s, reply);
}

void
guest_pause(struct cell *cell, int flags, reply_fn *fn, void *arg)
{
	cell->pauses++;
	call_agent(cell, AGENT_FREEZE, NULL, FREEZE_WAIT, on_frozen,
	    stepping_new(cell, flags, fn, arg));
}

void
guest_flush(struct cell *cell, reply_fn *fn, void *arg)
{
	cell->paused = cell->is_held = 0;
	call_monitor(cell, MONITOR_RESUME, NULL, 0, -1, NULL, NULL);
	guest_pause(cell, GUEST_SYNC, fn, arg);
}

static void
thaw(struct cell *cell, int64_t wait, reply_fn *fn, void *arg)
{
	call_with_time(cell, AGENT_THAW, &(struct buf){ 0 }, wait, fn, arg);
}

static void
on_thawed(void *arg, struct reply *reply)
{
	struct stepping *s = arg;

	if (error_is(reply->error, ERROR_HELPER)) {
		thaw(s->cell, FREEZE_WAIT, on_thawed, s);
		return;
	}

	/* An agent that is only slow must not leave the workload frozen. */
	if (error_is(reply->error, ERROR_TIMEOUT))
		thaw(s->cell, -1, NULL, NULL);
	s->cell->frozen = 0;
	finish(s, is_fatal(s, reply) ? reply->error : NULL);
}

static void on_driven(void *, struct reply *);

/* Have the VMM run the VM, or pause it if it is held. */
static void
drive(struct stepping *s)
{
	call_monitor(s->cell, s->cell->is_held ? MONITOR_PAUSE : MONITOR_RESUME,
	    NULL, 0, DRIVE_WAIT, on_driven, s);
}

static void
on_driven(void *arg, struct reply *reply)
{
	struct stepping *s = arg;

	if (error_is(reply->error, ERROR_HELPER))
		drive(s);
	else if (reply->error != NULL) {
		cell_end(
		    s->cell, "cannot drive its VMM: %s", reply->error->text);
		finish(s, reply->error);
	} else if ((s->cell->paused = s->cell->is_held))
		finish(s, NULL);
	else
		thaw(s->cell, FREEZE_WAIT, on_thawed, s);
}

void
guest_resume(struct cell *cell, reply_fn *fn, void *arg)
{
	drive(stepping_new(cell, 0, fn, arg));
}

void
guest_hold(struct cell *cell, reply_fn *fn, void *arg)
{
	cell->is_held = 1;
	cell->pauses++;
	drive(stepping_new(cell, 0, fn, arg));
}

void
guest_kill(struct cell *cell, uint64_t token)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_TOKEN, token);
	attr_add_number(&body, A_SIGNAL, SIGKILL);
	attr_add_number(&body, A_WHOLE_GROUP, 1);
	call_agent(cell, AGENT_KILL, &body, -1, NULL, NULL);
}
