#ifndef LOOP_H
#define LOOP_H

/* The process's one libevent loop.  Failing to get an event is fatal. */

#include <stdint.h>

#include <event2/event.h>

struct event_base *loop_base(void);

/* A program on trial (role.h) exits after one turn. */
_Noreturn void loop_run(void);

/* Not yet added. */
struct event *loop_event(int fd, short what, event_callback_fn fn, void *arg);
struct event *loop_timer(event_callback_fn fn, void *arg);

/* Add ev with a timeout, replacing any earlier one; -1 means none. */
void loop_add(struct event *ev, int64_t ms);

/* Free *ev unless it is NULL, and set it to NULL. */
void loop_free(struct event **ev);

#endif
