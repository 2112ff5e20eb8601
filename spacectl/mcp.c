/*
 * mcp: one client's server, on standard input and output.  It has its user's
 * privilege.  It trusts the daemon, but not the model behind its client.
 */

#include <sys/signalfd.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "mcp.h"

/* Move the protocol off the descriptors that children are left with. */
static int
take_channel(int fd, int substitute)
{
	int moved;

	if ((moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) == -1 ||
	    dup2(substitute, fd) == -1)
		fatal("dup");
	return (moved);
}

static int
catch_signals(void)
{
	sigset_t set;
	int fd;

	signal(SIGPIPE, SIG_IGN);
	/* While its client is suspended, it must still renew its ties. */
	signal(SIGTSTP, SIG_IGN);
	sigemptyset(&set);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	if ((fd = signalfd(-1, &set, SFD_CLOEXEC)) == -1)
		fatal("signalfd");
	return (fd);
}

/* Returns whether there may be more. */
static int
read_requests(int input)
{
	static char data[64 << 10];
	ssize_t n;

	if ((n = read(input, data, sizeof(data))) > 0)
		rpc_input(data, n);
	return (n > 0 || (n == -1 && errno == EAGAIN));
}

static void
serve(int input, int signals)
{
	enum { INPUT, SIGNALS, CONTROL, JOBS };
	struct pollfd fds[JOBS + MCP_JOB_FDS] = {
		[INPUT] = { input, POLLIN },
		[SIGNALS] = { signals, POLLIN },
	};
	int timeout, due;

	while (jobs_watch(fds + JOBS) > 0 || fds[INPUT].fd != -1) {
		timeout = tools_renew();
		if ((due = rpc_progress()) != -1 &&
		    (timeout == -1 || due < timeout))
			timeout = due;
		fds[CONTROL] = (struct pollfd){ client_fd(), POLLIN };
		if (poll(fds, nitems(fds), timeout) == -1) {
			if (errno == EINTR)
				continue;
			fatal("poll");
		}
		/* The daemon has gone; tools_renew() dials it again. */
		if (fds[CONTROL].revents != 0)
			client_read_end();
		jobs_advance(fds + JOBS);
		/* Jobs are left to finish dying, unless a signal says to go. */
		if (fds[SIGNALS].revents != 0)
			return;
		if ((fds[INPUT].revents != 0 && !read_requests(input)) ||
		    rpc_is_broken()) {
			fds[INPUT].fd = -1;
			rpc_cancel(NULL);
		}
	}
}

/* Its sandboxes are tied to its connection, and its jobs to its life. */
int
command_mcp(const struct args *args)
{
	int input, null, status;

	if ((status = tools_init(args)) != 0)
		return (status);
	if ((null = open("/dev/null", O_RDWR | O_CLOEXEC)) == -1)
		fatal("/dev/null");
	input = take_channel(STDIN_FILENO, null);
	rpc_init(take_channel(STDOUT_FILENO, null));
	close(null);
	client_set_ticker(rpc_progress);
	serve(input, catch_signals());
	tools_finish();
	return (0);
}
