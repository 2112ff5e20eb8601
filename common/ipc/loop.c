/* The event loop. */

#include <stddef.h>
#include <unistd.h>

#include "base/log.h"
#include "ipc/loop.h"
#include "ipc/role.h"

struct event_base *
loop_base(void)
{
	static struct event_base *base;

	if (base == NULL && (base = event_base_new()) == NULL)
		fatalx("cannot start the event loop");
	return (base);
}

void
loop_run(void)
{
	if (role_is_on_trial())
		_exit(event_base_loop(loop_base(), EVLOOP_NONBLOCK) == -1);
	event_base_dispatch(loop_base());
	fatalx("the event loop ended");
}

struct event *
loop_event(int fd, short what, event_callback_fn fn, void *arg)
{
	struct event *ev;

	if ((ev = event_new(loop_base(), fd, what, fn, arg)) == NULL)
		fatalx("out of memory");
	return (ev);
}

struct event *
loop_timer(event_callback_fn fn, void *arg)
{
	return (loop_event(-1, 0, fn, arg));
}

void
loop_add(struct event *ev, int64_t ms)
{
	struct timeval tv = { ms / 1000, ms % 1000 * 1000 };

	if (event_add(ev, ms < 0 ? NULL : &tv) == -1)
		fatal("event_add");
}

void
loop_free(struct event **ev)
{
	if (*ev != NULL)
		event_free(*ev);
	*ev = NULL;
}
