/* Requests to the agent.  The monitor reads its answers. */

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "agent.h"
#include "guest.h"
#include "proxy.h"
#include "util.h"

/* A claim that waits for the guest to trust the CA. */
struct trusting {
	struct cell *cell;
	uint64_t ca;
	struct buf claim; /* may be empty */
	reply_fn *fn;
	void *arg;
};

static void
add_time(struct buf *body)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	attr_add_number(body, A_TIME, now.tv_sec * 1000000000ULL + now.tv_nsec);
}

/* A guest that has wrecked its trust store is claimed all the same. */
static void
on_trusted(void *arg, struct reply *reply)
{
	struct trusting *t = arg;

	if (reply->error == NULL)
		t->cell->ca = t->ca;
	if (t->claim.len > 0 && (reply->late || t->cell->state != CELL_READY)) {
		if (t->fn != NULL)
			t->fn(t->arg, reply);
	} else if (t->claim.len > 0) {
		add_time(&t->claim);
		call_agent(
		    t->cell, AGENT_CLAIM, &t->claim, CALL_WAIT, t->fn, t->arg);
	}
	buf_free(&t->claim);
	free(t);
}

static void
trust_then(struct cell *cell, struct buf claim, reply_fn *fn, void *arg)
{
	struct trusting *t = xcalloc(1, sizeof(*t));
	struct buf body = { 0 };

	*t = (struct trusting){ cell, proxy_ca_hash(), claim, fn, arg };
	attr_add(&body, A_CERTIFICATE, proxy_ca()->data, proxy_ca()->len);
	call_agent(cell, AGENT_TRUST, &body, CALL_WAIT, on_trusted, t);
}

void
guest_trust(struct cell *cell)
{
	if (cell->ca != proxy_ca_hash())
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
	attr_add_string(&body, A_SANDBOX, id);
	attr_add_string(&body, A_NAME, *name != '\0' ? name : id);
	if (env != NULL)
		buf_add(&body, env->data, env->len);
	if (flags & GUEST_REHEARSE)
		attr_add_number(&body, A_REHEARSE, 1);
	if (cell->ca != proxy_ca_hash()) {
		trust_then(cell, body, fn, arg);
		return;
	}
	add_time(&body);
	call_agent(cell, AGENT_CLAIM, &body, CALL_WAIT, fn, arg);
}

void
guest_run(struct cell *cell, const char *const argv[], int flags, int64_t wait,
    reply_fn *fn, void *arg)
{
	struct buf body = { 0 };

	for (; *argv != NULL; argv++)
		attr_add_string(&body, A_ARG, *argv);
	if (flags & GUEST_REHEARSE)
		attr_add_number(&body, A_REHEARSE, 1);
	call_agent(cell, AGENT_EXEC, &body, wait, fn, arg);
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
