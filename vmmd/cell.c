/*
 * A cell's processes.  None of them can fork, so vmmd knows them all, and holds
 * each by a pidfd.  A cell is swept away once the last has gone.
 */

#include <sys/fsuid.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <bsd/sys/queue.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "base/util.h"
#include "confine/sigsys.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "proto/monitor.h"
#include "cell.h"
#include "cgroup.h"
#include "drives.h"
#include "folder.h"
#include "node.h"

#define MEMBERS_MAX 64
#define SWEEP_TRIES 200 /* 10 ms apart: an emptied cgroup may still be busy */
#define KEEP_RETRY  5	/* seconds */
#define VMM_FILES   1024

enum kind { VMM, ROLE, EDGE, UPLINK, SYNCER, SWEEPER };

struct process {
	LIST_ENTRY(process) entry;
	struct cell *cell;
	enum kind kind;
	const char *name;
	pid_t pid;
	int pidfd;
	int channel; /* a helper's, so that it closes after our report; or -1 */
	struct event *exit, *retry;
	int tries; /* to learn which call it was killed for */
};

struct cell {
	unsigned int number;
	pid_t vmm; /* 0 once it has gone */
	int netns;
	int console; /* keeps a VMM's last words until a monitor reads them */
	int doomed;
	uint64_t keep_as;
	LIST_HEAD(, process) processes;
};

static const struct {
	const char *name;
	enum kind kind;
} roles[] = {
	[UID_MONITOR] = { "monitor", ROLE },
	[UID_SAVER] = { "saver", ROLE },
	[UID_EDGE] = { "edge", EDGE },
	[UID_UPLINK] = { "uplink", UPLINK },
	[UID_BRIDGE] = { "bridge", ROLE },
	[UID_DRIVE] = { "drive", ROLE },
	[UID_PAGER] = { "drive", ROLE },
};

static struct cell *cells[CELLS_MAX];
static struct peer *engine;
static struct vmmd_setup setup;
static const struct launcher *launcher;
static uid_t uid_base;
static int helpers_log;

static void on_exit_of(int, short, void *);

int
cell_exists(unsigned int number)
{
	return (number < CELLS_MAX && cells[number] != NULL);
}

static struct cell *
cell_new(unsigned int number, int netns)
{
	struct cell *cell = xcalloc(1, sizeof(*cell));

	*cell = (struct cell){ number, 0, netns, -1 };
	return (cells[number] = cell);
}

static int
open_console(unsigned int number, int flags)
{
	return (folder_open(
	    number, FOLDER_MONITOR "/" MONITOR_CONSOLE_PATH, flags));
}

static void
watch(struct cell *cell, enum kind kind, const char *name, pid_t pid, int pidfd)
{
	struct process *p = xcalloc(1, sizeof(*p));

	*p = (struct process){ { 0 }, cell, kind, name, pid, pidfd, -1,
		loop_event(pidfd, EV_READ, on_exit_of, p),
		loop_timer(on_exit_of, p) };
	loop_add(p->exit, -1);
	LIST_INSERT_HEAD(&cell->processes, p, entry);
}

/* For work that waits for the disk.  Returns 0 in the child. */
static pid_t
fork_worker(struct cell *cell, enum kind kind, const char *name)
{
	int pidfd;
	pid_t pid;

	if ((pid = fork()) == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return (0);
	}
	if (pid == -1 || (pidfd = pidfd_open(pid, 0)) == -1)
		fatal("cell %u: cannot start the %s", cell->number, name);
	watch(cell, kind, name, pid, pidfd);
	return (pid);
}

void
cell_persist(unsigned int number)
{
	if (cells[number]->doomed ||
	    fork_worker(cells[number], SYNCER, "syncer") != 0)
		return;
	close_range(STDERR_FILENO + 1, ~0U, 0);
	_exit(folder_sync(number) == -1 ? errno : 0);
}

static void
report_sync(const struct cell *cell, const siginfo_t *info)
{
	int error = info->si_code == CLD_EXITED ? info->si_status : EINTR;

	if (error == 0)
		peer_send(engine, VMMD_PERSISTED, cell->number, -1, NULL, 0);
	else
		peer_sendf(engine, VMMD_EXITED, cell->number,
		    "cannot sync the VM's disk: %s", strerror(error));
}

