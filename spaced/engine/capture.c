/*
 * Making a snapshot.  No file that a VMM could write is ever published: the
 * saver copies its bytes to a new one.
 */

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"
#include "capture.h"
#include "monitor.h"
#include "util.h"

#define SYNC_WAIT 300000 /* milliseconds */
#define STATE_MAX (64 * MIB)

struct capture {
	struct cell *cell;
	struct snapshot *snapshot;
	enum { SYNC, FREEZE, PAUSE, SAVE, OPEN, COPY, PUBLISH } step;
	enum part part;
	reply_fn *fn;
	void *arg;
};

static void advance(void *, struct reply *);

static const char *
copy_part(struct capture *c, int *from)
{
	const struct machine *m = &c->snapshot->machine;
	const uint64_t most[PARTS] = { m->disk, m->memory, STATE_MAX };
	int to, again;

	if ((to = snapshot_open(c->snapshot, part_name(c->part),
		 O_WRONLY | O_CREAT | O_EXCL)) == -1 ||
	    (again = fcntl(to, F_DUPFD_CLOEXEC, 0)) == -1) {
		fd_close(&to);
		return (strerror(errno));
	}
	saver_copy(c->cell, *from, to, most[c->part]);
	*from = -1;
	saver_sync(c->cell, again);
	return (NULL);
}

static const char *
sync_folders(struct capture *c)
{
	int fd;

	for (const char *const *p = (const char *[]){ ".", "..", NULL };
	     *p != NULL; p++) {
		if ((fd = snapshot_open(c->snapshot, *p, O_RDONLY)) == -1)
			return (strerror(errno));
		saver_sync(c->cell, fd);
	}
	return (NULL);
}

/* Returns NULL with a call under way or the work done, or else the reason. */
static const char *
take_step(struct capture *c, struct reply *reply)
{
	const char *why;

	switch (c->step++) {
	case SYNC:
		call_agent(c->cell, AGENT_SYNC, NULL, SYNC_WAIT, advance, c);
		return (NULL);
	case FREEZE:
		call_agent(c->cell, AGENT_FREEZE, NULL, CALL_WAIT, advance, c);
		return (NULL);
	case PAUSE:
		call_monitor(c->cell, MONITOR_PAUSE, NULL, 0, -1, advance, c);
		return (NULL);
	case SAVE:
		call_monitor(c->cell, MONITOR_SAVE, NULL, 0, -1, advance, c);
		return (NULL);
	case OPEN:
		call_open(c->cell, c->part, 0, advance, c);
		return (NULL);
	case COPY:
		if ((why = copy_part(c, &reply->fd)) != NULL)
			return (why);
		if (++c->part < PARTS)
			c->step = OPEN;
		else if ((why = sync_folders(c)) != NULL)
			return (why);
		saver_report(c->cell, advance, c);
		return (NULL);
	default:
		return (snapshot_publish(c->snapshot));
	}
}

static void
advance(void *arg, struct reply *reply)
{
	struct capture *c = arg;
	const char *why = reply->error;

	if (why == NULL && (why = take_step(c, reply)) == NULL &&
	    c->step <= PUBLISH)
		return;
	saver_dismiss(c->cell);
	c->fn(c->arg, &(struct reply){ why, .fd = -1 });
	free(c);
}

void
capture(struct cell *cell, struct snapshot *snapshot, reply_fn *fn, void *arg)
{
	struct capture *c = xcalloc(1, sizeof(*c));

	*c = (struct capture){ cell, snapshot, .fn = fn, arg };
	snapshot->ca = cell->ca;
	take_step(c, NULL);
}
