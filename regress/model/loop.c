/*
 * The event loop, on a virtual clock, and the channels to the fakes.  A turn is
 * as libevent's: messages, then timers that are due, then what those activate.
 * Each message takes a seeded time, but none overtakes another on its channel.
 */

#include <sys/param.h>

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/loop.h"
#include "ipc/role.h"
#include "oracle.h"

#define WALL_OFFSET 1700000000000
#define WORK_MAX    5000 /* steps in one instant; more is a livelock */
#define CLOSED	    UINT32_MAX

struct event {
	TAILQ_ENTRY(event) entry;
	struct events *list; /* timers, active or NULL */
	int64_t due;
	event_callback_fn fn;
	void *arg;
	int is_once;
};
TAILQ_HEAD(events, event);

struct letter {
	TAILQ_ENTRY(letter) entry;
	int64_t due;
	uint64_t turn; /* in which it was sent */
	struct peer *peer;
	int is_for_engine;
	struct msg msg;
	char data[];
};

struct peer *control, *parent, *vmmd, *keyd;
static struct events timers, active;
static TAILQ_HEAD(letters, letter) letters;
static uint64_t turn;
static unsigned int work;
static int is_halted;
static jmp_buf started;

WRAPPED(wall_ms);
WRAPPED(monotonic_ms);
int __real_main(int, char *[]);

int64_t
__wrap_wall_ms(void)
{
	return (world.now + WALL_OFFSET);
}

int64_t
__wrap_monotonic_ms(void)
{
	return (world.now);
}

struct event_base *
loop_base(void)
{
	return (NULL);
}

void
loop_run(void)
{
	longjmp(started, 1);
}

void
engine_start(void)
{
	if (setjmp(started) == 0)
		__real_main(0, NULL);
}

struct event *
loop_timer(event_callback_fn fn, void *arg)
{
	struct event *ev = xcalloc(1, sizeof(*ev));

	*ev = (struct event){ .fn = fn, arg };
	return (ev);
}

int
event_del(struct event *ev)
{
	if (ev->list != NULL)
		TAILQ_REMOVE(ev->list, ev, entry);
	ev->list = NULL;
	return (0);
}

void
loop_add(struct event *ev, int64_t ms)
{
	struct event *later;

	if (ms < 0)
		return;
	event_del(ev);
	ev->due = world.now + ms;
	ev->list = &timers;
	TAILQ_FOREACH(later, &timers, entry)
		if (later->due > ev->due)
			break;
	if (later != NULL)
		TAILQ_INSERT_BEFORE(later, ev, entry);
	else
		TAILQ_INSERT_TAIL(&timers, ev, entry);
}

void
event_active(struct event *ev, int what UNUSED, short ncalls UNUSED)
{
	if (ev->list == &active)
		return;
	event_del(ev);
	ev->list = &active;
	TAILQ_INSERT_TAIL(&active, ev, entry);
}

int
event_pending(
    const struct event *ev, short what UNUSED, struct timeval *tv UNUSED)
{
	return (ev->list != NULL);
}

int
event_base_once(struct event_base *base UNUSED, int fd UNUSED,
    short what UNUSED, event_callback_fn fn, void *arg,
    const struct timeval *tv)
{
	struct event *ev = loop_timer(fn, arg);

	ev->is_once = 1;
	loop_add(ev, tv->tv_sec * 1000 + tv->tv_usec / 1000);
	return (0);
}

void
loop_free(struct event **ev)
{
	if (*ev != NULL)
		event_del(*ev);
	free(*ev);
	*ev = NULL;
}

struct peer *
peer_new(int sock UNUSED, const struct peer_ops *ops, void *arg)
{
	struct peer *peer = heap_own(sizeof(*peer));

	*peer = (struct peer){ ops, arg, host_server(ops->name) };
	if (strcmp(ops->name, "parent") == 0)
		parent = peer;
	else if (strcmp(ops->name, "control") == 0)
		control = peer;
	else if (strcmp(ops->name, "vmmd") == 0)
		vmmd = peer;
	else if (strcmp(ops->name, "keyd") == 0)
		keyd = peer;
	return (peer);
}

void
peer_free(struct peer *peer)
{
	if (peer != NULL)
		peer->is_freed = 1;
}

static void
enqueue(struct peer *peer, int is_for_engine, const struct msg *msg,
    const struct iovec *iov, int n)
{
	size_t len = iov[0].iov_len + (n > 1 ? iov[1].iov_len : 0);
	struct letter *l = heap_own(sizeof(*l) + len), *earlier;
	unsigned int delay = below(64);

	*l = (struct letter){ .turn = turn, peer, is_for_engine, *msg };
	l->msg.data = l->data;
	for (int i = 0; i < n; l->msg.len += iov[i++].iov_len)
		if (iov[i].iov_len > 0)
			memcpy(l->data + l->msg.len, iov[i].iov_base,
			    iov[i].iov_len);
	l->due = world.now + (delay == 0 ? below(40) : delay % 3);
	l->due = peer->last_due[is_for_engine] = MAX(
	    l->due, peer->last_due[is_for_engine]);
	peer->in_flight++;
	TAILQ_FOREACH_REVERSE(earlier, &letters, letters, entry)
		if (earlier->due <= l->due)
			break;
	if (earlier != NULL)
		TAILQ_INSERT_AFTER(&letters, earlier, l, entry);
	else
		TAILQ_INSERT_HEAD(&letters, l, entry);
}

