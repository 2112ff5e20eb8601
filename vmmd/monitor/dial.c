/* Talking to the agent, which is the guest's and so may say anything. */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <bsd/sys/queue.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/space.h"
#include "base/util.h"
#include "ipc/attr.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "proto/net.h"
#include "console.h"
#include "dial.h"

/* A booting guest answers nothing, and TCP would try again only each second. */
#define NO_AGENT                                                           \
	"it is not running, as while the guest shuts down; try again, or " \
	"restart it"

#define BOOT_RETRY_FIRST 50 /* milliseconds */
#define BOOT_RETRY_STEP	 5

struct dial {
	LIST_ENTRY(dial) entry;
	uint32_t id, type; /* of the engine's message */
	int file;	   /* to fetch to, or until it is all fed; or -1 */
	uint64_t room;	   /* for more bytes of output */
	uint32_t operation;
	struct buf opening;
	uint32_t running; /* of the processes that it has listed */
	int sock;
	int retry; /* milliseconds, or -1 not to */
	struct event *connecting;
	struct peer *agent;
};

static LIST_HEAD(, dial) dials;
static struct peer *engine;
static int has_connected;

static void connect_agent(struct dial *);

static void
hang_up(struct dial *d)
{
	loop_free(&d->connecting);
	peer_free(d->agent);
	d->agent = NULL;
	fd_close(&d->sock);
}

static void
dial_free(struct dial *d)
{
	hang_up(d);
	fd_close(&d->file);
	buf_free(&d->opening);
	LIST_REMOVE(d, entry);
	free(d);
}

static void
fail_at(struct dial *d, const char *where, const char *why)
{
	peer_sendf(engine, MONITOR_FAILED, d->id, "%s: %s", where, why);
	dial_free(d);
}

static void
fail(struct dial *d, const char *why)
{
	fail_at(d, "the guest's agent", why);
}

static int
on_output(void *arg, struct msg *msg)
{
	struct dial *d = arg;

	if (d->type == MONITOR_CALL) {
		console_add(msg->data, msg->len);
		return (0);
	}
	if (msg->len > d->room) {
		fail(d, "it sends too much");
		return (0);
	}
	d->room -= msg->len;
	if (d->type == MONITOR_LISTEN)
		peer_send(
		    engine, MONITOR_OUTPUT, d->id, -1, msg->data, msg->len);
	else if (space_admit(d->file, msg->len) == -1 ||
	    write_all(d->file, msg->data, msg->len) == -1)
		fail_at(d, "the host's disk", strerror(errno));
	return (0);
}

/* One piece at a time, so that the guest sets the pace. */
static void
feed(struct dial *d)
{
	static char piece[AGENT_DATA_MAX];
	ssize_t n;

	if ((n = read(d->file, piece, sizeof(piece))) == -1) {
		fail_at(d, "the host's disk", strerror(errno));
		return;
	}
	if (n == 0)
		fd_close(&d->file);
	peer_send(d->agent, AGENT_STDIN, 0, -1, piece, n);
	if (n == 0)
		peer_send(d->agent, AGENT_OK, 0, -1, NULL, 0);
}

static int
on_ignored(void *arg UNUSED, struct msg *msg UNUSED)
{
	return (0);
}

static int
on_process(void *arg, struct msg *msg)
{
	struct dial *d = arg;
	struct attrs list;

	if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	d->running +=
	    attrs_count(&list, A_STATUS) + attrs_count(&list, A_SIGNAL) == 0;
	return (0);
}

static int
on_end(void *arg, struct msg *msg)
{
	struct dial *d = arg;
	struct attrs list;
	const char *text;
	uint32_t status;

	if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == AGENT_ERROR) {
		text = attrs_string(&list, A_TEXT);
		fail(d, text != NULL ? text : "it gives no reason");
		return (0);
	}
	status = attrs_number(&list, A_STATUS, d->running);
	if (attrs_count(&list, A_SIGNAL) > 0)
		status = 128 + attrs_number(&list, A_SIGNAL, 0) % 128;
	peer_send(engine, MONITOR_OK, d->id, -1, &status, sizeof(status));
	dial_free(d);
	return (0);
}

/* An older agent's reading is shorter, and a newer one's may be longer. */
static int
on_reading(void *arg, struct msg *msg)
{
	struct agent_gauge gauge = { 0 };
	struct dial *d = arg;

	if (d->operation != AGENT_GAUGE || msg->len == 0)
		return (-1);
	memcpy(&gauge, msg->data,
	    msg->len < sizeof(gauge) ? msg->len : sizeof(gauge));
	peer_send(engine, MONITOR_OK, d->id, -1, &gauge, sizeof(gauge));
	dial_free(d);
	return (0);
}

static void
on_closed(void *arg, const char *why)
{
	fail(arg, why != NULL ? why : "it closed the connection");
}

/* After a DIAL's opening, the rest is between the agent and a client. */
static void
on_drained(void *arg)
{
	struct dial *d = arg;
	int copy;

	if (d->type == MONITOR_FEED && d->file != -1) {
		feed(d);
		return;
	}
	if (d->type != MONITOR_DIAL)
		return;
	peer_free(d->agent);
	d->agent = NULL;
	if ((copy = fcntl(d->sock, F_DUPFD_CLOEXEC, 0)) == -1)
		fail(d, strerror(errno));
	else
		peer_send(engine, MONITOR_SOCKET, d->id, copy, NULL, 0);
}

