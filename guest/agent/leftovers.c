/*
 * What a command leaves running.  Runs as the guest's root.
 *
 * A process that still holds the command's output may be finishing that output,
 * as tee does, or be a server that will hold it for ever.  The first must be
 * waited for and the second must not, and only their behaviour tells them
 * apart.  A filter, whose standard input is a pipe that has lost its writers,
 * is most likely finishing, so it gets the most time.
 *
 * Time is counted in ticks, so that a guest which its host does not run for a
 * while loses none.
 */

#include <sys/ioctl.h>

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "leftovers.h"

#define TICKS(ms) ((ms) / LEFTOVERS_TICK_MS)

/* Without a filter: how long they may neither run nor write, and in all. */
#define QUIET_MAX TICKS(500)
#define DRAIN_MAX TICKS(3000)
/* Until this much has come, time spent waiting for a client does not count. */
#define BLOCKED_BYTES_MAX (8 * MIB)

/* With one, since it last read: asleep, asleep with input left, and in all. */
#define FILTER_IDLE_MAX	  TICKS(3000)
#define FILTER_UNREAD_MAX TICKS(10000)
#define FILTER_DRAIN_MAX  TICKS(30000)

/* When they are ended.  Busy ones get a moment to pass on last words. */
#define TERMINATE_BY TICKS(500)
#define KILL_AT	     TICKS(3000)
#define GIVE_UP_AT   TICKS(6000) /* on one that is stuck in the kernel */

#define LOOKS_MAX      256 /* threads, at each tick */
#define PROC_PATH_SIZE 32
#define PIPE_PREFIX    "pipe:["

struct survey {
	ino_t command_input;
	int looks;
	int busy, has_filter;
	size_t unread; /* by the filters */
};

static int
is_busy(pid_t thread)
{
	char path[PROC_PATH_SIZE], text[128];
	const char *name_end;

	snprintf(path, sizeof(path), "/proc/%d/stat", thread);
	if (file_read(AT_FDCWD, path, text, sizeof(text)) == -1 ||
	    (name_end = strrchr(text, ')')) == NULL)
		return (0);
	return (strncmp(name_end, ") R", 3) == 0 ||
	    strncmp(name_end, ") D", 3) == 0);
}

static void
note_filter(struct survey *s, pid_t thread)
{
	char path[PROC_PATH_SIZE], target[64] = "";
	struct pollfd input = { .events = POLLIN };
	int unread;

	snprintf(path, sizeof(path), "/proc/%d/fd/0", thread);
	if (readlink(path, target, sizeof(target) - 1) == -1 ||
	    strncmp(target, PIPE_PREFIX, strlen(PIPE_PREFIX)) != 0 ||
	    strtoull(target + strlen(PIPE_PREFIX), NULL, 10) ==
		s->command_input ||
	    (input.fd = open(
		 path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) == -1)
		return;
	if (poll(&input, 1, 0) == 1 && (input.revents & POLLHUP) &&
	    ioctl(input.fd, FIONREAD, &unread) == 0) {
		s->has_filter = 1;
		s->unread += unread;
	}
	close(input.fd);
}

static void
look_at(pid_t thread, void *arg)
{
	struct survey *s = arg;

	if (s->looks++ >= LOOKS_MAX)
		return;
	s->busy = s->busy || is_busy(thread);
	note_filter(s, thread);
}

static struct survey
survey(const struct leftovers *l)
{
	struct survey s = { l->command_input };

	cgroup_each_thread(l->cgroup, look_at, &s);
	return (s);
}

static enum leftovers_verdict
drain_filter(struct leftovers *l, const struct survey *s)
{
	/* Its input has no writer, so this cannot go on for ever. */
	if (!l->has_seen_filter || s->unread < l->least_unread) {
		l->has_seen_filter = 1;
		l->least_unread = s->unread;
		l->ticks = l->idle_ticks = 0;
	}
	l->idle_ticks += !s->busy;
	if (l->ticks >= FILTER_DRAIN_MAX ||
	    l->idle_ticks >=
		(s->unread > 0 ? FILTER_UNREAD_MAX : FILTER_IDLE_MAX))
		return (LEFTOVERS_UNFINISHED);
	return (LEFTOVERS_WRITING);
}

enum leftovers_verdict
leftovers_drain(struct leftovers *l, int blocked, int hurried)
{
	int wrote = blocked || l->written > l->written_before;
	struct survey s = survey(l);

	if (blocked && s.looks == 0)
		return (LEFTOVERS_QUIET);
	if (blocked && (s.has_filter || l->written < BLOCKED_BYTES_MAX))
		return (LEFTOVERS_WRITING);
	l->written_before = l->written;
	l->ticks++;
	l->silent_ticks = wrote ? 0 : l->silent_ticks + 1;
	l->quiet_ticks = wrote || s.busy ? 0 : l->quiet_ticks + 1;
	if (s.has_filter)
		return (drain_filter(l, &s));
	if (l->quiet_ticks < QUIET_MAX && l->ticks < DRAIN_MAX && !hurried)
		return (LEFTOVERS_WRITING);
	if (l->written > 0 && l->silent_ticks < QUIET_MAX)
		return (LEFTOVERS_UNFINISHED);
	return (LEFTOVERS_QUIET);
}

static void
terminate(pid_t pid, void *arg UNUSED)
{
	kill(pid, SIGTERM);
	kill(pid, SIGCONT);
}

int
leftovers_end(struct leftovers *l)
{
	if (cgroup_is_empty(l->cgroup) || ++l->ending_ticks >= GIVE_UP_AT)
		return (1);
	if (l->ending_ticks == KILL_AT)
		cgroup_kill(l->cgroup);
	else if (!l->terminated &&
	    (l->ending_ticks >= TERMINATE_BY || !survey(l).busy)) {
		l->terminated = 1;
		cgroup_each_process(l->cgroup, terminate, NULL);
	}
	return (0);
}
