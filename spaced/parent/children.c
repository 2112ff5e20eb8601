/* Root: starting and ending the processes that there is one of. */

#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/sigsys.h"
#include "confine/uids.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "proto/api.h"
#include "proto/audit.h"
#include "proto/cluster.h"
#include "proto/control.h"
#include "proto/courier.h"
#include "proto/ctl.h"
#include "proto/gateway.h"
#include "proto/netd.h"
#include "children.h"
#include "keys.h"
#include "secret.h"

#define NOBODY	  65534
#define HALT_WAIT 2000 /* milliseconds for all to heed SIGSTOP */
#define TELL_WAIT 30   /* seconds for a child to make room in its channel */

static struct child {
	const char *name;
	const char *root; /* in the state folder, or made for it */
	pid_t pid;
	int channel;
} children[] = {
	[UID_CONTROL] = { "control", "empty" },
	[UID_ENGINE] = { "engine", "engine" },
	[UID_AUDIT] = { "audit", "empty" },
	[UID_NETD] = { "netd", NULL },
	[UID_VMMD] = { "vmmd", "." },
	[UID_KEYD] = { "keyd", "empty" },
	[UID_API] = { "api", "empty", 0, -1 },
	[UID_CLUSTER] = { "cluster", NULL, 0, -1 },
	[UID_SENDER] = { "courier", NULL, 0, -1 },
	[UID_FETCHER] = { "courier", NULL, 0, -1 },
};

static struct peer *engine;
static char *killed_file; /* see CTL_KILLED_SUFFIX */
static int one_was_killed;
static char *token_libexec;
static uid_t token_uid;
static int listener = -1; /* the control socket */

/* By a rename, so that no client reads half of it. */
static void
publish_kill(const char *text)
{
	char *draft;
	int fd;

	if (killed_file == NULL)
		return;
	draft = xasprintf("%s.new", killed_file);
	unlink(draft);
	if ((fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)) ==
		-1 ||
	    write_all(fd, text, strlen(text)) == -1 ||
	    rename(draft, killed_file) == -1)
		log_warn("%s", killed_file);
	fd_close(&fd);
	free(draft);
}

static void
on_audit_record(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	sigsys_collect();
}

static void
watch_for_kills(const struct config *config)
{
	int fd;

	one_was_killed = 0;
	if (killed_file != NULL)
		return;
	killed_file = xasprintf("%s" CTL_KILLED_SUFFIX, config->socket);
	publish_kill("");

	/* Or a client that has dialled already would take it for news. */
	utimensat(AT_FDCWD, killed_file, (struct timespec[2]){ 0 },
	    AT_SYMLINK_NOFOLLOW);
	if ((fd = sigsys_listen()) != -1)
		loop_add(
		    loop_event(fd, EV_READ | EV_PERSIST, on_audit_record, NULL),
		    -1);
}

static const char *
cause_of_death(pid_t pid, int status)
{
	if (WTERMSIG(status) == SIGSYS)
		sigsys_wait(pid);
	return (sigsys_strsignal(pid, WTERMSIG(status)));
}

