/* Jailing and starting QEMU, with vmmd's privileges until the exec. */

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <linux/if.h>
#include <linux/if_tun.h>

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "base/util.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "proto/net.h"
#include "folder.h"
#include "jail.h"
#include "launch.h"

#define ARGS_MAX     128
#define PAGED_MEMORY "/saved/memory"

/* What QEMU is handed, besides the console as its output. */
enum { FD_MEMORY = 0, FD_CONTROL = 3, FD_TAP, FD_STATE, FD_END };

#define THREAD (CLONE_THREAD | CLONE_VM | CLONE_FILES)

/* clang-format off */
static const struct syscall_rule qemu_syscalls[] = {
	/* Starting: Landlock limits execve, and then QEMU forbids it itself. */
	ALLOW(execve), ALLOW(arch_prctl), ALLOW(set_tid_address),
	ALLOW(set_robust_list), ALLOW(rseq), ALLOW(prlimit64), ALLOW(seccomp),
	ALLOW_IF(prctl, 0, PR_SET_NO_NEW_PRIVS), ALLOW_IF(prctl, 0, PR_SET_NAME),
	ALLOW_IF(prctl, 0, PR_SET_TIMERSLACK), ALLOW_IF(prctl, 0, PR_MCE_KILL),
	ALLOW(sched_getaffinity), ALLOW(getcwd), ALLOW(getppid),

	/* Libraries, and the emulator's translated code. */
	ALLOW(mmap), ALLOW(mprotect), ALLOW(memfd_create), ALLOW(membarrier),

	/* Threads, but no processes: seccomp cannot see clone3's flags. */
	ALLOW_MASKED(clone, 0, THREAD, THREAD), REFUSE(clone3, ENOSYS),
	ALLOW(tgkill), ALLOW(rt_sigaction),
	ALLOW(rt_sigtimedwait), ALLOW(rt_sigpending), ALLOW(sigaltstack),
	ALLOW(signalfd4),

	/* The files of its jail. */
	ALLOW(openat), ALLOW(access), ALLOW(readlink), ALLOW(newfstatat),
	ALLOW(statx), ALLOW(statfs), ALLOW(fstatfs),
	ALLOW(getdents64), ALLOW(lseek), ALLOW(pread64),
	ALLOW(pwrite64), ALLOW(preadv), ALLOW(pwritev),
	ALLOW(fdatasync), ALLOW(fcntl), ALLOW(dup), ALLOW(fadvise64),
	ALLOW_MASKED(ioctl, 1, 0xff00, 0xae00), /* KVM */
	ALLOW_MASKED(ioctl, 1, 0xff00, 'T' << 8), /* the tap */
	ALLOW_MASKED(ioctl, 1, 0xff00, 0x1200), /* probes for a block device */
	ALLOW_MASKED(ioctl, 1, 0xffff, 'X' << 8 | 30), /* and XFS_IOC_DIOINFO */

	/* No blocks past a file's end, where RLIMIT_FSIZE does not count them. */
	ALLOW_IF(fallocate, 1, 0), ALLOW_IF(fallocate, 1, FALLOC_FL_ZERO_RANGE),
	ALLOW_IF(fallocate, 1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE),

	/* Its event loop, and the sockets that it was given. */
	ALLOW(epoll_create1),
	ALLOW(pipe2), ALLOW(accept4), ALLOW(listen),
	ALLOW(getsockopt), ALLOW(setsockopt),

	/* Probes that it does without. */
	REFUSE(io_uring_setup, ENOSYS), REFUSE(get_mempolicy, ENOSYS),
	REFUSE(set_mempolicy, ENOSYS), REFUSE(mbind, ENOSYS),
	REFUSE(socket, EACCES), REFUSE(unlink, EACCES), REFUSE(fchdir, EACCES),
	REFUSE(userfaultfd, ENOSYS),
	SYSCALLS_END,
};
/* clang-format on */

static char *args[ARGS_MAX];
static size_t nargs;

PRINTF_LIKE(2, 3)
static void
option(const char *name, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	args[nargs++] = (char *)name;
	if (nargs + 2 > ARGS_MAX || vasprintf(&args[nargs++], fmt, ap) == -1)
		fatalx("too many arguments");
	va_end(ap);
}

