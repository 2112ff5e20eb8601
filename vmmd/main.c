/*
 * vmmd.  It is as good as root, so it takes only numbers from the engine,
 * checks them again, and reads nothing that a guest or a VMM wrote.
 */

#include <sys/socket.h>
#include <sys/stat.h>
#include <linux/fs.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/util.h"
#include "confine/sigsys.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "proto/drive.h"
#include "proto/gateway.h"
#include "proto/monitor.h"
#include "proto/saver.h"
#include "cell.h"
#include "cgroup.h"
#include "discard.h"
#include "folder.h"

#define HERITABLE \
	(CAP_BIT(CAP_SYS_CHROOT) | CAP_BIT(CAP_SETUID) | CAP_BIT(CAP_SETGID))
#define CAPABILITIES                                               \
	(HERITABLE | CAP_BIT(CAP_SYS_ADMIN) | CAP_BIT(CAP_CHOWN) | \
	    CAP_BIT(CAP_MKNOD) | CAP_BIT(CAP_DAC_OVERRIDE) |       \
	    CAP_BIT(CAP_KILL))

/* clang-format off */
static const struct syscall_rule vmmd_syscalls[] = {
	/* Cells' folders and cgroups. */
	ALLOW(openat), ALLOW(openat2), ALLOW(newfstatat),
	ALLOW(getdents64), ALLOW(mkdir), ALLOW(mkdirat), ALLOW(mknodat),
	ALLOW(lchown), ALLOW(fchown), ALLOW(ftruncate), ALLOW(unlink),
	ALLOW(unlinkat), ALLOW(rmdir), ALLOW_IF(socket, 0, AF_UNIX), ALLOW(bind),
	ALLOW(listen), ALLOW(statfs),
	ALLOW_IF(ioctl, 1, FS_IOC_FSGETXATTR), ALLOW(fsync), ALLOW(renameat),

	/* Their drives. */
	ALLOW(connect), ALLOW(fsopen),
	ALLOW(fsconfig), ALLOW(fsmount),

	/* Their processes. */
	ALLOW(clone), ALLOW(clone3), ALLOW(set_robust_list), ALLOW(waitid),
	ALLOW(pidfd_open), ALLOW(pidfd_send_signal), ALLOW(setfsuid),
	ALLOW(setfsgid),

	/* Jails. */
	ALLOW(setns), ALLOW(unshare), ALLOW(mount), ALLOW(open_tree),
	ALLOW(mount_setattr), ALLOW(move_mount), ALLOW(pivot_root),
	ALLOW(umount2), ALLOW(umask), ALLOW(chdir), ALLOW(fchdir), ALLOW(fcntl),
	ALLOW(dup2), ALLOW(close_range), ALLOW(rt_sigaction), ALLOW(execve),
	ALLOW_IF(socketpair, 0, AF_UNIX), /* for drives, and QEMU's state */

	/* A child, from its exec until it has confined itself. */
	ALLOW(mmap), ALLOW(mprotect), ALLOW(access), ALLOW(pread64),
	ALLOW(lseek), ALLOW(arch_prctl), ALLOW(set_tid_address), ALLOW(rseq),
	ALLOW(prlimit64), ALLOW(epoll_create1), ALLOW(pipe2),
	ALLOW(chroot), ALLOW(setgroups), ALLOW(setresgid),
	ALLOW(setresuid), ALLOW(capget), ALLOW(capset), ALLOW(prctl),
	ALLOW(seccomp), ALLOW(landlock_create_ruleset), ALLOW(landlock_add_rule),
	ALLOW(landlock_restrict_self),
#ifdef SANITIZE
	ALLOW(open), ALLOW(readlink), ALLOW(getrlimit), ALLOW(setrlimit),
	ALLOW(stat), ALLOW(readlinkat),
#endif
	SYSCALLS_END,
};
/* clang-format on */

static const struct launcher *launcher;
static struct peer *engine;
static uid_t uid_base;

static int
on_create(void *arg UNUSED, struct msg *msg)
{
	struct vmmd_create c;
	const struct machine *m = &c.machine;

	memcpy(&c, msg->data, sizeof(c));
	if (msg->id >= CELLS_MAX || cell_exists(msg->id) || m->cpus == 0 ||
	    m->cpus > CPUS_MAX || m->memory > MACHINE_SIZE_MAX ||
	    m->disk > MACHINE_SIZE_MAX || m->nvolumes > VOLUMES_MAX ||
	    m->nattached > VOLUMES_MAX - m->nvolumes ||
	    (c.is_paged && c.layer == 0))
		return (-1);
	for (size_t i = 0; i < m->nattached; i++)
		if (m->attached[i] > MACHINE_SIZE_MAX)
			return (-1);
	cell_create(msg->id, &c, msg->fd);
	msg->fd = -1;
	return (0);
}

