/* Seccomp filters, from the lists that each role keeps beside its code. */

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/log.h"
#include "confine/confine.h"

/*
 * The calls that give no power: none reaches a file, a process or a network
 * that the caller does not hold already.  Libraries take up such calls from one
 * release to the next, so every process has them all, needed today or not.
 */
const struct syscall_rule syscalls_base[] = {
	/* malloc, but no new code. */
	ALLOW(brk),
	ALLOW_MASKED(mmap, 2, PROT_EXEC, 0),
	ALLOW_MASKED(mprotect, 2, PROT_EXEC, 0),
	ALLOW(mremap),
	ALLOW(munmap),
	ALLOW(madvise),
	ALLOW(getrandom),
	ALLOW(futex), /* libraries' one-time set-up */

	/* Descriptors that it already holds. */
	ALLOW(read),
	ALLOW(write),
	ALLOW(writev), /* the C library's last words */
	ALLOW(recvmsg),
	ALLOW_MASKED(sendmsg, 2, MSG_FASTOPEN, 0), /* which would dial */
	ALLOW(close),
	ALLOW(readv),
	ALLOW(fstat),
	ALLOW(getsockname),
	ALLOW(getpeername),
	ALLOW_IF(fcntl, 1, F_GETFD),
	ALLOW_IF(fcntl, 1, F_GETFL),

	/* Waiting, and waking itself. */
	ALLOW(poll),
	ALLOW(ppoll),
	ALLOW(pselect6),
	ALLOW(eventfd2),
	ALLOW(nanosleep),
	ALLOW(clock_nanosleep),
	ALLOW(sched_yield),

	/* On clocks that the vDSO cannot read. */
	ALLOW(clock_gettime),
	ALLOW(gettimeofday),
	ALLOW(time),
	ALLOW(clock_getres),

	/* Questions about itself and the machine. */
	ALLOW(getpid),
	ALLOW(gettid),
	ALLOW(getuid),
	ALLOW(geteuid),
	ALLOW(getgid),
	ALLOW(getegid),
	ALLOW_IF(prctl, 0, PR_CAPBSET_READ),
	ALLOW_IF(sched_getaffinity, 0, 0),
	ALLOW(sysinfo),
	ALLOW(uname),

	ALLOW(restart_syscall),
	ALLOW(rt_sigprocmask),
	ALLOW(rt_sigreturn),
	ALLOW(exit),
	ALLOW(exit_group),
#ifdef SANITIZE
	ALLOW(sigaltstack),
	ALLOW(pipe2),
#endif
	SYSCALLS_END,
};

const struct syscall_rule syscalls_loop[] = {
	ALLOW(epoll_ctl),
	ALLOW(epoll_wait),
	ALLOW(epoll_pwait),
	ALLOW(shutdown),
	SYSCALLS_END,
};

/* clang-format off */
const struct syscall_rule syscalls_curl[] = {
	/* libcurl dials, but never listens, and reaches no local socket. */
	ALLOW_IF(socket, 0, AF_INET), ALLOW_IF(socket, 0, AF_INET6),
	ALLOW_MASKED(socketpair, 1, 0xf, SOCK_STREAM),
	ALLOW(connect), ALLOW(recvfrom), ALLOW(sendto),
	ALLOW(getsockopt), ALLOW(setsockopt),
	ALLOW_IF(fcntl, 1, F_SETFL),
	ALLOW(rt_sigaction),
	REFUSE(access, ENOENT), /* Red Hat's OpenSSL, for its ciphers */

	/* getaddrinfo(3), which would ask nscd and netlink too. */
	ALLOW(openat), ALLOW(newfstatat), ALLOW(lseek), ALLOW(sendmmsg),
	ALLOW_IF(ioctl, 1, FIONREAD),
	{ SYSCALL_ANSWER, SCMP_SYS(socket), EACCES, 0, UINT32_MAX, AF_UNIX },
	{ SYSCALL_ANSWER, SCMP_SYS(socket), EACCES, 0, UINT32_MAX, AF_NETLINK },
	SYSCALLS_END,
};
/* clang-format on */

static void
add_rule(scmp_filter_ctx filter, const struct syscall_rule *r)
{
	struct scmp_arg_cmp cmp = { r->arg, SCMP_CMP_MASKED_EQ, r->mask,
		r->value };
	int rv;

	if ((rv = seccomp_rule_add_array(filter,
		 r->verdict == SYSCALL_ALLOW ? SCMP_ACT_ALLOW :
					       SCMP_ACT_ERRNO(r->error),
		 r->nr, r->mask != 0, &cmp)) != 0)
		fatalx("seccomp: call %d: %s", r->nr, strerror(-rv));
}

void
confine_syscalls_with(const struct syscall_rule *const lists[],
    const struct syscall_rule *const children[])
{
	const struct syscall_rule *r;
	scmp_filter_ctx filter;
	int rv;

	if ((filter = seccomp_init(SCMP_ACT_KILL_PROCESS)) == NULL ||
	    seccomp_attr_set(
		filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) != 0)
		fatalx("cannot make a seccomp filter");
	for (; children != NULL && *children != NULL; children++)
		for (r = *children; r->verdict != SYSCALL_END; r++)
			add_rule(filter,
			    &(struct syscall_rule){ SYSCALL_ALLOW, r->nr, 0,
				r->arg, r->mask, r->value });
	for (; *lists != NULL; lists++)
		for (r = *lists; r->verdict != SYSCALL_END; r++)
			add_rule(filter, r);
	if ((rv = seccomp_load(filter)) != 0)
		fatalx("cannot load the seccomp filter: %s", strerror(-rv));
	seccomp_release(filter);
}

void
confine_syscalls(const struct syscall_rule *const lists[])
{
	confine_syscalls_with(lists, NULL);
}
