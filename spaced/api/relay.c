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
#include "ports.h"
#include "relay.h"
#include "route.h"

#define KEEPALIVE_SECONDS 90
#define DEADLINE_MAX	  9999999999 /* Connect allows ten digits */
#define KILL_WAIT	  1000 /* milliseconds for the engine to report one */

/*
 * Milliseconds that a connection to a port is kept for the next request.  One
 * that cannot be repeated takes it only before any server would time it out.
 */
#define KEEP_WAIT  5000
#define KEEP_FRESH 500

struct relay {
	struct exchange *x; /* NULL while it is kept */
	struct job_start job;
	struct peer *channel; /* NULL before the stream, and after it */
	struct event *deadline;
	struct event *kill_wait; /* set once the channel has closed */
	input_fn *more;		 /* NULL once all the input is here */
	struct buf input;
	int closed; /* and the bridge has been told so */

	/* After relay_hold(). */
	step_fn *on_held;
	struct buf held;

	/* Once it has been kept for a connection's next request. */
	char *visit;	 /* who opened it, and to where */
	uint32_t number; /* of the engine's connection that has its stream */
	struct relay **keeper;
	int64_t kept_at;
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

int
relay_may_share(const struct exchange *x)
{
	return (x->port != 0 && !(x->flags & (HEAD_WEBSOCKET | HEAD_CLOSE)));
}

static int
is_repeatable(const struct exchange *x)
{
	return ((x->flags & HEAD_END) &&
	    (strcmp(x->method, "GET") == 0 || strcmp(x->method, "HEAD") == 0));
}

static char *
describe_visit(const struct exchange *x)
{
	return (xasprintf(
	    "%s %u %s", x->subject, x->port, x->token != NULL ? x->token : ""));
}

/* Whether it has been kept, and its end would now cost no request its answer.
 */
static int
is_expendable(const struct relay *r)
{
	return (r->visit != NULL &&
	    (r->x == NULL ||
		(is_repeatable(r->x) && !exchange_is_committed(r->x))));
}

/* A server may close a kept connection at any time.  Then another is made. */
static void
drop_kept(struct relay *r)
{
	struct exchange *x = r->x;

	if (x == NULL) {
		relay_free(r);
		return;
	}
	relay_end(x);
	engine_close(x);
	x->route->fn(x);
}

static void
on_keep_over(int fd UNUSED, short what UNUSED, void *arg)
{
	relay_free(arg);
}

static int
on_kept(void *arg, struct msg *msg UNUSED)
{
	struct relay *r = arg;
	struct exchange *x = r->x;

	if (x == NULL || x->port == 0 || !exchange_is_committed(x))
		return (-1);
	if (r->closed && relay_may_share(x)) {
		free(r->visit);
		r->visit = describe_visit(x);
		r->number = engine_detach(x);
		r->kept_at = monotonic_ms();
		r->x = NULL;
		x->relay = NULL;
		*(r->keeper = x->kept) = r;
		r->deadline = loop_timer(on_keep_over, r);
		loop_add(r->deadline, KEEP_WAIT);
	}
	exchange_end(x);
	return (0);
}

/* The fields are checked only so that they cannot change our framing. */
static int
on_head(void *arg, struct msg *msg)
{
	struct exchange *x = ((struct relay *)arg)->x;
	int64_t length;
	struct fields fields = { (const char *)msg->data + sizeof(length),
		msg->len - sizeof(length) };

	memcpy(&length, msg->data, sizeof(length));
	if (x == NULL || x->port == 0 || exchange_is_committed(x) ||
	    length < -1 || !fields_are_whole(&fields) ||
	    !fields_are_valid(&fields) ||
	    (msg->id == 101 ? !(x->flags & HEAD_WEBSOCKET) :
			      msg->id < 200 || msg->id > 999))
		return (-1);
	ports_begin_answer(x, msg->id, length, fields);
	return (0);
}

static int
on_output(void *arg, struct msg *msg)
{
	struct relay *r = arg;
	struct exchange *x = r->x;

	if (is_expendable(r) ||
	    (msg->id != 200 && (msg->id < 400 || msg->id > 599)))
		return (-1);
	if (r->on_held != NULL && msg->id == 200) {
		if (msg->type != JOB_END)
			return (-1);
		buf_add(&r->held, msg->data, msg->len);
		peer_free(r->channel);
		r->channel = NULL;
		r->on_held(x);
		return (0);
	}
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
	struct relay *r = arg;
	struct exchange *x = r->x;

	if (is_expendable(r)) {
		drop_kept(r);
		return;
	}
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
	struct relay *r = arg;

	if (r->x != NULL)
		relay_feed(r->x);
}

void
relay_start(struct exchange *x, int channel)
{
	static const struct peer_handler handlers[] = {
		{ JOB_OUTPUT, BODY_UPTO(JOB_OUTPUT_MAX), NO_FD, on_output },
		{ JOB_END, BODY_UPTO(JOB_OUTPUT_MAX), NO_FD, on_output },
		{ JOB_HEAD, BODY_AFTER(int64_t, HTTP_HEAD_MAX), NO_FD,
		    on_head },
		{ JOB_KEPT, BODY_NONE, NO_FD, on_kept },
		{ 0 },
	};
	static const struct peer_ops ops = { "bridge", handlers,
		on_channel_closed, on_channel_drained };
	struct relay *r = x->relay;

	r->channel = peer_new(channel, &ops, r);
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

	/* A port's fields are meant for the guest. */
	if (value == NULL || x->port != 0 ||
	    units_parse_number(value, 0, max, n) == 0)
		return (0);
	exchange_fail(x, 400, "%s is not a number, or is too large", name);
	return (-1);
}

/* Returns whether the connection had kept a relay that will do. */
static int
reuse(struct exchange *x, const struct job_start *job, input_fn *input)
{
	struct relay *r = *x->kept;
	char *visit;
	int is_same;

	if (r == NULL)
		return (0);
	visit = describe_visit(x);
	is_same = strcmp(visit, r->visit) == 0;
	free(visit);
	if (!is_same || !relay_may_share(x) ||
	    (!is_repeatable(x) && monotonic_ms() - r->kept_at > KEEP_FRESH)) {
		relay_free(r);
		return (0);
	}
	loop_free(&r->deadline);
	*x->kept = NULL;
	x->relay = r;
	r->x = x;
	r->more = input;
	r->closed = 0;
	engine_attach(x, r->number);
	peer_send(r->channel, JOB_AGAIN, job->is_head, -1, NULL, 0);
	relay_feed(x);
	return (1);
}

void
relay_open(struct exchange *x, uint32_t type, struct buf *args,
    const struct job_start *job, input_fn *input)
{
	uint64_t timeout = 0, keepalive = KEEPALIVE_SECONDS;
	struct relay *r;

	if (reuse(x, job, input) ||
	    number_field(x, "Connect-Timeout-Ms", DEADLINE_MAX, &timeout) ==
		-1 ||
	    number_field(x, "Keepalive-Ping-Interval", INT32_MAX, &keepalive) ==
		-1) {
		buf_free(args);
		return;
	}
	r = x->relay = xcalloc(1, sizeof(*r));
	r->x = x;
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
relay_hold(struct exchange *x, step_fn *fn)
{
	if (x->relay != NULL)
		x->relay->on_held = fn;
}

void
relay_reply_held(struct exchange *x, unsigned int status)
{
	struct buf body = x->relay->held;

	x->relay->held = (struct buf){ 0 };
	exchange_reply_bytes(x, status, &body);
}

void
relay_free(struct relay *r)
{
	if (r == NULL)
		return;
	if (r->x == NULL) {
		*r->keeper = NULL;
		engine_hang_up(r->number);
	}
	peer_free(r->channel);
	loop_free(&r->deadline);
	loop_free(&r->kill_wait);
	buf_free(&r->input);
	buf_free(&r->held);
	free(r->visit);
	free(r);
}

void
relay_end(struct exchange *x)
{
	relay_free(x->relay);
	x->relay = NULL;
}
