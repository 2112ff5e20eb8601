/* Links that this node has dialled, and the connections that they carry. */

#include <bsd/string.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "ipc/attr.h"
#include "ipc/peer.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "dial.h"
#include "frame.h"
#include "node_conn.h"
#include "stream.h"

#define WELCOME_WAIT 5000 /* milliseconds */
#define AVOID_FOR    5000

/* The TLS connection to one node, which all node_conns to it share. */
struct link {
	struct node *node;
	struct wire *wire;
	struct buf in, held_back; /* held_back waits for the WELCOME */
	int is_welcome;
	struct event *deadline;
	char why[256]; /* the error to give if the link breaks */
	LIST_HEAD(, node_conn) conns;
};

struct node_conn {
	LIST_ENTRY(node_conn) entry;
	struct node *node;
	struct link *link; /* NULL once the connection is broken */
	uint32_t id;
	node_conn_fn *answered, *ended;
	void *asker, *owner;
	uint64_t *tokens; /* one for each open stream */
	size_t ntokens;
};

static void
send_frame(struct node_conn *conn, uint32_t type, const void *data, size_t len)
{
	struct link *link = conn->link;

	if (link == NULL)
		return;
	frame_add(link->is_welcome ? &link->wire->out : &link->held_back, type,
	    conn->id, data, len);
	if (link->is_welcome)
		wire_kick(link->wire);
}

static void
answer(struct node_conn *conn, struct msg *msg)
{
	node_conn_fn *fn = conn->answered;

	conn->answered = NULL;
	if (fn != NULL)
		fn(conn->asker, msg);
	fd_close(&msg->fd);
}

static int
forget_token(struct node_conn *conn, uint64_t token)
{
	for (size_t i = 0; i < conn->ntokens; i++) {
		if (conn->tokens[i] == token) {
			conn->tokens[i] = conn->tokens[--conn->ntokens];
			return (1);
		}
	}
	return (0);
}

static void
break_conn(struct node_conn *conn, uint32_t type, const char *text)
{
	struct buf body = { 0 };

	LIST_REMOVE(conn, entry);
	conn->link = NULL;
	while (conn->ntokens > 0 && conn->ended != NULL) {
		attr_add_number(&body, A_TOKEN, conn->tokens[--conn->ntokens]);
		attr_add_string(&body, A_TEXT, text);
		conn->ended(conn->owner,
		    &(struct msg){
			CTL_STREAM_END, 0, body.data, body.len, -1 });
		buf_free(&body);
	}
	answer(conn, &(struct msg){ type, 0, text, strlen(text), -1 });
}

static void
break_link(struct link *link, const char *why)
{
	struct node *node = link->node;
	char *text = xasprintf("%s node %s (%s): %s",
	    link->is_welcome ? "lost the connection to" : "cannot reach",
	    node->name, record_text(node->report, "address"), why);

	log_debug("%s", text);
	node->link = NULL;
	node->avoid_until = monotonic_ms() + AVOID_FOR;
	while (!LIST_EMPTY(&link->conns))
		/* NOLINTNEXTLINE(*.Malloc): it cannot follow LIST_REMOVE. */
		break_conn(LIST_FIRST(&link->conns),
		    link->is_welcome ? NODE_CONN_BROKEN : NODE_CONN_UNSENT,
		    text);
	streams_cut(node);
	wire_free(link->wire);
	loop_free(&link->deadline);
	buf_free(&link->in);
	buf_free(&link->held_back);
	free(link);
	free(text);
}

static void
on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
	struct link *link = arg;

	break_link(link, link->why);
}

static void
open_stream(struct node_conn *conn, struct msg *msg, const struct attrs *list)
{
	uint64_t token = attrs_number(list, A_TOKEN, 0);
	struct buf error = { 0 };
	char text[128];

	conn->tokens = xreallocarray(
	    conn->tokens, conn->ntokens + 1, sizeof(*conn->tokens));
	conn->tokens[conn->ntokens++] = token;
	if ((msg->fd = stream_fetch(
		 conn->node, attrs_number(list, A_INDEX, 1))) == -1) {
		snprintf(text, sizeof(text), "cannot reach node %s: %s",
		    conn->node->name, strerror(errno));
		node_conn_release(conn, token);
		ctl_error_add(&error, ERROR_UNAVAILABLE, text);
		*msg = (struct msg){ CTL_ERROR, 0, error.data, error.len, -1 };
	}
	answer(conn, msg);
	buf_free(&error);
}