static int
on_start(void *arg UNUSED, struct msg *msg)
{
	uint32_t who;

	memcpy(&who, msg->data, sizeof(who));
	if (!cell_exists(msg->id) || who < UID_MONITOR || who > UID_BRIDGE)
		return (-1);
	cell_start_role(msg->id, who, msg->fd);
	return (0);
}

static void
hand_over(unsigned int cell, const char *what, int fd)
{
	if (fd == -1)
		peer_sendf(engine, VMMD_FAILED, cell,
		    "cannot open the VM's %s: %s", what, strerror(errno));
	else
		peer_send(engine, VMMD_FILE, cell, fd, NULL, 0);
}

static int
on_open(void *arg UNUSED, struct msg *msg)
{
	char name[FOLDER_NAME_SIZE];
	struct vmmd_open o;
	int fd;

	memcpy(&o, msg->data, sizeof(o));
	if (!cell_exists(msg->id) || o.part >= PARTS || o.drive >= CELL_DRIVES)
		return (-1);
	fd = folder_open(msg->id,
	    folder_of_drive(name, o.drive, part_name(o.part)),
	    o.writable ? O_RDWR : O_RDONLY);

	/* A QEMU that was booted has its memory as its first descriptor. */
	if (fd == -1 && errno == ENOENT && o.part == PART_MEMORY)
		fd = cell_open_vmm(msg->id, "fd/0", O_RDONLY);
	hand_over(msg->id, part_name(o.part), fd);
	return (0);
}

static int
on_peek(void *arg UNUSED, struct msg *msg)
{
	static const char *const names[VIEWS] = { "mem", "maps", "pagemap",
		"clear_refs", "statm" };
	uint32_t view;

	memcpy(&view, msg->data, sizeof(view));
	if (!cell_exists(msg->id) || view >= VIEWS)
		return (-1);
	hand_over(msg->id,
	    "memory, which needs kernel.yama.ptrace_scope at 0 or 1",
	    cell_open_vmm(msg->id, names[view],
		view == VIEW_CLEAR_REFS ? O_WRONLY : O_RDONLY));
	return (0);
}

static int
on_dial(void *arg UNUSED, struct msg *msg)
{
	char name[FOLDER_NAME_SIZE];
	uint32_t drive;

	memcpy(&drive, msg->data, sizeof(drive));
	if (!cell_exists(msg->id) || drive >= CELL_DRIVES)
		return (-1);
	hand_over(
	    msg->id, "drive", folder_dial(msg->id, folder_socket(name, drive)));
	return (0);
}

static int
on_alone(void *arg UNUSED, struct msg *msg)
{
	uint32_t who;

	memcpy(&who, msg->data, sizeof(who));
	if (who != UID_SAVER && who != UID_BRIDGE)
		return (-1);
	cell_start_alone(who, msg->fd);
	return (0);
}

static int
on_network(void *arg UNUSED, struct msg *msg)
{
	if (!cell_exists(msg->id))
		return (-1);
	hand_over(msg->id, "network", cell_reclaim_network(msg->id));
	return (0);
}

static int
on_hurry(void *arg UNUSED, struct msg *msg)
{
	if (!cell_exists(msg->id))
		return (-1);
	if (cgroup_set_background(msg->id, 0) == -1)
		log_warn("cell %u: cgroup", msg->id);
	return (0);
}

static int
on_still(void *arg UNUSED, struct msg *msg)
{
	if (!cell_exists(msg->id))
		return (-1);
	cell_still(msg->id);
	return (0);
}

static int
on_persist(void *arg UNUSED, struct msg *msg)
{
	if (!cell_exists(msg->id))
		return (-1);
	cell_persist(msg->id);
	return (0);
}

static int
on_destroy(void *arg UNUSED, struct msg *msg)
{
	uint64_t keep_as = 0;

	if (!cell_exists(msg->id))
		return (-1);
	if (msg->type == VMMD_KEEP)
		memcpy(&keep_as, msg->data, sizeof(keep_as));
	cell_destroy(msg->id, keep_as);
	return (0);
}

static int
on_measure(void *arg UNUSED, struct msg *msg UNUSED)
{
	static struct vmmd_usage usage[CELLS_MAX];
	size_t n = 0;

	for (unsigned int cell = 0; cell < CELLS_MAX; cell++)
		if (cell_exists(cell))
			usage[n++] = (struct vmmd_usage){ cell,
				folder_disk_used(cell) };
	peer_send(engine, VMMD_USAGE, 0, -1, usage, n * sizeof(*usage));
	return (0);
}