static int
make_empty_root(void)
{
	int fs;

	if ((fs = fsopen("tmpfs", FSOPEN_CLOEXEC)) == -1 ||
	    fsconfig(fs, FSCONFIG_SET_STRING, "mode", "555", 0) == -1 ||
	    fsconfig(fs, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == -1)
		return (-1);
	return (fsmount(
	    fs, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC));
}

/* The state folder may be mounted nodev. */
static int
make_tun_root(void)
{
	int root;

	umask(0);
	if ((root = make_empty_root()) == -1 ||
	    mknodat(root, "tun", S_IFCHR | 0666, makedev(10, 200)) == -1)
		return (-1);
	return (root);
}

/* Copies of the resolver's files, for etcd's and the store's names. */
static int
make_resolver_root(void)
{
	static const char *const paths[] = { "/etc/hosts", "/etc/resolv.conf" };
	int root, from, to;

	if ((root = make_empty_root()) == -1 ||
	    mkdirat(root, "etc", 0555) == -1)
		return (-1);
	for (size_t i = 0; i < nitems(paths); i++) {
		if ((from = open(paths[i], O_RDONLY | O_CLOEXEC)) == -1)
			continue;
		if ((to = openat(root, paths[i] + 1,
			 O_WRONLY | O_CREAT | O_CLOEXEC, 0444)) == -1 ||
		    sendfile(to, from, NULL, 16 * MIB) == -1)
			return (-1);
	}
	return (root);
}

/* Whether it has the host's network, and looks names up. */
static int
dials(const struct child *child)
{
	return (child == &children[UID_CLUSTER] ||
	    child == &children[UID_SENDER] || child == &children[UID_FETCHER]);
}

static int
open_root(const struct child *child, const struct state *state)
{
	if (state == NULL)
		return (make_empty_root());
	if (dials(child))
		return (make_resolver_root());
	if (child->root == NULL)
		return (make_tun_root());
	return (open_beneath(state->dir, child->root, O_DIRECTORY, 0));
}

/* With no state, it gets neither a folder nor a uid of the daemon's. */
static void
spawn(struct child *child, enum daemon_uid who, const struct state *state,
    const char *libexec)
{
	const struct timeval wait = { TELL_WAIT, 0 };
	int pair[2], root;

	sigsys_listen();
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1 ||
	    setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait)) ==
		-1 ||
	    (child->pid = fork()) == -1)
		fatal("cannot start %s", child->name);
	if (child->pid == 0) {
		root = open_root(child, state);

		/* A terminal's signals are not for them, nor for the VMMs. */
		if (root == -1 || fchdir(root) == -1 || setsid() == -1 ||
		    (who != UID_VMMD && !dials(child) &&
			unshare(CLONE_NEWNET) == -1))
			fatal("cannot start %s", child->name);
		role_exec(libexec, child->name,
		    state != NULL ? state->uid_base + who : NOBODY, pair[1]);
	}
	close(pair[1]);
	child->channel = pair[0];
}

pid_t
children_start_token(int channel)
{
	pid_t pid;
	int root;

	if ((pid = fork()) != 0)
		return (pid);
	if ((root = make_resolver_root()) == -1 || fchdir(root) == -1 ||
	    setsid() == -1)
		fatal("cannot start token");
	role_exec(token_libexec, "token", token_uid, channel);
}

/*
 * A child that cannot be told has died, which is dealt with when it is reaped.
 * One that stops reading is killed, since it would hang us.
 */
static void
tell(enum daemon_uid who, uint32_t type, int fd, const void *data, size_t len)
{
	struct child *child = &children[who];

	if (msg_write(child->channel, type, 0, fd, data, len) == -1 &&
	    errno == EAGAIN && child->pid != 0) {
		log_warnx("%s does not read its messages", child->name);
		kill(child->pid, SIGKILL);
		fd_close(&child->channel);
	}
}

static void
introduce(enum daemon_uid who, uint32_t its_type, const void *data, size_t len,
    uint32_t engine_type)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		fatal("socketpair");
	tell(who, its_type, pair[0], data, len);
	close(pair[0]);
	peer_send(engine, engine_type, 0, pair[1], NULL, 0);
}

void
children_send_log(int audit_log)
{
	tell(UID_AUDIT, AUDIT_LOG, audit_log, NULL, 0);
}

static void
send_api_keys(const struct access *access, const char *domain)
{
	for (size_t i = 0; i < access->nclients; i++)
		tell(UID_API, API_CLIENT, -1, access->clients[i].data,
		    access->clients[i].len);
	if (access->tls.len > 0)
		tell(UID_API, API_TLS, -1, access->tls.data, access->tls.len);
	tell(UID_API, API_COMMIT, -1, domain,
	    domain != NULL ? strlen(domain) : 0);
}

void
children_send_access(const struct setup *setup)
{
	if (setup->config->api.listen != NULL)
		send_api_keys(&setup->access, setup->config->api.domain);
	if (setup->config->cluster.node != NULL)
		tell(UID_CLUSTER, CLUSTER_SETUP, -1, setup->access.node.data,
		    setup->access.node.len);
}

void
children_send_store_key(const struct setup *setup)
{
	const struct buf *key = &setup->access.couriers.key;

	if (key->len == 0)
		return;
	tell(UID_SENDER, COURIER_KEY, -1, key->data, key->len);
	tell(UID_FETCHER, COURIER_KEY, -1, key->data, key->len);
}

