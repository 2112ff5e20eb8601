/*
 * Accepting the host's connections and reading their openings.  Runs as the
 * guest's root.  Whoever has the host's address may do anything here, but is
 * not trusted to be well-formed, to read, or to stay.
 */

#include <sys/socket.h>

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/net.h"
#include "conn.h"
#include "network.h"

#define ACCEPT_RETRY_MS 100
#define CONTROL_MAX	1024

static LIST_HEAD(, conn) conns = LIST_HEAD_INITIALIZER(conns);
static struct event *acceptable, *accept_retry;
static conn_open_fn *open_operation;
static in_addr_t host;

static void
detach(struct conn *conn)
{
	const struct conn_ops *ops = conn->ops;

	conn->ops = NULL;
	if (ops != NULL)
		ops->detached(conn);
}

static void
conn_close(struct conn *conn)
{
	detach(conn);
	LIST_REMOVE(conn, entry);
	loop_free(&conn->opening);
	if (conn->peer != NULL)
		peer_free(conn->peer);
	else
		fd_close(&conn->sock);
	buf_free(&conn->request);
	free(conn);
}

int
conn_release(struct conn *conn)
{
	int sock = conn->sock;

	conn->sock = -1;
	conn_close(conn);
	return (sock);
}

void
conn_reset_all(void)
{
	static const struct linger reset = { .l_onoff = 1 };
	struct conn *conn, *next;

	LIST_FOREACH_SAFE(conn, &conns, entry, next) {
		if (conn->peer == NULL)
			continue;
		setsockopt(
		    conn->sock, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
		conn_close(conn);
	}
}

static int
on_message(void *arg, struct msg *msg)
{
	struct conn *conn = arg;

	return (conn->ops != NULL ? conn->ops->message(conn, msg) : 0);
}

static void
on_closed(void *arg, const char *why UNUSED)
{
	conn_close(arg);
}

static void
on_drained(void *arg)
{
	struct conn *conn = arg;

	/* A close with input unread is a reset, which loses our last words. */
	if (conn->ops == NULL)
		shutdown(conn->sock, SHUT_WR);
	else
		conn->ops->drained(conn);
}

static struct peer *
peer_of(struct conn *conn)
{
	static const struct peer_handler handlers[] = {
		{ AGENT_STDIN, BODY_UPTO(AGENT_DATA_MAX), NO_FD, on_message },
		{ AGENT_RESIZE, BODY_UPTO(CONTROL_MAX), NO_FD, on_message },
		{ AGENT_SIGNAL, BODY_UPTO(CONTROL_MAX), NO_FD, on_message },
		{ 0 },
	};
	static const struct peer_ops ops = { "host", handlers, on_closed,
		on_drained };

	if (conn->peer == NULL)
		conn->peer = peer_new(conn->sock, &ops, conn);
	return (conn->peer);
}

void
conn_watch(struct conn *conn, const struct conn_ops *ops)
{
	conn->ops = ops;
	peer_of(conn);
}

void
conn_send(struct conn *conn, uint32_t type, const void *data, size_t len)
{
	peer_send(peer_of(conn), type, 0, -1, data, len);
}

void
conn_send_number(struct conn *conn, uint32_t type, uint32_t key, uint64_t n)
{
	struct buf body = { 0 };

	attr_add_number(&body, key, n);
	conn_send(conn, type, body.data, body.len);
	buf_free(&body);
}

void
conn_finish(struct conn *conn, uint32_t type, const void *data, size_t len)
{
	conn_send(conn, type, data, len);
	detach(conn);
}

void
conn_ok(struct conn *conn)
{
	if (conn->peer != NULL) {
		conn_finish(conn, AGENT_OK, NULL, 0);
		return;
	}
	/* An unused socket has room for this. */
	msg_write(conn->sock, AGENT_OK, 0, -1, NULL, 0);
	conn_close(conn);
}

void
conn_error_body(struct buf *body, int error, const char *fmt, va_list ap)
{
	char text[1024];

	vsnprintf(text, sizeof(text), fmt, ap);
	attr_add_number(body, A_ERRNO, error);
	attr_add_string(body, A_TEXT, text);
}

void
conn_error(struct conn *conn, int error, const char *fmt, ...)
{
	struct buf body = { 0 };
	va_list ap;

	va_start(ap, fmt);
	conn_error_body(&body, error, fmt, ap);
	va_end(ap);
	conn_finish(conn, AGENT_ERROR, body.data, body.len);
	buf_free(&body);
}

/*
 * Read no further than size: what follows may be for a worker.  Returns 1 once
 * that much is there, 0 for not yet, or -1.
 */
static int
read_until(struct conn *conn, size_t size)
{
	struct buf *b = &conn->request;
	ssize_t n;

	if (b->len >= size)
		return (1);
	n = read(conn->sock, buf_reserve(b, size - b->len), size - b->len);
	if (n <= 0)
		return (n == -1 && errno == EAGAIN ? 0 : -1);
	b->len += n;
	return (b->len == size);
}

static void
dispatch(struct conn *conn, const struct msg_header *header)
{
	struct buf request = conn->request;
	struct attrs list;

	conn->request = (struct buf){ 0 };
	loop_free(&conn->opening);
	if (header->len > AGENT_OPEN_MAX)
		conn_error(conn, E2BIG, "the request is larger than %d bytes",
		    AGENT_OPEN_MAX);
	else if (attrs_parse(
		     &list, request.data + sizeof(*header), header->len) == -1)
		conn_error(conn, EPROTO, "the request is malformed");
	else
		open_operation(conn, header->type, &list);
	buf_free(&request);
}

static void
on_opening(int sock, short what UNUSED, void *arg)
{
	struct conn *conn = arg;
	struct msg_header header;
	int rv;

	if ((rv = read_until(conn, sizeof(header))) == 1) {
		memcpy(&header, conn->request.data, sizeof(header));
		if (header.len <= AGENT_OPEN_MAX)
			rv = read_until(conn, sizeof(header) + header.len);
	}
	if (rv == 1)
		dispatch(conn, &header);
	else if (rv == -1)
		conn_close(conn);
	else if (conn->opening == NULL) {
		conn->opening = loop_event(
		    sock, EV_READ | EV_PERSIST, on_opening, conn);
		loop_add(conn->opening, -1);
	}
}

/* Operations begin in the order sent, so that no freeze overtakes a command. */
static int
has_unread_opening(void)
{
	const struct conn *conn;

	LIST_FOREACH(conn, &conns, entry)
		if (conn->opening != NULL &&
		    poll(&(struct pollfd){ conn->sock, POLLIN }, 1, 0) > 0)
			return (1);
	return (0);
}

static void
on_acceptable(int listener, short what UNUSED, void *arg UNUSED)
{
	struct sockaddr_in from = { 0 };
	socklen_t len = sizeof(from);
	struct conn *conn;
	int sock;

	if (has_unread_opening())
		return;
	if ((sock = accept4(listener, (struct sockaddr *)&from, &len,
		 SOCK_NONBLOCK | SOCK_CLOEXEC)) == -1) {
		if (errno != EAGAIN && errno != ECONNABORTED) {
			event_del(acceptable);
			loop_add(accept_retry, ACCEPT_RETRY_MS);
		}
		return;
	}
	if (from.sin_addr.s_addr != host) {
		close(sock);
		return;
	}
	conn = xcalloc(1, sizeof(*conn));
	conn->sock = sock;
	LIST_INSERT_HEAD(&conns, conn, entry);
	on_opening(sock, EV_READ, conn);
}

static void
on_accept_retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	loop_add(acceptable, -1);
}

void
conn_listen(int sock, conn_open_fn *fn)
{
	open_operation = fn;
	host = network_address(NET_HOST_ADDR, 0).sin_addr.s_addr;
	acceptable = loop_event(
	    sock, EV_READ | EV_PERSIST, on_acceptable, NULL);
	accept_retry = loop_timer(on_accept_retry, NULL);
	loop_add(acceptable, -1);
}
