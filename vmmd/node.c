/*
 * The helpers that belong to no cell: savers that check, merge and trim layers,
 * and bridges that read one sandbox's lines of the audit log.
 */

#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/sigsys.h"
#include "ipc/loop.h"
#include "cell.h"
#include "node.h"

/* Such a bridge has no cgroup, and no cell whose end would be its own. */
#define BRIDGE_LIFE   300000 /* milliseconds */
#define BRIDGE_MEMORY (512 * MIB)

struct helper {
	const char *name;
	struct event *exit;
};

static void
on_exit_of(int pidfd, short what, void *arg)
{
	struct helper *h = arg;
	siginfo_t info = { 0 };

	if (what & EV_TIMEOUT)
		pidfd_send_signal(pidfd, SIGKILL, NULL, 0);

	/* While a debugger holds it, a child is dead but not yet ours. */
	if (waitid(P_PIDFD, pidfd, &info, WEXITED | WNOHANG) == 0 &&
	    info.si_pid == 0)
		return;
	if (info.si_code != CLD_EXITED && info.si_status == SIGSYS)
		sigsys_wait(info.si_pid);
	if (info.si_code != CLD_EXITED)
		log_warnx("%s died: %s", h->name,
		    sigsys_strsignal(info.si_pid, info.si_status));
	event_free(h->exit);
	free(h);
	close(pidfd);
}

static int
limit_memory(void)
{
#ifdef SANITIZE
	return (0); /* its shadow would count */
#else
	return (setrlimit(
	    RLIMIT_AS, &(struct rlimit){ BRIDGE_MEMORY, BRIDGE_MEMORY }));
#endif
}

void
node_start(const char *libexec, enum cell_uid who, uid_t uid_base, int channel,
    int log)
{
	int is_bridge = who == UID_BRIDGE, pidfd;
	const char *name = is_bridge ? "bridge" : "saver";
	struct helper *h;
	pid_t pid;

	if ((pid = fork()) == -1) {
		log_warn("cannot start a %s", name);
		return;
	}
	if (pid == 0) {
		if (dup2(log, STDERR_FILENO) == -1 ||
		    unshare(CLONE_NEWNET) == -1 || chdir("empty") == -1 ||
		    (is_bridge && limit_memory() == -1))
			fatal("cannot start a %s", name);
		log_init("vmmd", log_flags() & ~LOG_F_SYSLOG);
		cell_exec_role(libexec, who,
		    uid_base + (is_bridge ? UID_NODE_BRIDGE : UID_NODE_SAVER),
		    channel);
	}
	if ((pidfd = pidfd_open(pid, 0)) == -1)
		fatal("pidfd_open");
	h = xcalloc(1, sizeof(*h));
	*h = (struct helper){ name,
		loop_event(pidfd, EV_READ | EV_PERSIST, on_exit_of, h) };
	loop_add(h->exit, is_bridge ? BRIDGE_LIFE : -1);
}