static void
sweep(struct cell *cell)
{
	unsigned int number = cell->number;
	int tries = 0;

	fd_close(&cell->netns);
	fd_close(&cell->console);
	if (fork_worker(cell, SWEEPER, "sweeper") != 0)
		return;
	while (cell->keep_as != 0 &&
	    folder_keep(number, cell->keep_as, uid_base) == -1) {
		log_warn("cell %u: cannot keep its disk yet", number);
		sleep(KEEP_RETRY);
	}
	while (cgroup_remove(number) == -1)
		if (errno != EBUSY || ++tries == SWEEP_TRIES ||
		    usleep(10000) == -1)
			fatal("cell %u: cgroup", number);
	if (folder_remove(number) == -1)
		fatal("cell %u: folder", number);
	_exit(0);
}

static int
died_of_sigsys(const siginfo_t *info)
{
	return (info->si_code != CLD_EXITED && info->si_status == SIGSYS);
}

static void
report_vmm(const struct cell *cell, const siginfo_t *info)
{
	if (cgroup_ran_out_of_memory(cell->number))
		peer_sendf(engine, VMMD_VMM_KILLED, cell->number,
		    "the VMM ran out of memory");
	else if (died_of_sigsys(info))
		peer_sendf(engine, VMMD_VMM_KILLED, cell->number,
		    "the VMM died: %s", sigsys_strsignal(info->si_pid, SIGSYS));
	else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
		peer_sendf(engine, VMMD_VMM_KILLED, cell->number,
		    "the VMM was killed by signal %d (%s)", info->si_status,
		    strsignal(info->si_status));
	else if (info->si_status != 0)
		peer_sendf(engine, VMMD_EXITED, cell->number,
		    "the VMM exited with status %d", info->si_status);
	else
		peer_send(engine, VMMD_EXITED, cell->number, -1, NULL, 0);
}

/* It is written at once, before the engine can see a channel close. */
static void
report_kill(const struct process *p)
{
	const char *why = sigsys_strsignal(p->pid, SIGSYS);

	log_warnx("cell %u: %s died: %s", p->cell->number, p->name, why);
	peer_sendf(
	    engine, VMMD_KILLED, p->cell->number, "%s died: %s", p->name, why);
	peer_flush(engine);
}

static void
process_free(struct process *p)
{
	LIST_REMOVE(p, entry);
	loop_free(&p->exit);
	loop_free(&p->retry);
	close(p->pidfd);

	/* A sweeper may hold a copy. */
	if (p->channel != -1)
		shutdown(p->channel, SHUT_RDWR);
	fd_close(&p->channel);
	free(p);
}

static void
on_exit_of(int fd UNUSED, short what UNUSED, void *arg)
{
	struct process *p = arg;
	struct cell *cell = p->cell;
	enum kind kind = p->kind;
	siginfo_t info = { 0 };

	/* While a debugger holds it, a child is dead but not yet ours. */
	if (waitid(P_PIDFD, p->pidfd, &info, WEXITED | WNOHANG | WNOWAIT) ==
		0 &&
	    info.si_pid == 0) {
		loop_add(p->exit, -1);
		return;
	}
	if (died_of_sigsys(&info) && !sigsys_is_known(p->pid) &&
	    p->tries++ < SIGSYS_TRIES) {
		loop_add(p->retry, SIGSYS_PAUSE);
		return;
	}
	waitid(P_PIDFD, p->pidfd, &(siginfo_t){ 0 }, WEXITED | WNOHANG);

	/* An adopted VMM's status is not ours, but the kernel's record is. */
	if (info.si_pid == 0 && sigsys_is_known(p->pid)) {
		info.si_pid = p->pid;
		info.si_code = CLD_KILLED;
		info.si_status = SIGSYS;
	}
	if (kind == VMM)
		cell->vmm = 0;
	if (kind == VMM && !cell->doomed)
		report_vmm(cell, &info);
	else if (kind == SYNCER && !cell->doomed)
		report_sync(cell, &info);
	else if (!cell->doomed && info.si_pid != 0 &&
	    info.si_code != CLD_EXITED && !died_of_sigsys(&info))
		log_warnx("cell %u: %s died: %s", cell->number, p->name,
		    strsignal(info.si_status));
	if (died_of_sigsys(&info))
		report_kill(p);
	process_free(p);

	/* A sweeper that was killed may have left a disk to keep. */
	if (kind == SWEEPER && info.si_code == CLD_EXITED) {
		peer_send(engine, VMMD_GONE, cell->number, -1, NULL, 0);
		cells[cell->number] = NULL;
		free(cell);
	} else if (cell->doomed && LIST_EMPTY(&cell->processes))
		sweep(cell);
}

