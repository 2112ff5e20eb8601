/*
 * netd makes each cell's network namespace.  It holds CAP_SYS_ADMIN and
 * CAP_NET_ADMIN, which are as good as root, so all it takes from the engine is
 * a cell's number and namespace.  It never sees a packet, nor the host's
 * network.
 */

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <linux/if_tun.h>
#include <linux/netlink.h>
#include <linux/sockios.h>

#include "base/util.h"
#include "confine/confine.h"
#include "confine/uids.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "ipc/role.h"
#include "proto/netd.h"
#include "cellnet.h"

#define SETTINGS_PATH "/proc/sys/net"
#define BUSY_WAIT_MS  5000 /* for an edge that was killed to be gone */
#define BUSY_POLL_MS  2

static const struct syscall_rule syscalls_netd[] = {
	/* Into a new namespace, and back. */
	ALLOW_IF(unshare, 0, CLONE_NEWNET),
	ALLOW_IF(setns, 1, CLONE_NEWNET),
	ALLOW_IF(ioctl, 1, SIOCGSKNS),

	/* The tap and the settings.  Landlock lets nothing else be opened. */
	ALLOW(openat),
	ALLOW_IF(ioctl, 1, TUNSETIFF),
	ALLOW_IF(ioctl, 1, TUNSETOWNER),
	ALLOW_IF(ioctl, 1, TUNSETPERSIST),
	ALLOW_IF(ioctl, 1, SIOCGIFINDEX),

	/* edge's listeners. */
	ALLOW_IF(socket, 0, AF_INET),
	ALLOW(listen),

	/* libnl and libnftables. */
	ALLOW_IF(socket, 0, AF_NETLINK),
	ALLOW(bind),
	ALLOW(getsockopt),
	ALLOW(setsockopt),
	ALLOW(sendto),
	ALLOW_IF(fcntl, 1, F_SETFL),
	SYSCALLS_END,
};

static struct peer *engine;
static uid_t uid_base;
static int idle_namespace = -1;

/*
 * SETTINGS_PATH as a mount of its own, so that ".." leads nowhere.  It shows
 * the namespace that we are in at the time, which is never the host's.
 */
static int settings = -1;

/* The NETD_LISTEN that is being served.  Others wait, to keep their order. */
static struct {
	uint32_t cell;
	int namespace;
	int64_t deadline;
	struct event *retry;
} listening;

/* There is no /proc here, but a socket knows where it was made. */
static int
open_namespace(void)
{
	int sock, fd;

	if ((sock = socket(
		 AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)) == -1)
		return (-1);
	fd = ioctl(sock, SIOCGSKNS);
	fd_close(&sock);
	return (fd);
}

/*
 * Past six, the kernel would refuse a guest's datagrams once a second, and
 * leave the rest to time out.  Netlink has no way to say this.
 */
static void
unlimit_icmp(void)
{
	static int warned;

	if (file_write(settings, "ipv4/icmp_ratemask", "0") == -1 && !warned) {
		log_warn("guests' UDP may time out: cannot set icmp_ratemask");
		warned = 1;
	}
}

static int
create_namespace(unsigned int cell, char error[ERROR_SIZE])
{
	int fd = -1;

	if (unshare(CLONE_NEWNET) == -1 || (fd = open_namespace()) == -1)
		snprintf(error, ERROR_SIZE,
		    "cannot make a network namespace: %s",
		    errno == ENOSPC ? "raise user.max_net_namespaces" :
				      strerror(errno));
	else if (link_create(cell_uid(uid_base, cell, UID_VMM), error) == -1 ||
	    filter_create(error) == -1)
		fd_close(&fd);
	else
		unlimit_icmp();
	if (setns(idle_namespace, CLONE_NEWNET) == -1)
		fatal("cannot leave a cell's namespace");
	return (fd);
}

static int
engine_create(void *arg UNUSED, struct msg *msg)
{
	char error[ERROR_SIZE] = "no cell has that number";
	int fd = -1;

	if (msg->id < CELLS_MAX)
		fd = create_namespace(msg->id, error);
	if (fd != -1)
		peer_send(engine, NETD_NAMESPACE, msg->id, fd, NULL, 0);
	else
		peer_sendf(engine, NETD_FAILED, msg->id, "%s", error);

	/* In a burst, the first cell need not wait for the last. */
	peer_flush(engine);
	return (0);
}