/* Nanoseconds and cycles, from the try that was disturbed least. */
static void
read_clocks(double *ns, double *cycles)
{
	uint64_t before, took, best = UINT64_MAX;
	struct timespec ts;

	for (int i = 0; i < 16; i++) {
		before = __rdtsc();
		clock_gettime(CLOCK_MONOTONIC_RAW, &ts);
		if ((took = __rdtsc() - before) < best) {
			best = took;
			*cycles = before + took / 2.0;
			*ns = ts.tv_sec * 1e9 + ts.tv_nsec;
		}
	}
}

/* An emulated guest has our counter, and may hang trying to calibrate it. */
static unsigned long
counter_khz(void)
{
	double ns[2] = { 0 }, cycles[2] = { 0 };

	read_clocks(&ns[0], &cycles[0]);
	usleep(20000);
	read_clocks(&ns[1], &cycles[1]);
	return ((cycles[1] - cycles[0]) / (ns[1] - ns[0]) * 1e6);
}

static void
add_drive(const char *name, const char *options)
{
	option("-drive",
	    "id=%s,file=/%s,if=none,format=raw,file.locking=off,%s", name, name,
	    options);
	option("-device", "virtio-blk-device,drive=%s", name);
}

static void
add_drives(struct jail *jail, const struct launch *l)
{
	const struct machine *m = &l->create->machine;
	char *name;

	jail_add_pin(jail, "/image", m->image);
	add_drive("image", "readonly=on");
	jail_add_mount(jail, "/disk", l->mounts[PART_DISK], JAIL_WRITE);

	/* On a full host the VM stops, and the write is made when it resumes.
	 */
	add_drive("disk",
	    xasprintf("cache=%s,discard=unmap,werror=enospc",
		m->drops_flushes ? "unsafe" : "writeback"));
	for (size_t i = 0; i < m->nvolumes; i++) {
		name = xasprintf("/volume%zu", i);
		jail_add_pin(jail, name, m->volumes[i]);
		add_drive(name + 1, "readonly=on");
	}
	for (size_t i = 0; i < m->nattached; i++) {
		name = xasprintf("/attached%zu", i);
		jail_add_mount(
		    jail, name, l->mounts[ATTACHMENT_DRIVE(i)], JAIL_WRITE);
		add_drive(
		    name + 1, "cache=writeback,discard=unmap,werror=enospc");
	}
}

static void
add_machine(struct jail *jail, const struct launch *l)
{
	const struct vmmd_create *c = l->create;
	const struct machine *m = &c->machine;

	option("-M",
	    "microvm,acpi=on,rtc=on,pit=off,pic=off,memory-backend=ram,"
	    "dump-guest-core=off,mem-merge=off,suppress-vmdesc=on");
	option("-smp", "%u", m->cpus);
	option("-m", "%" PRIu64 "M", m->memory / MIB);
	option("-object",
	    "memory-backend-file,id=ram,mem-path=/memory,size=%" PRIu64
	    ",share=%s",
	    m->memory, c->layer == 0 ? "on" : "off");
	if (m->accel == ACCEL_KVM) {
		jail_add_device(jail, "/dev/kvm", makedev(10, 232));
		option("-accel", "kvm");
		option("-cpu", "host,-vmx,-svm");
	} else {
		/* Jupyter's translations take 63 MiB; only what is used counts.
		 */
		option("-accel", "tcg,tb-size=96");
		/* OpenBLAS takes it for an Opteron, and assumes 3DNow!. */
		option("-cpu", "qemu64,+arat,+3dnow,+3dnowext");
	}
	option("-global", "migration.send-configuration=off");
	if (c->layer != 0) {
		option("-incoming", "fd:%d", FD_STATE);
		return;
	}

	jail_add_pin(jail, "/kernel", m->kernel);
	jail_add_pin(jail, "/initramfs", m->initramfs);
	option("-kernel", "/kernel");
	option("-initrd", "/initramfs");
	/*
	 * With random addresses, every command would be translated anew.  And
	 * QEMU 7.2's cmpxchg16b can set the direction flag, which now and then
	 * has the kernel's allocator corrupt memory.
	 */
	option("-append", "console=ttyS0 quiet panic=-1 reboot=t%s%s %s",
	    m->is_inspector ? INSPECTOR_OPTION : "",
	    m->accel == ACCEL_KVM ?
		" tsc=nowatchdog" :
		xasprintf(" norandmaps clearcpuid=cx16 tsc=reliable "
			  "tsc_early_khz=%lu",
		    counter_khz()),
	    l->kernel_options);
}