void
cell_destroy(unsigned int number, uint64_t keep_as)
{
	struct cell *cell = cells[number];
	struct process *p;

	if (cell->doomed)
		return;
	cell->doomed = 1;
	cell->keep_as = keep_as;
	LIST_FOREACH(p, &cell->processes, entry)
		pidfd_send_signal(p->pidfd, SIGKILL, NULL, 0);
	if (LIST_EMPTY(&cell->processes))
		sweep(cell);
}

void
cell_still(unsigned int number)
{
	struct process *p;

	LIST_FOREACH(p, &cells[number]->processes, entry)
		if (p->kind == VMM)
			pidfd_send_signal(p->pidfd, SIGSTOP, NULL, 0);
}

int
cell_reclaim_network(unsigned int number)
{
	struct process *p;

	LIST_FOREACH(p, &cells[number]->processes, entry)
		if (p->kind == EDGE || p->kind == UPLINK)
			pidfd_send_signal(p->pidfd, SIGKILL, NULL, 0);
	return (fcntl(cells[number]->netns, F_DUPFD_CLOEXEC, 0));
}

/* Returns 0 in a child that is inside the cell, but for uplink's network. */
static pid_t
fork_into(struct cell *cell, enum kind kind, const char *name)
{
	int pidfd = -1;
	pid_t pid;

	if ((pid = cgroup_fork(cell->number, &pidfd)) > 0)
		watch(cell, kind, name, pid, pidfd);
	else if (pid == 0 && kind != UPLINK &&
	    setns(cell->netns, CLONE_NEWNET) == -1)
		fatal("cell %u: setns", cell->number);
	return (pid);
}

/* Keep only these of vmmd's descriptors, at the first free numbers. */
static int
keep_only(int *const fds[], int n)
{
	for (int i = 0; i < n; i++)
		if (*fds[i] != -1 &&
		    (*fds[i] = fcntl(*fds[i], F_DUPFD, ROLE_FD + n)) == -1)
			return (-1);
	for (int i = 0; i < n; i++)
		if (*fds[i] == -1)
			close(ROLE_FD + i);
		else if ((*fds[i] = dup2(*fds[i], ROLE_FD + i)) == -1)
			return (-1);
	return (close_range(ROLE_FD + n, ~0U, 0));
}

static _Noreturn void
become_vmm(struct launch *launch)
{
	const struct machine *m = &launch->create->machine;
	int *own[1 + CELL_DRIVES] = { &launch->control };
	int console, ndrives = LAYERED + m->nattached;
	rlim_t largest = 0;

	for (int drive = 0; drive < ndrives; drive++) {
		own[1 + drive] = &launch->mounts[drive];
		if (drive_size(m, drive) > largest)
			largest = drive_size(m, drive);
	}

	/* Read and write, so that it outlasts any monitor. */
	if ((console = open_console(launch->cell, O_RDWR)) == -1 ||
	    dup2(console, STDOUT_FILENO) == -1 ||
	    dup2(console, STDERR_FILENO) == -1)
		fatal("cell %u: console", launch->cell);
	log_init("vmmd", 0);

	/* No other cell's descriptors, which the limit also needs gone. */
	if (keep_only(own, 1 + ndrives) == -1 ||
	    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ largest, largest }) ==
		-1 ||
	    setrlimit(
		RLIMIT_NOFILE, &(struct rlimit){ VMM_FILES, VMM_FILES }) == -1)
		fatal("cannot limit the VMM");

	/* Yama would keep its memory from a later vmmd.  Its uid still counts.
	 */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	launcher->exec(launch);
	_exit(1);
}