static void
introduce_couriers(const struct buf *body)
{
	if (body->len == 0)
		return;
	introduce(
	    UID_SENDER, COURIER_SETUP, body->data, body->len, ENGINE_SENDER);
	introduce(
	    UID_FETCHER, COURIER_SETUP, body->data, body->len, ENGINE_FETCHER);
}

static int
try_tls(const struct setup *setup, enum daemon_uid who, uint32_t type,
    const struct buf *tls, char *error)
{
	struct child trial = { children[who].name };
	struct buf store = { 0 };
	struct msg verdict;
	int status = 0;

	if (tls->len == 0 || geteuid() != 0)
		return (0);
	spawn(&trial, who, NULL, setup->vmmd.libexec);
	if (msg_write(trial.channel, type, 0, -1, tls->data, tls->len) == -1 ||
	    msg_read(trial.channel, &verdict, &store, PEER_TEXT_MAX) != 1)
		verdict = (struct msg){ .data = "it did not start", .len = 16 };
	if (verdict.len > 0)
		snprintf(error, CONFIG_ERROR_SIZE, "%s: %s: %.*s", setup->path,
		    trial.name, (int)verdict.len, (const char *)verdict.data);
	close(trial.channel);
	waitpid(trial.pid, &status, 0);
	if (verdict.len > 0 && WIFSIGNALED(status))
		snprintf(error, CONFIG_ERROR_SIZE, "%s died: %s", trial.name,
		    cause_of_death(trial.pid, status));
	buf_free(&store);
	return (verdict.len > 0 ? -1 : 0);
}

int
children_try_tls(const struct setup *setup, char error[CONFIG_ERROR_SIZE])
{
	const struct access *access = &setup->access;

	if (try_tls(setup, UID_API, API_TRY_TLS, &access->tls, error) == -1)
		return (-1);
	return (try_tls(setup, UID_CLUSTER, CLUSTER_TRY, &access->node, error));
}

static int
is_wanted(enum daemon_uid who, const struct config *config)
{
	if (who == UID_API)
		return (config->api.listen != NULL);
	if (who == UID_SENDER || who == UID_FETCHER)
		return (config->cluster.store_url != NULL);
	return (who != UID_CLUSTER || config->cluster.node != NULL);
}

struct peer *
children_start(const struct state *state, const struct setup *setup,
    int audit_log, const struct peer_ops *engine_ops,
    void (*keyd_broken)(const char *why))
{
	int head;

	if ((head = open_beneath(
		 state->dir, "audit.head", O_RDWR | O_CREAT, 0600)) == -1)
		fatal("state_dir: audit.head");
	watch_for_kills(setup->config);
	listener = state->listener;
	free(token_libexec);
	token_libexec = xstrdup(setup->vmmd.libexec);
	token_uid = state->uid_base + UID_TOKEN;
	for (size_t who = 0; who < nitems(children); who++)
		if (is_wanted(who, setup->config))
			spawn(&children[who], who, state, setup->vmmd.libexec);
	engine = peer_new(children[UID_ENGINE].channel, engine_ops, NULL);
	children[UID_ENGINE].channel = -1;

	tell(UID_AUDIT, AUDIT_HEAD, head, NULL, 0);
	close(head);
	children_send_log(audit_log);
	introduce(UID_AUDIT, AUDIT_ENGINE, NULL, 0, ENGINE_AUDIT);
	introduce(UID_NETD, NETD_ENGINE, NULL, 0, ENGINE_NETD);
	introduce(UID_KEYD, KEYD_ENGINE, NULL, 0, ENGINE_KEYD);
	keys_attach(children[UID_KEYD].channel, keyd_broken);
	children[UID_KEYD].channel = -1;
	children_send_access(setup);
	if (setup->config->cluster.node != NULL) {
		introduce(UID_CLUSTER, CLUSTER_ENGINE, NULL, 0, ENGINE_CLUSTER);
		introduce(
		    UID_CLUSTER, CLUSTER_INBOUND, NULL, 0, ENGINE_INBOUND);
		tell(UID_CLUSTER, CLUSTER_LISTENER,
		    access_node_listener(setup->config), NULL, 0);
	}
	introduce_couriers(&setup->access.couriers.whole);
	setup_send(setup, engine);
	introduce(UID_VMMD, VMMD_SETUP, &setup->vmmd, sizeof(setup->vmmd),
	    ENGINE_VMMD);
	introduce(UID_CONTROL, CONTROL_ENGINE, NULL, 0, ENGINE_CONTROL);
	tell(UID_CONTROL, CONTROL_LISTENER, state->listener, NULL, 0);
	if (setup->config->api.listen != NULL) {
		introduce(UID_API, API_ENGINE, NULL, 0, ENGINE_API);
		tell(UID_API, API_LISTENER, access_listener(setup->config),
		    NULL, 0);
	}
	return (engine);
}

