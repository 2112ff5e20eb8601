/*
 * Starting, confining and watching a reader.  The parent keeps the control
 * socket, so the reason that a stream ended comes from the host.
 */

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/sigsys.h"
#include "args.h"
#include "client.h"
#include "output.h"
#include "reader.h"

/* For a stream's last bytes after the host's notice, or the other way round. */
#define GRACE_MS 3000

void
reader_confine(const struct reader_task *task)
{
	const struct syscall_rule *const lists[] = { syscalls_base,
		task->syscalls, NULL };

	client_close();
	close(STDIN_FILENO);
	/* The user's variables often hold keys. */
	for (char **variable = environ; *variable != NULL; variable++)
		explicit_bzero(*variable, strlen(*variable));
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) == -1)
		fatal("setrlimit");
	confine_files(task->files);
	confine_syscalls(lists);
}

pid_t
reader_fork(const struct reader_task *task, int stream, int peer)
{
	pid_t parent = getpid(), pid;

	/* Whoever started us may have left it ignored, which breaks wait(2). */
	signal(SIGCHLD, SIG_DFL);
	fflush(stdout);
	if ((pid = fork()) == -1)
		log_warn("fork");
	if (pid != 0)
		return (pid);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) == -1 || getppid() != parent)
		_exit(1);
	client_close();
	if ((stream = fcntl(stream, F_DUPFD, READER_PEER + 1)) == -1 ||
	    (peer = fcntl(peer, F_DUPFD, READER_PEER + 1)) == -1 ||
	    dup2(stream, READER_STREAM) == -1 || dup2(peer, READER_PEER) == -1)
		fatal("dup");
	closefrom(READER_PEER + 1);
	reader_confine(task);
	return (0);
}

void
reader_report(enum event_type type, int value)
{
	struct reader_event event = { type, value };

	write_all(READER_PEER, &event, sizeof(event));
}

static int
catch_signals(void)
{
	static const int caught[] = { SIGINT, SIGQUIT, SIGTERM, SIGUSR1,
		SIGUSR2, SIGALRM, SIGWINCH };
	struct sigaction hangup;
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < nitems(caught); i++)
		sigaddset(&set, caught[i]);
	/* Not under nohup(1). */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 &&
	    hangup.sa_handler != SIG_IGN)
		sigaddset(&set, SIGHUP);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return (signalfd(-1, &set, SFD_CLOEXEC));
}

int
reader_start(struct reader *r, const struct reader_task *task, int stream)
{
	int pair[2], status;

	*r = (struct reader){ .stream = stream, .status = LOST };
	if ((r->signals = catch_signals()) == -1 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == -1) {
		log_warn("cannot start a reader");
		return (FAILED);
	}
	if ((r->pid = reader_fork(task, stream, pair[1])) == 0) {
		status = task->fn(READER_STREAM, task->arg);
		reader_report(
		    EVENT_DONE, output_flush() == -1 ? FAILED : status);
		_exit(0);
	}
	close(pair[1]);
	r->reports = pair[0];
	return (r->pid == -1 ? FAILED : 0);
}

void
reader_limit(struct reader *r, int64_t ms)
{
	int64_t deadline = monotonic_ms() + ms;

	if (r->deadline == 0 || deadline < r->deadline)
		r->deadline = deadline;
}

static void
read_notice(struct reader *r)
{
	enum client_end end = client_read_end();

	if (end == END_NONE)
		return;
	r->timed_out = end == END_TIMEOUT;
	r->ended = 1;
	/* Nobody else is left to do it.  What has arrived can still be read. */
	if (client_fd() == -1)
		shutdown(r->stream, SHUT_RDWR);
	reader_limit(r, GRACE_MS);
}

static struct reader_event
read_report(struct reader *r)
{
	struct reader_event event;

	if (read(r->reports, &event, sizeof(event)) != sizeof(event)) {
		fd_close(&r->reports);
		return ((struct reader_event){ EVENT_OVER });
	}
	if (event.type > EVENT_DONE)
		return (event);
	r->done = 1;
	r->status = event.value >= LOST && event.value <= UINT8_MAX ?
	    event.value :
	    FAILED;
	reader_limit(r, GRACE_MS);
	return ((struct reader_event){ EVENT_NONE });
}