/* Returns -1 if the message breaks the protocol. */
static int
receive(struct link *link, struct msg *msg)
{
	const struct attrs list = { msg->data, msg->len };
	struct node_conn *conn;

	if (!frame_is_answer(msg))
		return (-1);
	LIST_FOREACH(conn, &link->conns, entry)
		if (conn->id == msg->id)
			break;
	if (conn == NULL)
		return (0);
	if (msg->type == CTL_STREAM)
		open_stream(conn, msg, &list);
	else if (msg->type != CTL_STREAM_END)
		answer(conn, msg);
	else if (conn->ended != NULL) {
		forget_token(conn, attrs_number(&list, A_TOKEN, 0));
		conn->ended(conn->owner, msg);
	}
	return (0);
}

static int
read_welcome(struct link *link, struct msg *msg)
{
	if (msg->type != LINK_WELCOME) {
		text_escape(
		    link->why, sizeof(link->why), msg->data, msg->len, 0);
		return (-1);
	}
	link->is_welcome = 1;
	link->node->avoid_until = 0;
	event_del(link->deadline);
	strlcpy(link->why, "it broke the protocol", sizeof(link->why));
	buf_add(&link->wire->out, link->held_back.data, link->held_back.len);
	buf_free(&link->held_back);
	return (0);
}

static void
run(void *arg)
{
	struct link *link = arg;
	struct wire *wire = link->wire;
	struct msg msg;
	ssize_t size;

	buf_add(&link->in, wire->in.data, wire->in.len);
	buf_drop(&wire->in, wire->in.len);
	while ((size = frame_peek(&link->in, MSG_MAX, &msg)) != 0) {
		if (size == -1 ||
		    (link->is_welcome ? receive : read_welcome)(link, &msg) ==
			-1) {
			break_link(link, link->why);
			return;
		}
		buf_drop(&link->in, size);
	}
	if (link->in.len == 0)
		buf_free(&link->in);
	if (wire->eof)
		break_link(link, dial_strerror(wire));
}

static struct link *
link_to(struct node *node)
{
	struct link *link;

	if (node->link != NULL)
		return (node->link);
	link = node->link = xcalloc(1, sizeof(*link));
	link->node = node;
	link->deadline = loop_timer(on_deadline, link);
	link->wire = dial(node, 0, run, link);
	strlcpy(link->why,
	    link->wire != NULL ? "it does not answer" : strerror(errno),
	    sizeof(link->why));
	loop_add(link->deadline, link->wire != NULL ? WELCOME_WAIT : 0);
	return (link);
}

struct node_conn *
node_conn_open(struct node *node, const struct caller *caller,
    node_conn_fn *ended, void *arg)
{
	static uint32_t last_id;
	struct node_conn *conn = xcalloc(1, sizeof(*conn));

	*conn = (struct node_conn){ .node = node,
		link_to(node),
		++last_id,
		.ended = ended,
		.owner = arg };
	LIST_INSERT_HEAD(&conn->link->conns, conn, entry);
	send_frame(conn, CLUSTER_OPENED, caller, sizeof(*caller));
	return (conn);
}

void
node_conn_ask(struct node_conn *conn, uint32_t type, const struct buf *body,
    node_conn_fn *fn, void *arg)
{
	conn->answered = fn;
	conn->asker = arg;
	send_frame(conn, type, body->data, body->len);
}

void
node_conn_release(struct node_conn *conn, uint64_t token)
{
	struct buf body = { 0 };

	if (!forget_token(conn, token))
		return;
	attr_add_number(&body, A_TOKEN, token);
	send_frame(conn, CTL_RELEASE, body.data, body.len);
	buf_free(&body);
}

enum error_code
node_conn_error_code(const struct msg *msg)
{
	switch (msg->type) {
	case NODE_CONN_UNSENT:
	case NODE_CONN_BROKEN:
		return (ERROR_UNAVAILABLE);
	case CLUSTER_DECLINED:
		return (ERROR_LIMIT);
	default:
		return (ctl_error_code(msg));
	}
}

char *
node_conn_error_text(const struct msg *msg)
{
	if (node_conn_error_code(msg) == 0)
		return (xstrdup(""));
	if (msg->type == CTL_ERROR)
		return (ctl_error_text(msg));
	return (xasprintf("%.*s", (int)msg->len, (const char *)msg->data));
}

int
node_conn_is_broken(const struct node_conn *conn)
{
	return (conn->link == NULL);
}

struct node *
node_conn_node(const struct node_conn *conn)
{
	return (conn->node);
}

void
node_conn_close(struct node_conn *conn)
{
	if (conn == NULL)
		return;
	send_frame(conn, CONTROL_CLOSED, NULL, 0);
	if (conn->link != NULL)
		LIST_REMOVE(conn, entry);
	free(conn->tokens);
	free(conn);
}

void
node_conns_cut(struct node *node, const char *why)
{
	if (node->link == NULL)
		return;
	strlcpy(node->link->why, why, sizeof(node->link->why));
	loop_add(node->link->deadline, 0);
}