static const struct peer_handler agent_handlers[] = {
	{ AGENT_OK, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_end },
	{ AGENT_ERROR, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_end },
	{ AGENT_EXIT, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_end },
	{ AGENT_STDOUT, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_output },
	{ AGENT_STDERR, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_output },
	{ AGENT_PROCESS, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_process },
	{ AGENT_READING, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_reading },
	{ AGENT_STARTED, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_ignored },
	{ AGENT_ENTRY, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_ignored },
	{ AGENT_DROPPED, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_ignored },
	{ 0 },
};
static const struct peer_ops agent_ops = { "agent", agent_handlers, on_closed,
	on_drained };

static void
on_retry(int fd UNUSED, short what UNUSED, void *arg)
{
	struct dial *d = arg;

	hang_up(d);
	d->retry += BOOT_RETRY_STEP;
	connect_agent(d);
}

static void
on_connected(int sock, short what, void *arg)
{
	struct dial *d = arg;
	socklen_t len = sizeof(int);
	int error = ETIMEDOUT, copy;

	if (what & EV_WRITE)
		getsockopt(sock, SOL_SOCKET, SO_ERROR, &error, &len);
	loop_free(&d->connecting);
	if (error != 0 && d->retry != -1) {
		d->connecting = loop_timer(on_retry, d);
		loop_add(d->connecting, what & EV_WRITE ? BOOT_RETRY_STEP : 0);
		return;
	}
	if (error != 0 || fcntl(sock, F_SETFL, 0) == -1 ||
	    (copy = fcntl(sock, F_DUPFD_CLOEXEC, 0)) == -1) {
		fail(d,
		    error == ECONNREFUSED ?
			NO_AGENT :
			strerror(error != 0 ? error : errno));
		return;
	}
	has_connected = 1;
	d->agent = peer_new(copy, &agent_ops, d);
	if (d->type == MONITOR_DIAL)
		peer_pause(d->agent);
	peer_send(
	    d->agent, d->operation, 0, -1, d->opening.data, d->opening.len);
	if (d->type == MONITOR_FEED)
		peer_send(d->agent, AGENT_NEXT_FILE, 0, -1, d->opening.data,
		    d->opening.len);
	buf_free(&d->opening);
}

/* A socket that lingered for a VM that has gone would keep its namespace. */
static int
set_reset_on_close(int sock, int on)
{
	const struct linger linger = { on, 0 };

	return (
	    setsockopt(sock, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
}

static void
connect_agent(struct dial *d)
{
	const struct sockaddr_in sin = { AF_INET, htons(NET_AGENT_PORT),
		{ inet_addr(NET_GUEST_ADDR) } };
	const int on = 1;

	if ((d->sock = socket(AF_INET,
		 SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) == -1 ||
	    setsockopt(d->sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ==
		-1 ||
	    set_reset_on_close(d->sock, 1) == -1 ||
	    (connect(d->sock, (const struct sockaddr *)&sin, sizeof(sin)) ==
		    -1 &&
		errno != EINPROGRESS)) {
		fail(d, strerror(errno));
		return;
	}
	d->connecting = loop_event(d->sock, EV_WRITE, on_connected, d);
	loop_add(d->connecting, d->retry);
}

void
dial_start(struct peer *peer, struct msg *msg)
{
	struct dial *d = xcalloc(1, sizeof(*d));

	engine = peer;
	d->id = msg->id;
	d->type = msg->type;
	d->file = msg->fd;
	msg->fd = -1;
	buf_add(&d->opening, msg->data, msg->len);
	if (d->type >= MONITOR_LISTEN) {
		memcpy(&d->room, d->opening.data, sizeof(d->room));
		buf_drop(&d->opening, sizeof(d->room));
	}
	memcpy(&d->operation, d->opening.data, sizeof(d->operation));
	buf_drop(&d->opening, sizeof(d->operation));
	d->retry = d->operation == AGENT_PING ? BOOT_RETRY_FIRST : -1;
	LIST_INSERT_HEAD(&dials, d, entry);
	connect_agent(d);
}

void
dial_release(uint32_t id)
{
	struct dial *d;
	int unsent;

	LIST_FOREACH(d, &dials, entry) {
		if (d->id != id)
			continue;
		/* What a client wrote last must still arrive. */
		if (d->operation == AGENT_CONNECT &&
		    ioctl(d->sock, TIOCOUTQ, &unsent) == 0 && unsent > 0)
			set_reset_on_close(d->sock, 0);
		else if (d->sock != -1)
			shutdown(d->sock, SHUT_RDWR);
		dial_free(d);
		return;
	}
}

void
dial_shutdown_all(void)
{
	struct dial *d;

	LIST_FOREACH(d, &dials, entry)
		if (d->type == MONITOR_DIAL && d->sock != -1)
			shutdown(d->sock, SHUT_RDWR);
}

int
dial_has_connected(void)
{
	return (has_connected);
}