/* The host's notice travels apart from the stream, and may come after it. */
static int
awaits_notice(const struct reader *r)
{
	if (r->ended)
		return (0);
	return (r->status == LOST ||
	    (r->status > EXIT_SIGNAL && r->timeout_at != 0 &&
		monotonic_ms() >= r->timeout_at));
}

struct reader_event
reader_wait(
    struct reader *r, struct pollfd extra[READER_EXTRA_FDS], int64_t wake)
{
	enum { CONTROL, SIGNALS, REPORTS, EXTRA };
	struct pollfd fds[EXTRA + READER_EXTRA_FDS] = {
		[CONTROL] = { r->ended ? -1 : client_fd(), POLLIN },
		[SIGNALS] = { r->signals, POLLIN },
		[REPORTS] = { r->done ? -1 : r->reports, POLLIN },
	};
	struct signalfd_siginfo info;
	int64_t now = monotonic_ms();

	if ((r->done && !awaits_notice(r)) ||
	    (r->deadline != 0 && now >= r->deadline))
		return ((struct reader_event){ EVENT_OVER });
	if (r->deadline != 0 && (wake == 0 || r->deadline < wake))
		wake = r->deadline;
	memcpy(fds + EXTRA, extra, READER_EXTRA_FDS * sizeof(*fds));
	if (poll(fds, nitems(fds),
		wake == 0      ? -1 :
		    wake > now ? wake - now :
				 0) == -1 &&
	    errno != EINTR)
		return ((struct reader_event){ EVENT_OVER });
	memcpy(extra, fds + EXTRA, READER_EXTRA_FDS * sizeof(*fds));

	if (fds[CONTROL].revents != 0)
		read_notice(r);
	if (fds[SIGNALS].revents != 0 &&
	    read(r->signals, &info, sizeof(info)) == sizeof(info))
		return ((struct reader_event){ EVENT_SIGNAL, info.ssi_signo });
	if (fds[REPORTS].revents != 0)
		return (read_report(r));
	return ((struct reader_event){ EVENT_NONE });
}

void
reader_died(pid_t pid, int sig)
{
	if (sig == SIGSYS)
		sigsys_wait(pid);
	log_warnx("the process that reads from the sandbox died: %s",
	    sigsys_strsignal(pid, sig));
}

int
reader_finish(struct reader *r)
{
	int crashed = r->reports == -1, how = 0;

	kill(r->pid, SIGKILL);
	waitpid(r->pid, &how, 0);
	fd_close(&r->stream);
	fd_close(&r->reports);
	fd_close(&r->signals);

	if (r->timed_out) {
		client_failed();
		return (EXIT_TIMEOUT);
	}
	if (r->status != LOST)
		return (r->status);
	if (r->ended)
		return (client_failed());
	if (!crashed)
		log_warnx("the sandbox broke the connection; "
			  "see \"spacectl show\" and \"spacectl console\"");
	else if (WIFSIGNALED(how) && WTERMSIG(how) == SIGPIPE)
		return (EXIT_SIGNAL + SIGPIPE);
	else if (WIFSIGNALED(how))
		reader_died(r->pid, WTERMSIG(how));
	return (FAILED);
}

/* Die of a signal that was caught, so that a calling shell's loop ends too. */
static void
reraise(int sig)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, sig);
	raise(sig);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
}

int
reader_run(const struct reader_task *task, int stream)
{
	struct pollfd none[READER_EXTRA_FDS] = { { -1 }, { -1 } };
	struct reader_event event;
	struct reader r;
	int sig = 0;

	if (stream == -1)
		return (client_failed());
	if (reader_start(&r, task, stream) == FAILED)
		return (FAILED);
	do {
		event = reader_wait(&r, none, 0);
		if (event.type != EVENT_SIGNAL || event.value == SIGWINCH)
			continue;
		/* Not killed outright: it may have half a file to remove. */
		sig = event.value;
		shutdown(stream, SHUT_RDWR);
		reader_limit(&r, GRACE_MS);
	} while (event.type != EVENT_OVER && !(sig != 0 && r.done));
	if (sig == 0)
		return (reader_finish(&r));
	r.status = EXIT_SIGNAL + sig;
	reader_finish(&r);
	reraise(sig);
	return (r.status);
}