/* Low ports are opened to all here, which spares netd a third capability. */
static int
listen_inside(int namespace, int socks[LISTEN_SOCKETS], char error[ERROR_SIZE])
{
	int rv = -1, cause;

	if (setns(namespace, CLONE_NEWNET) == -1)
		snprintf(error, ERROR_SIZE, "cannot enter the namespace: %s",
		    strerror(cause = errno));
	else if (file_write(settings, "ipv4/ip_unprivileged_port_start", "0") ==
	    -1)
		snprintf(error, ERROR_SIZE,
		    "cannot listen for DNS: " SETTINGS_PATH ": %s",
		    strerror(cause = errno));
	else {
		rv = listen_create(socks, error);
		cause = errno;
	}
	if (setns(idle_namespace, CLONE_NEWNET) == -1)
		fatal("cannot leave a cell's namespace");
	errno = cause;
	return (rv);
}

static void
try_listening(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	char error[ERROR_SIZE];
	int socks[LISTEN_SOCKETS];

	if (listen_inside(listening.namespace, socks, error) == 0) {
		for (int i = 0; i < LISTEN_SOCKETS; i++)
			peer_send(engine, NETD_TCP + i, listening.cell,
			    socks[i], NULL, 0);
	} else if (errno == EADDRINUSE && monotonic_ms() < listening.deadline) {
		peer_pause(engine);
		loop_add(listening.retry, BUSY_POLL_MS);
		return;
	} else
		peer_sendf(engine, NETD_FAILED, listening.cell, "%s", error);
	fd_close(&listening.namespace);
	peer_flush(engine);
	peer_resume(engine);
}

static int
engine_listen(void *arg UNUSED, struct msg *msg)
{
	listening.cell = msg->id;
	listening.namespace = msg->fd;
	listening.deadline = monotonic_ms() + BUSY_WAIT_MS;
	msg->fd = -1;
	try_listening(-1, 0, NULL);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	if (why != NULL)
		fatalx("%s: %s", (const char *)arg, why);
	_exit(0);
}

static int
parent_engine(void *arg UNUSED, struct msg *msg)
{
	static const struct peer_handler handlers[] = {
		{ NETD_CREATE, BODY_NONE, NO_FD, engine_create },
		{ NETD_LISTEN, BODY_NONE, WITH_FD, engine_listen },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers, on_closed };

	if (engine != NULL)
		return (-1);
	engine = peer_new(msg->fd, &ops, "engine");
	msg->fd = -1;
	return (0);
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ NETD_ENGINE, BODY_NONE, WITH_FD, parent_engine },
		{ 0 },
	};
	static const struct peer_ops ops = { "parent", handlers, on_closed };
	static const struct file_rule files[] = {
		{ TUN_PATH,
		    LANDLOCK_ACCESS_FS_READ_FILE |
			LANDLOCK_ACCESS_FS_WRITE_FILE },
		{ SETTINGS_PATH, LANDLOCK_ACCESS_FS_WRITE_FILE },
		{ NULL },
	};
	static const struct syscall_rule *const syscalls[] = { syscalls_base,
		syscalls_loop, syscalls_netd, NULL };
	uid_t uid = role_init(argc, argv);

	uid_base = uid - UID_NETD;
	if ((idle_namespace = open_namespace()) == -1)
		fatal("cannot open the network namespace");
	if ((settings = open_tree(AT_FDCWD, SETTINGS_PATH,
		 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)) == -1)
		fatal("%s", SETTINGS_PATH);
	peer_new(ROLE_FD, &ops, "parent");
	listening.retry = loop_timer(try_listening, NULL);

	/* Landlock first, while both paths can be named. */
	confine_files(files);
	confine_root();
	confine_user(uid, CAP_BIT(CAP_SYS_ADMIN) | CAP_BIT(CAP_NET_ADMIN), 0);
	confine_syscalls(syscalls);
	loop_run();
}