int
children_start_keyd(const struct setup *setup)
{
	int channel;

	spawn(&children[UID_KEYD], UID_KEYD, NULL, setup->vmmd.libexec);
	channel = children[UID_KEYD].channel;
	for (size_t who = 0; who < nitems(children); who++)
		children[who].channel = -1;
	return (channel);
}

/* Or they would wait for ever, if it is at accepting them that control dies. */
static void
turn_clients_away(void)
{
	int fd;

	for (int i = 0; i < SOMAXCONN &&
	     (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) != -1;
	     i++)
		close(fd);
}

static void
report_end(const struct child *child, int status)
{
	char text[256];

	if (!WIFSIGNALED(status)) {
		log_warnx("%s exited", child->name);
		return;
	}
	snprintf(text, sizeof(text), "%s died: %s", child->name,
	    cause_of_death(child->pid, status));
	log_warnx("%s", text);
	if (WTERMSIG(status) == SIGSYS) {
		publish_kill(text);
		one_was_killed = 1;
		if (child == &children[UID_CONTROL])
			turn_clients_away();
	}
}

static void
signal_all_but_audit(int sig)
{
	for (size_t who = 0; who < nitems(children); who++)
		if (children[who].pid != 0 && who != UID_AUDIT)
			kill(children[who].pid, sig);
}

/* Returns -1 at the deadline. */
static int
wait_until(pid_t pid, int *status, int flags, int64_t deadline)
{
	while (waitpid(pid, status, flags | WNOHANG) == 0) {
		if (monotonic_ms() > deadline)
			return (-1);
		usleep(1000);
	}
	return (0);
}

/* The one that crashed may be reaped after those that it took along. */
static void
reap_those_that_do_not_halt(void)
{
	int64_t deadline = monotonic_ms() + HALT_WAIT;
	int status;

	for (size_t who = 0; who < nitems(children); who++) {
		if (children[who].pid == 0 || who == UID_AUDIT ||
		    wait_until(children[who].pid, &status, WUNTRACED,
			deadline) == -1 ||
		    WIFSTOPPED(status))
			continue;
		if (WIFSIGNALED(status))
			report_end(&children[who], status);
		children[who].pid = 0;
	}
}

static void
reap_audit(int64_t grace)
{
	struct child *audit = &children[UID_AUDIT];
	int status;

	if (wait_until(audit->pid, &status, 0, monotonic_ms() + grace) == -1) {
		log_warnx("audit is stuck: its log may lack lines");
		kill(audit->pid, SIGKILL);
		waitpid(audit->pid, NULL, 0);
	} else if (WIFSIGNALED(status))
		report_end(audit, status);
}

void
children_stop(int64_t grace)
{
	/* Stopped first, so that none complains of another's going. */
	signal_all_but_audit(SIGSTOP);
	reap_those_that_do_not_halt();
	if (!one_was_killed && grace == GRACE_AT_RESTART)
		publish_kill("");
	else if (!one_was_killed && killed_file != NULL)
		unlink(killed_file);
	signal_all_but_audit(SIGKILL);
	keys_detach();
	peer_free(engine);
	engine = NULL;
	for (size_t who = 0; who < nitems(children); who++) {
		fd_close(&children[who].channel);
		if (children[who].pid != 0 && who == UID_AUDIT)
			reap_audit(grace);
		else if (children[who].pid != 0)
			waitpid(children[who].pid, NULL, 0);
		children[who].pid = 0;
	}
}

int
children_reap(void)
{
	int status, lost = 0;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		secret_reaped(pid, status);
		for (size_t who = 0; who < nitems(children); who++) {
			if (children[who].pid != pid)
				continue;
			report_end(&children[who], status);
			children[who].pid = 0;
			lost = 1;
		}
	}
	return (lost);
}
