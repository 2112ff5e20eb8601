/* Requests to the agent.  The monitor reads its answers. */

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "agent.h"
#include "guest.h"

static void
add_time(struct buf *body)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	attr_add_number(body, A_TIME, now.tv_sec * 1000000000ULL + now.tv_nsec);
}

void
guest_claim(struct cell *cell, const char *id, const char *name,
    const struct buf *env, int flags, reply_fn *fn, void *arg)
{
	struct buf body = { 0 };
	char seed[32];

	arc4random_buf(seed, sizeof(seed));
	add_time(&body);
	attr_add(&body, A_SEED, seed, sizeof(seed));
	attr_add_string(&body, A_SANDBOX, id);
	attr_add_string(&body, A_NAME, *name != '\0' ? name : id);
	if (env != NULL)
		buf_add(&body, env->data, env->len);
	if (flags & GUEST_REHEARSE)
		attr_add_number(&body, A_REHEARSE, 1);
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