/* In a child that is inside the cell. */
static _Noreturn void
become_helper(unsigned int number, enum cell_uid who, int channel)
{
	char path[FOLDER_PATH_SIZE];

	if (dup2(helpers_log, STDERR_FILENO) == -1)
		fatal("cell %u: dup2", number);
	log_init("vmmd", log_flags() & ~LOG_F_SYSLOG);
	if (chdir(who == UID_MONITOR ?
		    folder_path(path, number, FOLDER_MONITOR) :
		    "empty") == -1)
		fatal("cell %u: chdir", number);
	cell_exec_role(
	    setup.libexec, who, cell_uid(uid_base, number, who), channel);
}

static int
start_drive(struct cell *cell, struct launch *launch, unsigned int drive)
{
	const struct machine *m = &launch->create->machine;
	enum cell_uid who = drive == PART_MEMORY ? UID_PAGER : UID_DRIVE;
	rlim_t size = drive_size(m, drive);
	int channel;
	pid_t pid;

	if ((channel = drives_prepare(cell->number, drive, size, launch->uid,
		 &launch->mounts[drive])) == -1)
		return (-1);
	if ((pid = fork_into(cell, ROLE, roles[who].name)) == 0) {
		if (setrlimit(RLIMIT_FSIZE, &(struct rlimit){ size, size }) ==
		    -1)
			fatal("cannot limit the drive");
		become_helper(cell->number, who, channel);
	}
	fd_close(&channel);
	return (pid == -1 ? -1 : folder_note_drive(cell->number, drive, pid));
}

static int
start_drives(struct cell *cell, struct launch *launch)
{
	const struct vmmd_create *c = launch->create;

	for (size_t drive = 0; drive < LAYERED + c->machine.nattached; drive++)
		if ((drive != PART_MEMORY || c->is_paged) &&
		    start_drive(cell, launch, drive) == -1)
			return (-1);
	return (0);
}

void
cell_create(unsigned int number, const struct vmmd_create *create, int netns)
{
	struct cell *cell = cell_new(number, netns);
	struct launch launch = { setup.vmm, setup.kernel_options, create,
		number, cell_uid(uid_base, number, UID_VMM), -1 };
	const char *failed = NULL;
	pid_t pid;

	for (size_t drive = 0; drive < CELL_DRIVES; drive++)
		launch.mounts[drive] = -1;
	if (folder_create(number, create, launcher->saves_diffs, uid_base) ==
		-1 ||
	    (cell->console = open_console(number, O_RDONLY | O_NONBLOCK)) ==
		-1 ||
	    (launch.control = folder_listen(number, FOLDER_CONTROL,
		 cell_uid(uid_base, number, UID_MONITOR))) == -1)
		failed = "files";
	else if (cgroup_create(number, &create->machine) == -1 ||
	    cgroup_set_background(number, create->background != 0) == -1)
		failed = "cgroup";
	else if (start_drives(cell, &launch) == -1)
		failed = "drive, which needs /dev/fuse";
	else if ((pid = fork_into(cell, VMM, "VMM")) == -1)
		failed = "process";
	else if (pid == 0)
		become_vmm(&launch);
	else
		cell->vmm = pid;
	if (failed != NULL)
		peer_sendf(engine, VMMD_EXITED, number,
		    "cannot make the VM's %s: %s", failed, strerror(errno));
	fd_close(&launch.control);
	for (size_t drive = 0; drive < CELL_DRIVES; drive++)
		fd_close(&launch.mounts[drive]);
}

void
cell_exec_role(const char *libexec, enum cell_uid who, uid_t uid, int channel)
{
	static const int to_confine_itself[] = { CAP_SYS_CHROOT, CAP_SETGID,
		CAP_SETUID };

	for (size_t i = 0; i < nitems(to_confine_itself); i++)
		if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE,
			to_confine_itself[i], 0, 0) == -1)
			fatal("%s: capabilities", roles[who].name);
	role_exec(libexec, roles[who].name, uid, channel);
}

