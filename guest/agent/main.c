/*
 * The agent: the guest's first process.  It is root there and nothing on the
 * host, which it obeys and which believes nothing that it says.  It has no
 * periodic timers, so an idle guest sleeps.
 */

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "boot.h"
#include "command.h"
#include "conn.h"
#include "files.h"
#include "gauge.h"
#include "identity.h"
#include "init.h"
#include "inspector/inspector.h"
#include "interpret.h"
#include "network.h"
#include "outside.h"
#include "process.h"
#include "process_requests.h"
#include "thrash.h"
#include "trust.h"
#include "volume.h"
#include "volume_files.h"
#include "watch.h"
#include "worker.h"
#include "workload.h"

/* Since the last freeze, there has been neither a claim nor a thaw. */
static int may_have_moved;
static int had_outside_connections;
static uint64_t cell; /* the TOKEN of the last claim */

static void
conclude(struct conn *conn, const char *failed_step)
{
	if (failed_step == NULL)
		conn_ok(conn);
	else
		conn_error(
		    conn, errno, "cannot %s: %s", failed_step, strerror(errno));
}

static void
op_ping(struct conn *conn, const struct attrs *request UNUSED)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_VERSION, AGENT_VERSION);
	conn_finish(conn, AGENT_OK, body.data, body.len);
	buf_free(&body);
}

static void
op_mount(struct conn *conn, const struct attrs *request)
{
	uint64_t index = attrs_number(request, A_INDEX, UINT64_MAX);
	const char *path = attrs_string(request, A_PATH);

	if (path == NULL || index > UINT16_MAX)
		conn_error(conn, EINVAL, "a mount needs an index and a path");
	else if (boot_mount_volume(index, path) == -1)
		conn_error(conn, errno, "cannot mount a volume at %s: %s", path,
		    strerror(errno));
	else
		conn_ok(conn);
}

static void
op_freeze(struct conn *conn, const struct attrs *request UNUSED)
{
	if (workload_freeze() == -1) {
		conclude(conn, "freeze");
		return;
	}
	may_have_moved = had_outside_connections = 1;
	process_forget_collected();
	conn_ok(conn);
}

/*
 * A snapshot that is synced is one to keep, so a search for connections now
 * spares each of its restores one.  A rewind's checkpoint is seldom restored.
 */
static void
op_sync(struct conn *conn, const struct attrs *request)
{
	if (workload_is_frozen())
		had_outside_connections = outside_connections(0) != 0;
	worker_sync(conn, request);
}

/* In a new cell, the other end of every old connection is gone. */
static void
leave_old_cell(void)
{
	conn_reset_all();
	worker_reset_all();
	if (had_outside_connections && outside_connections(1) == -1)
		log_warn("cannot reset stale connections");
	may_have_moved = 0;
}

/* A snapshot that was taken without a freeze shows only in the cell's name. */
static void
notice_cell(const struct attrs *request)
{
	uint64_t last = cell;

	cell = attrs_number(request, A_TOKEN, last);
	if (cell == last || last == 0 || may_have_moved)
		return;
	may_have_moved = had_outside_connections = 1;
	if (workload_freeze() == -1)
		log_warn("cannot freeze");
}

static const char *
claim(const struct attrs *request)
{
	const char *failed_step;

	if (attrs_string(request, A_SANDBOX) == NULL)
		return (identity_adjust_clock(request) == -1 ?
			"adjust the clock" :
			NULL);
	if (identity_set_clock(request) == -1)
		return ("set the clock");
	notice_cell(request);
	if ((failed_step = identity_claim(request)) != NULL)
		return (failed_step);
	if (may_have_moved)
		leave_old_cell();
	if (attrs_number(request, A_REHEARSE, 0))
		workload_rehearse_thaw();
	else if (workload_thaw() == -1)
		return ("thaw");
	else
		init_claimed();
	return (NULL);
}

static void
op_claim(struct conn *conn, const struct attrs *request)
{
	conclude(conn, claim(request));
}

