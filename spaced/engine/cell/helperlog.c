/*
 * The stderr of cells' helpers.  A guest may take over a helper, and the
 * daemon's own stderr can be a terminal or a host socket.  So helpers get a
 * pipe instead, and their lines are escaped, labelled and limited in rate.
 */

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "cell/cell.h"

#define LINES_PER_MINUTE 1000

static struct event *readable, *minute;
static uint64_t lines; /* in this minute */

static void
on_minute_over(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (lines > LINES_PER_MINUTE)
		log_warnx("dropped %" PRIu64 " lines from cells' helpers",
		    lines - LINES_PER_MINUTE);
	lines = 0;
}

/* A helper writes whole lines, so only a full buffer can split a line. */
static void
on_readable(int fd, short what UNUSED, void *arg UNUSED)
{
	static char text[64 * KIB + 1];
	char *rest = text, *line;
	ssize_t n;

	if ((n = read(fd, text, sizeof(text) - 1)) <= 0) {
		event_del(readable);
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
	readable = loop_event(msg->fd, EV_READ | EV_PERSIST, on_readable, NULL);
	loop_add(readable, -1);
	msg->fd = -1;
	return (0);
}
