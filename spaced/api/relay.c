/*
 * Between clients and bridges.  A bridge may have fallen to its guest, so its
 * bytes are not read here, and the HTTP around them is ours: one sandbox cannot
 * answer for another on a connection that they share.
 */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "proto/ctl.h"
#include "engine.h"
#include "relay.h"

#define KEEPALIVE_SECONDS 90
#define DEADLINE_MAX	  9999999999 /* Connect allows ten digits */
#define KILL_WAIT	  1000 /* milliseconds for the engine to report one */

struct relay {
	struct job_start job;
	struct peer *channel; /* NULL before the stream, and after it */
	struct event *deadline;
	struct event *kill_wait; /* set once the channel has closed */
	input_fn *more;		 /* NULL once all the input is here */
	struct buf input;
	int closed; /* and the bridge has been told so */
};

void
relay_feed(struct exchange *x)
{
	struct relay *r = x->relay;
	size_t len;
	int rv;

	if (r == NULL || r->channel == NULL)
		return;
	while (!r->closed && peer_queued(r->channel) < JOB_QUEUE_HIGH) {
		if (r->input.len == 0 && r->more != NULL) {
			if ((rv = r->more(x, &r->input)) == -1)
				return;
			if (rv == 1)
				r->more = NULL;
			exchange_wake(x);
		}
		len = r->input.len < JOB_INPUT_MAX ? r->input.len :
						     JOB_INPUT_MAX;
		if (len == 0 && r->more != NULL)
			break;
		peer_send(r->channel, JOB_INPUT, 0, -1, r->input.data, len);
		buf_drop(&r->input, len);
		r->closed = len == 0;
	}
}

void
relay_resume(struct exchange *x)
{
	if (x->relay->channel != NULL)
		peer_resume(x->relay->channel);
}

static int
on_output(void *arg, struct msg *msg)
{
	struct exchange *x = arg;

	if (msg->id != 200 && (msg->id < 400 || msg->id > 599))
		return (-1);
	exchange_send(x, msg->id, msg->data, msg->len);
	if (msg->type == JOB_END)
		exchange_end(x);
	else if (!x->answered && exchange_is_full(x))
		peer_pause(x->relay->channel);
	return (0);
}

static void
fail_lost(struct exchange *x)
{
	exchange_fail(x, 502, "the connection to the sandbox was lost");
}

static void
on_kill_wait_over(int fd UNUSED, short what UNUSED, void *arg)
{
	fail_lost(arg);
}

/*
 * A bridge's channels close as it dies, before vmmd has learnt why.  So the
 * failure waits a moment for the engine to report a kill by seccomp.
 */
static void
on_channel_closed(void *arg, const char *why)
{
	struct exchange *x = arg;
	struct relay *r = x->relay;

	if (why != NULL || x->killed != NULL || exchange_is_committed(x)) {
		fail_lost(x);
		return;
	}
	peer_free(r->channel);
	r->channel = NULL;
	r->kill_wait = loop_timer(on_kill_wait_over, x);
	loop_add(r->kill_wait, KILL_WAIT);
}

void
relay_note_kill(struct exchange *x, const char *text)
{
	free(x->killed);
	x->killed = xstrdup(text);
	if (x->relay != NULL && x->relay->kill_wait != NULL)
		fail_lost(x);
}

static void
on_channel_drained(void *arg)
{
	relay_feed(arg);
}

void
relay_start(struct exchange *x, int channel)
{
	static const struct peer_handler handlers[] = {
		{ JOB_OUTPUT, BODY_UPTO(JOB_OUTPUT_MAX), NO_FD, on_output },
		{ JOB_END, BODY_UPTO(JOB_OUTPUT_MAX), NO_FD, on_output },
		{ 0 },
	};
	static const struct peer_ops ops = { "bridge", handlers,
		on_channel_closed, on_channel_drained };
	struct relay *r = x->relay;

	r->channel = peer_new(channel, &ops, x);
	peer_send(r->channel, JOB_START, 0, -1, &r->job, sizeof(r->job));
	relay_feed(x);
}

static void
on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
	exchange_fail(arg, 504, "the request's timeout has passed");
}

/* Returns -1 with the exchange failed. */
static int
number_field(struct exchange *x, const char *name, uint64_t max, uint64_t *n)
{
	const char *value = exchange_field(x, name);

	if (value == NULL || units_parse_number(value, 0, max, n) == 0)
		return (0);
	exchange_fail(x, 400, "%s is not a number, or is too large", name);
	return (-1);
}

void
relay_open(struct exchange *x, uint32_t type, struct buf *args,
    const struct job_start *job, input_fn *input)
{
	uint64_t timeout = 0, keepalive = KEEPALIVE_SECONDS;
	struct relay *r;

	if (number_field(x, "Connect-Timeout-Ms", DEADLINE_MAX, &timeout) ==
		-1 ||
	    number_field(x, "Keepalive-Ping-Interval", INT32_MAX, &keepalive) ==
		-1) {
		buf_free(args);
		return;
	}
	r = x->relay = xcalloc(1, sizeof(*r));
	r->job = *job;
	r->job.dialect = x->dialect;
	if (job->kind == JOB_PROCESS || job->kind == JOB_WATCH)
		r->job.keepalive = keepalive;
	r->more = input;
	r->closed = input == NULL;

	/* A command's timeout kills it, even if its client has left by then. */
	if (type == CTL_EXEC)
		attr_add_number(args, A_TIMEOUT, timeout);
	else if (timeout != 0) {
		r->deadline = loop_timer(on_deadline, x);
		loop_add(r->deadline, timeout);
	}
	engine_ask(x, type, args, NULL);
}

void
relay_end(struct exchange *x)
{
	struct relay *r = x->relay;

	if (r == NULL)
		return;
	peer_free(r->channel);
	loop_free(&r->deadline);
	loop_free(&r->kill_wait);
	buf_free(&r->input);
	free(r);
	x->relay = NULL;
}