static void
op_thaw(struct conn *conn, const struct attrs *request)
{
	may_have_moved = 0;
	if (identity_set_clock(request) == -1)
		conclude(conn, "set the clock");
	else
		conclude(conn, workload_thaw() == -1 ? "thaw" : NULL);
}

static void
op_trust(struct conn *conn, const struct attrs *request)
{
	struct attr cert = { 0 };
	char *pem;

	if (!attrs_next(request, A_CERTIFICATE, &cert) || cert.len == 0 ||
	    memchr(cert.value, '\0', cert.len) != NULL) {
		conn_error(conn, EINVAL, "no certificate was given");
		return;
	}
	pem = xasprintf("%.*s", (int)cert.len, (const char *)cert.value);
	trust_set(pem);
	free(pem);
	conn_ok(conn);
}

static void
on_request(struct conn *conn, uint32_t type, const struct attrs *request)
{
	static void (*const operations[])(
	    struct conn *, const struct attrs *) = {
		[AGENT_PING] = op_ping,
		[AGENT_GROWS] = op_ping,
		[AGENT_MOUNT] = op_mount,
		[AGENT_MOUNT_DISK] = volume_mount,
		[AGENT_FREEZE] = op_freeze,
		[AGENT_CLAIM] = op_claim,
		[AGENT_EXEC] = process_exec,
		[AGENT_ATTACH] = process_attach,
		[AGENT_OUTPUT] = process_output,
		[AGENT_WAIT] = process_wait,
		[AGENT_KILL] = process_kill,
		[AGENT_PS] = process_list,
		[AGENT_PUT] = worker_put,
		[AGENT_PUT_AS] = worker_put,
		[AGENT_GET] = worker_get,
		[AGENT_GET_AS] = worker_get,
		[AGENT_CONNECT] = worker_connect,
		[AGENT_FEED] = process_feed,
		[AGENT_FILES] = files_open,
		[AGENT_VOLUME_FILES] = volume_files_open,
		[AGENT_WATCHER] = watch_collect,
		[AGENT_GAUGE] = gauge_open,
		[AGENT_INTERPRET] = interpret_open,
		[AGENT_THAW] = op_thaw,
		[AGENT_SYNC] = op_sync,
		[AGENT_TRUST] = op_trust,
		[AGENT_INIT] = init_open,
	};

	if (type < nitems(operations) && operations[type] != NULL)
		operations[type](conn, request);
	else
		conn_error(conn, ENOSYS,
		    "this sandbox's agent is too old for operation %u; "
		    "create a new sandbox",
		    type);
}

/* Unless systemd runs, every orphan in the guest ends up here too. */
static void
on_signal(int fd, short what UNUSED, void *arg UNUSED)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(fd, &info, sizeof(info)) == -1)
		return;
	if (info.ssi_signo == SIGTERM && info.ssi_pid == 1)
		init_shutting_down();
	while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
		process_reaped(pid, status);
		worker_reaped(pid);
	}
}

/* Signals are blocked, not ignored, so one call restores them for a command. */
static void
watch_signals(void)
{
	sigset_t set;
	int fd;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, SIGTERM);
	fd = boot_check(
	    signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC), "watch signals");
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGPIPE);
	sigprocmask(SIG_BLOCK, &set, NULL);
	loop_add(loop_event(fd, EV_READ | EV_PERSIST, on_signal, NULL), -1);
}

int
main(void)
{
	static const struct rlimit descriptors = { 65536, 524288 };

	log_init("spaced-agent", 0);
	if (getpid() != 1)
		fatalx("this is a guest's init, and not to be run by hand");
	/* Buffers come and go in bulk; keep them from faulting in each time. */
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 8 * MIB);
	setrlimit(RLIMIT_NOFILE, &descriptors);

	boot_drives();
	if (getenv(INSPECTOR_VARIABLE) != NULL) {
		watch_signals();
		conn_listen(network_start(), inspector_request);
		loop_run();
	}
	boot();
	identity_init();
	trust_init();
	/* Or else every cell of a template would write these again. */
	sync();
	workload_init();
	thrash_init();
	command_init();
	interpret_init();
	watch_signals();
	conn_listen(network_start(), on_request);
	loop_run();
}
