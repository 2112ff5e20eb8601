/* The savers that check, merge and trim layers, which cells have in common. */

#include <sys/pidfd.h>
#include <sys/wait.h>

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/sigsys.h"
#include "ipc/loop.h"
#include "cell.h"
#include "node.h"

static void
on_exit_of(int pidfd, short what UNUSED, void *event)
{
	siginfo_t info = { 0 };

	/* While a debugger holds it, a child is dead but not yet ours. */
	if (waitid(P_PIDFD, pidfd, &info, WEXITED | WNOHANG) == 0 &&
	    info.si_pid == 0)
		return;
	if (info.si_code != CLD_EXITED && info.si_status == SIGSYS)
		sigsys_wait(info.si_pid);
	if (info.si_code != CLD_EXITED)
		log_warnx("saver died: %s",
		    sigsys_strsignal(info.si_pid, info.si_status));
	event_free(event);
	close(pidfd);
}

void
node_start_saver(const char *libexec, uid_t uid, int channel, int log)
{
	int pidfd;
	pid_t pid;

	if ((pid = fork()) == -1) {
		log_warn("cannot start a saver");
		return;
	}
	if (pid == 0) {
		if (dup2(log, STDERR_FILENO) == -1 ||
		    unshare(CLONE_NEWNET) == -1 || chdir("empty") == -1)
			fatal("cannot start a saver");
		log_init("vmmd", log_flags() & ~LOG_F_SYSLOG);
		cell_exec_role(libexec, UID_SAVER, uid, channel);
	}
	if ((pidfd = pidfd_open(pid, 0)) == -1)
		fatal("pidfd_open");
	loop_add(loop_event(pidfd, EV_READ | EV_PERSIST, on_exit_of,
		     event_self_cbarg()),
	    -1);
}