static void
add_program(struct jail *jail, const char *program)
{
	static const char *const libraries[] = { "/lib64",
		"/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu/qemu" };
	const char *prefix = dirname(dirname(xstrdup(program)));

	args[nargs++] = (char *)program;
	jail_add_host(jail, program, JAIL_RUN);
	for (size_t i = 0; i < nitems(libraries); i++)
		jail_add_host(jail, libraries[i], JAIL_RUN);
	jail_add_host(jail, xasprintf("%s/share/qemu", prefix), JAIL_READ);
	jail_add_host(jail, "/usr/share/seabios", JAIL_READ);

	args[nargs++] = "-S";
	args[nargs++] = "-nodefaults";
	args[nargs++] = "-no-user-config";
	args[nargs++] = "-no-reboot";
	option("-display", "none");
	option(
	    "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny");
}

static void
add_channels(struct jail *jail, unsigned int cell)
{
	char path[FOLDER_PATH_SIZE];

	jail_add_file(jail, "/console",
	    folder_path(path, cell, FOLDER_MONITOR "/" MONITOR_CONSOLE_PATH),
	    JAIL_WRITE);
	jail_add_file(jail, "/state",
	    folder_path(path, cell, part_name(PART_STATE)), JAIL_WRITE);
	option("-chardev", "file,id=console,path=/console,append=on");
	option("-serial", "chardev:console");
	option("-chardev", "socket,id=control,fd=%d,server=on,wait=off",
	    FD_CONTROL);
	option("-mon", "control,mode=control");
	option("-netdev", "tap,id=net,fd=%d", FD_TAP);
	option("-device", "virtio-net-device,netdev=net,mac=" NET_GUEST_MAC);
}

/*
 * The balloon is never inflated: it is how the guest gives back what it has
 * freed.  A restored guest then finds its snapshot's bytes in those pages, and
 * not zeros.  Without page-poison, a kernel that relies on what is in its free
 * pages (init_on_free, page_poison) keeps them.
 */
static void
add_balloon(const struct machine *m)
{
	if (!m->lacks_balloon)
		option("-device",
		    "virtio-balloon-device,free-page-reporting=on,"
		    "page-poison=off");
}

static int
open_saved(uint64_t layer, enum part part)
{
	return (open_beneath(AT_FDCWD,
	    xasprintf(
		"engine/snapshots/" ID_FORMAT "/%s", layer, part_name(part)),
	    O_RDONLY, 0));
}

/* A booted guest's memory is a file, for the saver, but takes no disk space. */
static int
make_memory(uint64_t size)
{
	int fd = memfd_create("memory", 0);

	if (fd == -1 || ftruncate(fd, size) == -1)
		fatal("cannot make the VM's memory");
	return (fd);
}

/*
 * QEMU before 8.2 opens its memory file for writing even to map it privately,
 * and no VMM may write a snapshot.  That open alone has no flag but O_RDWR.
 * Answered with "error 0" it yields descriptor 0, which is the file.
 *
 * To give back pages, QEMU punches a hole in that file, and drops its own
 * copies only if that succeeds.  A snapshot's file is read-only, so there the
 * punch is skipped, with the same answer.
 *
 * QEMU asks for huge pages for every block of a guest's memory.  That of the
 * ACPI tables would then take 2M to hold a few K, so small ones are refused.
 */
static void
steer_memory(int is_snapshot)
{
	scmp_filter_ctx filter;

	if ((filter = seccomp_init(SCMP_ACT_ALLOW)) == NULL ||
	    seccomp_rule_add(filter, SCMP_ACT_ERRNO(FD_MEMORY),
		SCMP_SYS(openat), 1,
		SCMP_A2(SCMP_CMP_MASKED_EQ, UINT32_MAX, O_RDWR)) != 0 ||
	    (is_snapshot &&
		seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fallocate),
		    2, SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, FD_MEMORY),
		    SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX,
			FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) != 0) ||
	    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(madvise),
		2, SCMP_A1(SCMP_CMP_LE, 2 * MIB),
		SCMP_A2(SCMP_CMP_MASKED_EQ, UINT32_MAX, MADV_HUGEPAGE)) != 0 ||
	    seccomp_load(filter) != 0)
		fatalx("cannot load the seccomp filter");
}

