/*
 * The workload's cgroup.  Runs as the guest's root.  The limits stop accidents;
 * a command that is root can lift them, and hurts only its own guest.
 */

#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "boot.h"
#include "cgroup.h"
#include "workload.h"

#define CGROUP		CGROUP_ROOT "/" CGROUP_WORKLOAD
#define STAGE		CGROUP_ROOT "/" CGROUP_STAGE
#define MEMORY_RESERVED (24 * MIB)
#define MEMORY_PAST_SHM (10 * MIB) /* the least that a full /dev/shm leaves */
#define DEV_SIZE	(256 * KIB)
#define INODE_COST	KIB /* of memory, for each file in a tmpfs */
#define FREEZE_WAIT_MS	1000

static int stage_freeze_fd, freeze_fd, events_fd, frozen;
static int64_t frozen_at, frozen_for;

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

/* An inode count of 0 leaves that limit as it is. */
static void
limit_tmpfs(const char *path, uint64_t size, uint64_t inodes)
{
	char options[64];
	struct statvfs now;

	boot_check(statvfs(path, &now), "examine %s", path);
	snprintf(options, sizeof(options),
	    "size=%" PRIu64 ",nr_inodes=%" PRIu64, size,
	    inodes != 0 ? inodes : now.f_files);
	if (mount(NULL, path, NULL,
		MS_REMOUNT | (now.f_flag & (ST_NOSUID | ST_NODEV)),
		options) == -1)
		log_warn("cannot limit %s", path);
}

/*
 * Killing a process frees no file in a tmpfs.  So all of them together must
 * stay short of the workload's limit, or not even rm could run.  /dev/shm keeps
 * its usual half of the memory, and the others get a share of what is left.
 */
static void
limit_memory(void)
{
	uint64_t shm = read_number("/proc/meminfo", "MemTotal:") * KIB / 2;
	uint64_t limit = read_number("/proc/meminfo", "MemAvailable:") * KIB;
	uint64_t left;

	limit -= limit / 4 < MEMORY_RESERVED ? limit / 4 : MEMORY_RESERVED;
	if (limit < shm + MEMORY_PAST_SHM)
		limit = shm + MEMORY_PAST_SHM;
	boot_check(
	    file_write(AT_FDCWD, CGROUP "/memory.max", "%" PRIu64, limit),
	    "limit memory");
	left = limit - shm;
	limit_tmpfs("/dev/shm", shm, left / 3 / INODE_COST);
	limit_tmpfs("/run", left / 4, left / 16 / INODE_COST);
	limit_tmpfs("/dev", DEV_SIZE, 0);
}

void
workload_init(void)
{
	unsigned long long threads;
	struct cgroup *first;

	threads = read_number("/proc/sys/kernel/threads-max", "");
	boot_check(file_write(AT_FDCWD, CGROUP_ROOT "/cgroup.subtree_control",
		       "+memory +pids"),
	    "enable cgroup controllers");
	boot_check(mkdir(CGROUP, 0755), "make " CGROUP);
	limit_memory();
	boot_check(
	    file_write(AT_FDCWD, CGROUP "/pids.max", "%llu", threads / 3),
	    "limit processes");
	/* The kernel then counts its kills for memory by the command. */
	boot_check(
	    file_write(AT_FDCWD, CGROUP "/cgroup.subtree_control", "+memory"),
	    "enable the commands' memory controller");
	cgroup_init();
	/* No sandbox's first command need wait for a cgroup to be made. */
	if ((first = cgroup_take(0)) != NULL)
		cgroup_release(first);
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
	sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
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
	if (!frozen)
		frozen_at = monotonic_ms();
	frozen = 1;
	/* One that stays in the kernel will stop on its way out. */
	while (!all_stopped() && (left = deadline - monotonic_ms()) > 0)
		poll(&changed, 1, left);
	return (0);
}

int
workload_thaw(void)
{
	if (!frozen)
		return (0);
	if (write_all(freeze_fd, "0", 1) == -1)
		return (-1);
	frozen_for += monotonic_ms() - frozen_at;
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

int64_t
workload_ms(void)
{
	return ((frozen ? frozen_at : monotonic_ms()) - frozen_for);
}
