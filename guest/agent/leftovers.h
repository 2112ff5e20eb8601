#ifndef LEFTOVERS_H
#define LEFTOVERS_H

/*
 * The processes that outlive a command's own.  After the command has exited,
 * call one of the functions below at every tick, until it says to stop.
 */

#include <sys/types.h>

#include <stdint.h>

#include "cgroup.h"

#define LEFTOVERS_TICK_MS 100

/* The caller sets the first three, and the rest begin as zeros. */
struct leftovers {
	struct cgroup *cgroup;
	ino_t command_input; /* the pipe that the agent fed, if any */
	uint64_t written;    /* bytes of output since the exit */

	uint64_t written_before;
	size_t least_unread;
	int has_seen_filter;
	int ticks, idle_ticks, quiet_ticks, silent_ticks;
	int ending_ticks, terminated;
};

enum leftovers_verdict {
	LEFTOVERS_WRITING, /* wait for more */
	LEFTOVERS_QUIET,
	LEFTOVERS_UNFINISHED, /* they may write more, but have had their time */
};

/*
 * Whether to wait for more of their output.  blocked says that a client is not
 * keeping up with it, and hurried that the command's timeout is near.
 */
enum leftovers_verdict leftovers_drain(
    struct leftovers *l, int blocked, int hurried);

/* End them: SIGTERM first, and later SIGKILL.  Returns 1 once that is done. */
int leftovers_end(struct leftovers *l);

#endif