static int
on_discard(void *arg UNUSED, struct msg *msg)
{
	uint64_t snapshot;

	memcpy(&snapshot, msg->data, sizeof(snapshot));
	discard_snapshot(snapshot);
	return (0);
}

static int
on_sync(void *arg UNUSED, struct msg *msg UNUSED)
{
	discard_sync(engine);
	return (0);
}

static int
on_finish(void *arg UNUSED, struct msg *msg UNUSED)
{
	discard_finish();
	cgroup_finish();
	peer_send(engine, VMMD_FINISHED, 0, -1, NULL, 0);
	return (0);
}

static const struct peer_handler engine_handlers[] = {
	{ VMMD_CREATE, BODY_IS(struct vmmd_create), WITH_FD, on_create },
	{ VMMD_START, BODY_IS(uint32_t), WITH_FD, on_start },
	{ VMMD_OPEN, BODY_IS(struct vmmd_open), NO_FD, on_open },
	{ VMMD_PEEK, BODY_IS(uint32_t), NO_FD, on_peek },
	{ VMMD_DIAL, BODY_IS(uint32_t), NO_FD, on_dial },
	{ VMMD_ALONE, BODY_IS(uint32_t), WITH_FD, on_alone },
	{ VMMD_NETWORK, BODY_NONE, NO_FD, on_network },
	{ VMMD_HURRY, BODY_NONE, NO_FD, on_hurry },
	{ VMMD_STILL, BODY_NONE, NO_FD, on_still },
	{ VMMD_DESTROY, BODY_NONE, NO_FD, on_destroy },
	{ VMMD_KEEP, BODY_IS(uint64_t), NO_FD, on_destroy },
	{ VMMD_PERSIST, BODY_NONE, NO_FD, on_persist },
	{ VMMD_MEASURE, BODY_NONE, NO_FD, on_measure },
	{ VMMD_DISCARD, BODY_IS(uint64_t), NO_FD, on_discard },
	{ VMMD_FINISH, BODY_NONE, NO_FD, on_finish },
	{ VMMD_SYNC, BODY_NONE, NO_FD, on_sync },
	{ 0 },
};
static const struct peer_ops engine_ops = { "engine", engine_handlers };

static void
confine_for(const struct vmmd_setup *setup)
{
	launcher = setup->driver == DRIVER_FIRECRACKER ? &firecracker_launcher :
							 &qemu_launcher;
	confine_syscalls_with((const struct syscall_rule *[]){ syscalls_base,
				  syscalls_loop, vmmd_syscalls, NULL },
	    (const struct syscall_rule *[]){ launcher->syscalls,
		monitor_syscalls, saver_syscalls, drive_syscalls, edge_syscalls,
		uplink_syscalls, NULL });
}

static _Noreturn void
stand_trial(uid_t uid)
{
	struct vmmd_setup setup;
	struct buf store = { 0 };
	struct msg msg;

	if (msg_read(ROLE_FD, &msg, &store, sizeof(setup)) != 1 ||
	    msg.type != VMMD_TRY || msg.len != sizeof(setup))
		fatalx("invalid message");
	memcpy(&setup, msg.data, sizeof(setup));
	confine_for(&setup);
	if (msg.id == UID_VMM)
		launcher->try(setup.vmm, uid);
	else if (msg.id <= UID_DRIVE)
		cell_exec_role(setup.libexec, msg.id, uid, ROLE_FD);
	loop_run();
}

/* The parent's first message says which VMM's calls the filter includes. */
static int
on_setup(void *arg UNUSED, struct msg *msg)
{
	struct vmmd_setup setup;

	memcpy(&setup, msg->data, sizeof(setup));
	if (engine != NULL)
		return (-1);
	confine_for(&setup);
	engine = peer_new(msg->fd, &engine_ops, NULL);
	msg->fd = -1;
	cgroup_init(uid_base);
	cells_init(engine, &setup, launcher, uid_base);
	return (0);
}

static const struct peer_handler parent_handlers[] = {
	{ VMMD_SETUP, BODY_IS(struct vmmd_setup), WITH_FD, on_setup },
	{ 0 },
};
static const struct peer_ops parent_ops = { "parent", parent_handlers };

static void
on_audit_record(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	sigsys_collect();
}

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);
	int audit;

	uid_base = uid - UID_VMMD;
	umask(002);
	loop_base();
	if ((audit = sigsys_listen()) != -1)
		loop_add(loop_event(audit, EV_READ | EV_PERSIST,
			     on_audit_record, NULL),
		    -1);

	confine_user(uid, CAPABILITIES, HERITABLE);
	if (role_is_on_trial())
		stand_trial(uid);
	peer_new(ROLE_FD, &parent_ops, NULL);
	loop_run();
}