void
cell_start_role(unsigned int number, enum cell_uid who, int channel)
{
	const char *name = roles[who].name;
	pid_t pid;

	/* The engine learns of a failure when the channel closes. */
	if (cells[number]->doomed)
		return;
	if ((pid = fork_into(cells[number], roles[who].kind, name)) == -1)
		log_warn("cell %u: cannot start the %s", number, name);
	if (pid > 0)
		LIST_FIRST(&cells[number]->processes)->channel = fcntl(
		    channel, F_DUPFD_CLOEXEC, 0);
	if (pid == 0)
		become_helper(number, who, channel);
}

void
cell_start_alone(enum cell_uid who, int channel)
{
	node_start(setup.libexec, who, uid_base, channel, helpers_log);
}

/* Without CAP_SYS_PTRACE this works on no process but the cell's VMM. */
static int
open_proc(unsigned int number, pid_t pid, const char *file, int flags)
{
	uid_t uid = cell_uid(uid_base, number, UID_VMM);
	int fd, error, death_signal;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	if (prctl(PR_GET_PDEATHSIG, &death_signal) == -1)
		fatal("prctl");
	setfsgid(uid);
	setfsuid(uid);
	fd = open(path, flags | O_CLOEXEC);
	error = errno;
	setfsuid(getuid());
	setfsgid(getgid());

	/* setfsuid(2) resets both. */
	if (prctl(PR_SET_PDEATHSIG, death_signal) == -1 ||
	    prctl(PR_SET_DUMPABLE, 0) == -1)
		fatal("prctl");
	errno = error;
	return (fd);
}

int
cell_open_vmm(unsigned int number, const char *file, int flags)
{
	return (open_proc(number, cells[number]->vmm, file, flags));
}

static int
is_member(unsigned int number, pid_t pid)
{
	pid_t pids[MEMBERS_MAX];
	size_t n = cgroup_members(number, pids, nitems(pids));

	while (n > 0 && pids[n - 1] != pid)
		n--;
	return (n > 0);
}

static void
adopt(unsigned int number)
{
	struct cell *cell = cell_new(number, -1);
	struct vmmd_found found = { folder_serial(number) };
	pid_t pids[MEMBERS_MAX];
	size_t n = cgroup_members(number, pids, nitems(pids));
	int pidfd;

	cell->console = open_console(number, O_RDONLY | O_NONBLOCK);
	for (size_t i = 0; i < n; i++) {
		/* Looked for twice, in case the number went to another. */
		if ((pidfd = pidfd_open(pids[i], 0)) == -1 ||
		    !is_member(number, pids[i]))
			fd_close(&pidfd);
		else if (folder_is_drive(number, pids[i]))
			watch(cell, ROLE, "drive", pids[i], pidfd);
		else if (cell->netns == -1 &&
		    (cell->netns = open_proc(
			 number, pids[i], "ns/net", O_RDONLY)) != -1) {
			cell->vmm = pids[i];
			found.has_vmm = 1;
			watch(cell, VMM, "VMM", pids[i], pidfd);
		} else {
			pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
			watch(cell, ROLE, "an old helper", pids[i], pidfd);
		}
	}
	peer_send(engine, VMMD_FOUND, number, -1, &found, sizeof(found));
}

void
cells_init(struct peer *peer, const struct vmmd_setup *s,
    const struct launcher *l, uid_t base)
{
	struct dirent *e;
	uint64_t number;
	DIR *dir;
	int ends[2];

	engine = peer;
	setup = *s;
	launcher = l;
	uid_base = base;
	if (pipe2(ends, O_CLOEXEC) == -1)
		fatal("pipe");
	peer_send(engine, VMMD_LOG, 0, ends[0], NULL, 0);
	helpers_log = ends[1];
	if ((dir = opendir("cells")) == NULL)
		fatal("state_dir: cells");
	while ((e = readdir(dir)) != NULL)
		if (units_parse_number(e->d_name, 0, CELLS_MAX - 1, &number) ==
			0 &&
		    cells[number] == NULL)
			adopt(number);
	closedir(dir);
	peer_send(engine, VMMD_SCANNED, 0, -1, NULL, 0);
}
