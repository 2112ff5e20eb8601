/*
 * The workload's cgroup.  Runs as the guest's root.  The limits stop accidents;
 * a command that is root can lift them, and hurts only its own guest.
 */

#include <sys/resource.h>
#include <sys/stat.h>

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "boot.h"
#include "util.h"
#include "workload.h"

#define CGROUP_ROOT	"/sys/fs/cgroup"
#define CGROUP		CGROUP_ROOT "/workload"
#define STAGE		CGROUP_ROOT "/rehearsal" /* to warm the same code */
#define MEMORY_RESERVED (24 * MIB)
#define FREEZE_WAIT_MS	1000

static const struct sched_param no_priority;
static int stage_procs_fd, stage_freeze_fd;
static int procs_fd, freeze_fd, events_fd, frozen;

/* The number after label in a file of /proc. */
static unsigned long long
read_number(const char *path, const char *label)
{
	char text[256], *p;

	boot_check(
	    file_read(AT_FDCWD, path, text, sizeof(text)), "read %s", path);
	p = strstr(text, label);
	return (p == NULL ? 0 : strtoull(p + strlen(label), NULL, 10));
}

static int
open_control(const char *path, int flags)
{
	return (boot_check(open(path, flags | O_CLOEXEC), "open %s", path));
}

void
workload_reopen(void)
{
	procs_fd = open_control(CGROUP "/cgroup.procs", O_WRONLY);
	stage_procs_fd = open_control(STAGE "/cgroup.procs", O_WRONLY);
}

void
workload_init(void)
{
	unsigned long long memory, threads;

	memory = read_number("/proc/meminfo", "MemAvailable:") * KIB;
	memory -= memory / 4 < MEMORY_RESERVED ? memory / 4 : MEMORY_RESERVED;
	threads = read_number("/proc/sys/kernel/threads-max", "");

	boot_check(file_write(AT_FDCWD, CGROUP_ROOT "/cgroup.subtree_control",
		       "+memory +pids"),
	    "enable cgroup controllers");
	boot_check(mkdir(CGROUP, 0755), "make " CGROUP);
	boot_check(file_write(AT_FDCWD, CGROUP "/memory.max", "%llu", memory),
	    "limit memory");
	boot_check(
	    file_write(AT_FDCWD, CGROUP "/pids.max", "%llu", threads / 3),
	    "limit processes");
	boot_check(mkdir(STAGE, 0755), "make " STAGE);
	workload_reopen();
	stage_freeze_fd = open_control(STAGE "/cgroup.freeze", O_WRONLY);
	freeze_fd = open_control(CGROUP "/cgroup.freeze", O_WRONLY);
	events_fd = open_control(CGROUP "/cgroup.events", O_RDONLY);

	/*
	 * The scheduler shares time between sessions.  Each command starts its
	 * own, so it neither inherits this nor queues behind another's forks.
	 */
	setsid();
	if (file_write(AT_FDCWD, "/proc/self/autogroup", "-20") == -1)
		log_warn("cannot raise the agent's priority");
	/* Let a writer finish its turn: each switch is dear under emulation. */
	sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

int
workload_join(int rehearsal)
{
	if (write_all(rehearsal ? stage_procs_fd : procs_fd, "0", 1) == -1)
		return (-1);
	return (sched_setscheduler(0, SCHED_OTHER, &no_priority));
}

static int
all_stopped(void)
{
	char text[64] = "";

	return (pread(events_fd, text, sizeof(text) - 1, 0) > 0 &&
	    strstr(text, "frozen 1") != NULL);
}

int
workload_freeze(void)
{
	struct pollfd changed = { events_fd, POLLPRI };
	int64_t left, deadline = monotonic_ms() + FREEZE_WAIT_MS;

	if (write_all(freeze_fd, "1", 1) == -1)
		return (-1);
	frozen = 1;
	/* One that stays in the kernel will stop on its way out. */
	while (!all_stopped() && (left = deadline - monotonic_ms()) > 0)
		poll(&changed, 1, left);
	return (0);
}

int
workload_thaw(void)
{
	if (frozen && write_all(freeze_fd, "0", 1) == -1)
		return (-1);
	frozen = 0;
	return (0);
}

void
workload_rehearse_thaw(void)
{
	if (write_all(stage_freeze_fd, "1", 1) == 0)
		write_all(stage_freeze_fd, "0", 1);
}

int
workload_is_frozen(void)
{
	return (frozen);
}
