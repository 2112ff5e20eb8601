/* Requests to the guest's agent.  The monitor parses the agent's answers. */

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "base/util.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "core/settings.h"
#include "core/value.h"
#include "cell/ca.h"
#include "cell/gateway.h"
#include "cell/guest.h"

#define FREEZE_WAIT 10000  /* milliseconds */
#define BOOTED_WAIT 180000 /* for a first claim, which may start systemd */
#define TIME_WAIT   5000
#define SYNC_WAIT   30000      /* only a cold boot needs the sync */
#define SYNC_RATE   (16 * MIB) /* a second, which any disk takes */

/* A claim, pause or resume, each of which takes several calls in turn. */
struct guest_op {
	struct cell *cell;
	int flags;
	reply_fn *fn;
	void *arg;
	int has_synced;
	uint64_t ca;	  /* the hash of the CA that the guest is being given */
	struct buf claim; /* to send after the CA; may be empty */
};

static struct guest_op *
guest_op_new(struct cell *cell, int flags, reply_fn *fn, void *arg)
{
	struct guest_op *g = xcalloc(1, sizeof(*g));

	*g = (struct guest_op){ cell, flags, fn, arg };
	return (g);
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

static int64_t
claim_wait(const struct cell *cell)
{
	return (cell->mode == CELL_COLD ? BOOTED_WAIT : CALL_WAIT);
}

/* A guest that has wrecked its trust store is claimed all the same. */
static void
on_trusted(void *arg, struct reply *reply)
{
	struct guest_op *g = arg;

	if (reply->error == NULL)
		g->cell->ca_in_doubt = 0;
	if (reply->error == NULL && g->cell->ca != g->ca) {
		g->cell->ca = g->ca;
		gateway_follow_ca(g->cell);
	}
	if (g->claim.len > 0 && g->cell->state == CELL_READY &&
	    !error_is(reply->error, ERROR_TIMEOUT))
		call_with_time(g->cell, AGENT_CLAIM, &g->claim,
		    claim_wait(g->cell), g->fn, g->arg);
	else if (g->fn != NULL)
		g->fn(g->arg, reply);
	buf_free(&g->claim);
	free(g);
}

static void
send_ca(struct cell *cell, struct buf claim, reply_fn *fn, void *arg)
{
	struct guest_op *g = guest_op_new(cell, 0, fn, arg);
	const struct gateway_ca *ca = ca_for(cell->ca);
	struct buf body = { 0 };

	cell->ca_in_doubt = 1;
	g->ca = ca->hash;
	g->claim = claim;
	attr_add(&body, A_CERTIFICATE, ca->pem.data, ca->pem.len);
	call_agent(cell, AGENT_TRUST, &body, CALL_WAIT, on_trusted, g);
}

static int
lacks_ca(const struct cell *cell)
{
	return (cell->ca_in_doubt || cell->ca != ca_for(cell->ca)->hash);
}

int
guest_trust(struct cell *cell)
{
	if (!lacks_ca(cell))
		return (0);
	send_ca(cell, (struct buf){ 0 }, NULL, NULL);
	return (1);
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
	if (lacks_ca(cell))
		send_ca(cell, body, fn, arg);
	else
		call_with_time(
		    cell, AGENT_CLAIM, &body, claim_wait(cell), fn, arg);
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
finish(struct guest_op *g, const struct error *error)
{
	g->fn(g->arg,
	    &(struct reply){ error, .fd = -1, .status = g->has_synced });
	free(g);
}

/* Whether a helper or the VM has died.  An agent's failure is tolerated. */
static int
is_fatal(const struct guest_op *g, const struct reply *reply)
{
	return (error_is(reply->error, ERROR_HELPER) ||
	    g->cell->state >= CELL_ENDING);
}

static void
on_paused(void *arg, struct reply *reply)
{
	struct guest_op *g = arg;

	g->cell->paused = reply->error == NULL;
	g->cell->is_flushed = g->has_synced;
	finish(g, reply->error);
}

static void
on_synced(void *arg, struct reply *reply)
{
	struct guest_op *g = arg;

	g->has_synced = (g->flags & GUEST_SYNC) && reply->error == NULL;
	if (is_fatal(g, reply))
		finish(g, reply->error);
	else
		call_monitor(
		    g->cell, MONITOR_PAUSE, NULL, 0, DRIVE_WAIT, on_paused, g);
}

/* A volume must not miss the sync, and its cache may fill the memory. */
static int64_t
sync_wait(const struct machine *m)
{
	uint64_t rate = config->vmm.disk_rate;

	if (rate == 0 || rate > SYNC_RATE)
		rate = SYNC_RATE;
	return (SYNC_WAIT + (m->nattached > 0 ? m->memory * 1000 / rate : 0));
}

static void
on_frozen(void *arg, struct reply *reply)
{
	struct guest_op *g = arg;

	if ((g->cell->frozen = reply->error == NULL) && (g->flags & GUEST_SYNC))
		call_agent(g->cell, AGENT_SYNC, NULL,
		    sync_wait(&g->cell->machine), on_synced, g);
	else
		on_synced(g, reply);
}

void
guest_pause(struct cell *cell, int flags, reply_fn *fn, void *arg)
{
	cell->pauses++;
	call_agent(cell, AGENT_FREEZE, NULL, FREEZE_WAIT, on_frozen,
	    guest_op_new(cell, flags, fn, arg));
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
	struct guest_op *g = arg;

	if (error_is(reply->error, ERROR_HELPER)) {
		thaw(g->cell, FREEZE_WAIT, on_thawed, g);
		return;
	}

	/* An agent that is only slow must not leave the workload frozen. */
	if (error_is(reply->error, ERROR_TIMEOUT))
		thaw(g->cell, -1, NULL, NULL);
	g->cell->frozen = 0;
	finish(g, is_fatal(g, reply) ? reply->error : NULL);
}

static void on_vm_state(void *, struct reply *);

/* Have the VMM run the VM, or pause it if it is held. */
static void
set_vm_state(struct guest_op *g)
{
	call_monitor(g->cell, g->cell->is_held ? MONITOR_PAUSE : MONITOR_RESUME,
	    NULL, 0, DRIVE_WAIT, on_vm_state, g);
}

static void
on_vm_state(void *arg, struct reply *reply)
{
	struct guest_op *g = arg;

	if (error_is(reply->error, ERROR_HELPER))
		set_vm_state(g);
	else if (reply->error != NULL) {
		cell_end(
		    g->cell, "cannot drive its VMM: %s", reply->error->text);
		finish(g, reply->error);
	} else if ((g->cell->paused = g->cell->is_held))
		finish(g, NULL);
	else
		thaw(g->cell, FREEZE_WAIT, on_thawed, g);
}

void
guest_resume(struct cell *cell, reply_fn *fn, void *arg)
{
	set_vm_state(guest_op_new(cell, 0, fn, arg));
}

void
guest_hold(struct cell *cell, reply_fn *fn, void *arg)
{
	cell->is_held = 1;
	cell->pauses++;
	set_vm_state(guest_op_new(cell, 0, fn, arg));
}

int
guest_is_unflushed(const struct cell *cell)
{
	return (cell->is_held || (cell->paused && !cell->is_flushed));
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
