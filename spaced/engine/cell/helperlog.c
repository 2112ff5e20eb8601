/*
 * The standard error of cells' helpers, any of which may be its guest's.  The
 * daemon's own can be a terminal, or a socket of the host's, so they get a pipe
 * instead, and what comes through it is escaped, marked and rationed.
 */

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "cell/cell.h"

#define LINES_PER_MINUTE 1000

static struct event *minute;
static uint64_t lines; /* in this minute */

static void
on_minute_over(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (lines > LINES_PER_MINUTE)
		log_warnx("dropped %" PRIu64 " lines from cells' helpers",
		    lines - LINES_PER_MINUTE);
	lines = 0;
}

/* An honest line is one write, so only a full read can end within one. */
static void
on_readable(int fd, short what UNUSED, void *event)
{
	static char text[64 * KIB + 1];
	char *rest = text, *line;
	ssize_t n;

	if ((n = read(fd, text, sizeof(text) - 1)) <= 0) {
		event_del(event);
		return;
	}
	text[n] = '\0';
	if (!evtimer_pending(minute, NULL))
		loop_add(minute, 60000);
	while ((line = strsep(&rest, "\n")) != NULL)
		if (*line != '\0' && lines++ < LINES_PER_MINUTE)
			log_warnx("from a cell: %s", line);
}

int
helperlog_relay(void *arg UNUSED, struct msg *msg)
{
	minute = loop_timer(on_minute_over, NULL);
	loop_add(loop_event(msg->fd, EV_READ | EV_PERSIST, on_readable,
		     event_self_cbarg()),
	    -1);
	msg->fd = -1;
	return (0);
}