void
peer_sendv(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const struct iovec *iov, int n)
{
	if (peer == control)
		client_hears(
		    &(struct msg){ type, id, iov->iov_base, iov->iov_len, fd });
	else if (peer->serve != NULL)
		enqueue(peer, 0, &(struct msg){ type, id, .fd = fd }, iov, n);
}

void
peer_send(struct peer *peer, uint32_t type, uint32_t id, int fd,
    const void *data, size_t len)
{
	peer_sendv(peer, type, id, fd, &(struct iovec){ (void *)data, len }, 1);
}

int
peer_flush(struct peer *peer UNUSED)
{
	return (0);
}

size_t
peer_queued(const struct peer *peer UNUSED)
{
	return (0);
}

void
peer_pause(struct peer *peer UNUSED)
{
}

void
peer_resume(struct peer *peer UNUSED)
{
}

void
post(struct peer *peer, uint32_t type, uint32_t id, int fd, const void *data,
    size_t len)
{
	if (!peer->is_lost)
		enqueue(peer, 1, &(struct msg){ type, id, .fd = fd },
		    &(struct iovec){ (void *)data, len }, 1);
}

void
hang_up(struct peer *peer)
{
	post(peer, CLOSED, 0, -1, NULL, 0);
	peer->is_lost = 1;
}

void
deliver(struct peer *peer, uint32_t type, uint32_t id, int fd, const void *data,
    size_t len)
{
	const struct peer_handler *h = peer->ops->handlers;

	if (type == CLOSED) {
		peer->ops->closed(peer->arg, NULL);
		return;
	}
	while (h->fn != NULL && h->type != type)
		h++;
	CHECK(h->fn != NULL && len >= h->min && len <= h->max &&
		h->fn(peer->arg, &(struct msg){ type, id, data, len, fd }) == 0,
	    "the engine refuses message %u from %s", type, peer->ops->name);
	watch_changes();
}

void
loop_reset(void)
{
	TAILQ_INIT(&timers);
	TAILQ_INIT(&active);
	TAILQ_INIT(&letters);
	is_halted = 0;
	work = 0;
}

/* Nothing runs in an engine that has exited. */
void
loop_halt(int halt)
{
	is_halted = halt;
}

void
loop_count_work(void)
{
	CHECK(++work < WORK_MAX, "the engine is spinning");
}

static void
open_letter(struct letter *l)
{
	struct peer *peer = l->peer;

	TAILQ_REMOVE(&letters, l, entry);
	peer->in_flight--;
	if (!peer->is_freed && l->is_for_engine)
		deliver(peer, l->msg.type, l->msg.id, l->msg.fd, l->data,
		    l->msg.len);
	else if (!peer->is_freed && !peer->is_lost)
		peer->serve(peer, &l->msg);
	free(l);
}

static void
run_turn(void)
{
	struct letter *l;
	struct event *ev, copy;
	int has_run = 0;

	turn++;
	while ((ev = TAILQ_FIRST(&timers)) != NULL && ev->due <= world.now)
		event_active(ev, EV_TIMEOUT, 0);
	/* NOLINTBEGIN(*.Malloc): it cannot follow TAILQ_REMOVE. */
	while (!is_halted && (l = TAILQ_FIRST(&letters)) != NULL &&
	    l->due <= world.now && l->turn < turn) {
		has_run |= l->is_for_engine;
		open_letter(l);
	}
	while (!is_halted && (ev = TAILQ_FIRST(&active)) != NULL) {
		loop_count_work();
		copy = *ev;
		event_del(ev);
		if (ev->is_once)
			free(ev);
		copy.fn(-1, EV_TIMEOUT, copy.arg);
		watch_changes();
		has_run = 1;
	}
	/* NOLINTEND(*.Malloc) */
	if (has_run && !is_halted)
		watch_invariants();
}

static int
step_until(int64_t limit)
{
	int64_t due = TAILQ_EMPTY(&active) ? INT64_MAX : world.now;

	if (!TAILQ_EMPTY(&timers))
		due = MIN(due, TAILQ_FIRST(&timers)->due);
	if (!TAILQ_EMPTY(&letters))
		due = MIN(due, TAILQ_FIRST(&letters)->due);
	if (is_halted || due > limit)
		return (0);
	if (due > world.now) {
		world.now = due;
		work = 0;
	}
	run_turn();
	return (1);
}

int
loop_step(void)
{
	return (step_until(INT64_MAX - 1));
}

void
loop_until(int64_t time)
{
	while (step_until(time))
		continue;
	world.now = time;
}