/*
 * Since 9.1, QEMU warns on the guest's console unless the incoming descriptor
 * is a socket.  Returns one that holds the file, or the file if it is too big.
 */
static int
as_socket(int file)
{
	char block[32 * KIB];
	int pair[2];
	ssize_t n;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == -1)
		fatal("socketpair");
	for (off_t at = 0; (n = pread(file, block, sizeof(block), at)) > 0;
	     at += n)
		if (write(pair[1], block, n) != n)
			break;
	close(pair[1]);
	close(n == 0 ? file : pair[0]);
	return (n == 0 ? pair[0] : file);
}

/* Put fds[n] at n, by way of numbers that are out of the way. */
static void
arrange_fds(int fds[FD_END])
{
	for (int n = 0; n < FD_END; n++)
		if (fds[n] != -1 &&
		    (fds[n] = fcntl(fds[n], F_DUPFD, FD_END)) == -1)
			fatal("dup");
	for (int n = 0; n < FD_END; n++)
		if (fds[n] == -1)
			close(n);
		else if (dup2(fds[n], n) == -1)
			fatal("dup2");
	if (close_range(FD_END, ~0U, 0) == -1)
		fatal("close_range");
}

static _Noreturn void
run(const char *program)
{
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_loop, qemu_syscalls, NULL });
	execve(program, args, (char *[]){ NULL });
	fatal("%s", program);
}

static void
qemu_exec(const struct launch *l)
{
	struct ifreq tap = { .ifr_name = NET_TAP,
		.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int fds[FD_END] = { -1, STDOUT_FILENO, STDERR_FILENO, l->control, -1,
		-1 };
	const struct vmmd_create *c = l->create;
	struct jail jail;

	if ((fds[FD_TAP] = open("/dev/net/tun", O_RDWR)) == -1)
		fatal("/dev/net/tun");
	if (c->layer == 0)
		fds[FD_MEMORY] = make_memory(c->machine.memory);
	else if ((fds[FD_STATE] = open_saved(c->layer, PART_STATE)) == -1 ||
	    (!c->is_paged &&
		(fds[FD_MEMORY] = open_saved(c->layer, PART_MEMORY)) == -1))
		fatal("cannot open the snapshot");

	jail_begin(&jail);
	add_program(&jail, l->program);
	add_machine(&jail, l);
	add_drives(&jail, l);
	add_channels(&jail, l->cell);
	add_balloon(&c->machine);
	if (c->is_paged)
		jail_add_mount(
		    &jail, PAGED_MEMORY, l->mounts[PART_MEMORY], JAIL_READ);
	jail_enter(&jail, l->uid);

	/* What a drive serves is this uid's, and so is the tap. */
	if (c->is_paged &&
	    (fds[FD_MEMORY] = open(PAGED_MEMORY, O_RDONLY)) == -1)
		fatal("cannot open the snapshot");
	if (ioctl(fds[FD_TAP], TUNSETIFF, &tap) == -1)
		fatal("%s", NET_TAP);
	if (fds[FD_STATE] != -1)
		fds[FD_STATE] = as_socket(fds[FD_STATE]);
	arrange_fds(fds);
	steer_memory(c->layer != 0);
	run(l->program);
}

/* It builds a machine, with its threads, and then reads "quit". */
static void
qemu_try(const char *program, uid_t uid)
{
	static const char quit[] = "quit\n";
	struct jail jail;
	int input[2];

	if (pipe2(input, 0) == -1 ||
	    write_all(input[1], quit, strlen(quit)) == -1 ||
	    dup2(input[0], STDIN_FILENO) == -1)
		fatal("pipe");
	jail_begin(&jail);
	add_program(&jail, program);
	option("-M", "microvm");
	option("-m", "16M");
	option("-accel", "tcg,tb-size=16");
	option("-monitor", "stdio");
	jail_enter(&jail, uid);
	run(program);
}

const struct launcher qemu_launcher = { qemu_syscalls, 0, qemu_exec, qemu_try };
