/*
 * The listening side.  A node that shows its certificate is believed about who
 * its client is.  What that client may do here is the engine's to decide.
 */

#include <sys/socket.h>

#include <bsd/string.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "ipc/listener.h"
#include "proto/cluster.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "dial.h"
#include "frame.h"
#include "self.h"
#include "splice.h"
#include "tls.h"
#include "visitor.h"

#define STRANGERS_MAX 256   /* connections that have not said hello */
#define HELLO_MAX     1024  /* bytes */
#define HELLO_WAIT    10000 /* milliseconds, as for a stream to be fetched */
#define VISITORS_MAX  65536

struct door {
	TAILQ_ENTRY(door) entry; /* among the strangers */
	struct wire *wire;
	struct buf in;
	char node[NAME_SIZE]; /* empty for a stranger */
	struct event *deadline;
};

struct visitor {
	LIST_ENTRY(visitor) entry;
	struct door *door;
	uint32_t id, number; /* at the door, and to the engine */
	uint32_t asked;	     /* the outstanding request's type, or 0 */
};

/* A stream, until nothing more will be written to the agent. */
struct ticket {
	LIST_ENTRY(ticket) entry;
	char node[NAME_SIZE];
	uint64_t code, token;
	uint32_t visitor; /* its number */
	int sock;	  /* until it is fetched */
	int is_tunnel, is_released;
	struct event *deadline;
};

static struct peer *engine;
static TAILQ_HEAD(, door) strangers = TAILQ_HEAD_INITIALIZER(strangers);
static LIST_HEAD(, visitor) visitors;
static LIST_HEAD(, ticket) tickets;
static size_t nstrangers, nvisitors;

static struct visitor *
numbered(uint32_t number)
{
	struct visitor *v;

	LIST_FOREACH(v, &visitors, entry)
		if (v->number == number)
			break;
	return (v);
}

static void
visitor_free(struct visitor *v)
{
	peer_send(engine, CONTROL_CLOSED, v->number, -1, NULL, 0);
	LIST_REMOVE(v, entry);
	nvisitors--;
	free(v);
}

static void
stop_waiting(struct door *d)
{
	if (d->deadline == NULL)
		return;
	loop_free(&d->deadline);
	TAILQ_REMOVE(&strangers, d, entry);
	nstrangers--;
}

static void
door_free(struct door *d)
{
	struct visitor *v, *next;

	LIST_FOREACH_SAFE(v, &visitors, entry, next)
		if (v->door == d)
			visitor_free(v);
	stop_waiting(d);
	wire_close(d->wire);
	buf_free(&d->in);
	free(d);
}

static void
say(struct door *d, uint32_t type, uint32_t id, const void *data, size_t len)
{
	frame_add(&d->wire->out, type, id, data, len);
	wire_kick(d->wire);
}

static void
refuse(const struct visitor *v, enum error_code code, const char *why)
{
	struct buf body = { 0 };

	ctl_error_add(&body, code, why);
	say(v->door, CTL_ERROR, v->id, body.data, body.len);
	buf_free(&body);
}

static void
send_release(uint32_t number, uint64_t token)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_TOKEN, token);
	peer_send(engine, CTL_RELEASE, number, -1, body.data, body.len);
	buf_free(&body);
}

static void
ticket_free(void *arg)
{
	struct ticket *t = arg;

	if (t->is_released && numbered(t->visitor) != NULL)
		send_release(t->visitor, t->token);
	LIST_REMOVE(t, entry);
	loop_free(&t->deadline);
	fd_close(&t->sock);
	free(t);
}

/* It must not overtake what the client wrote last to a forwarded port. */
static void
release(const struct visitor *v, uint64_t token)
{
	struct ticket *t;

	LIST_FOREACH(t, &tickets, entry) {
		if (t->is_tunnel && t->visitor == v->number &&
		    t->token == token) {
			t->is_released = 1;
			return;
		}
	}
	send_release(v->number, token);
}

static int
is_name(const char name[NAME_SIZE])
{
	return (memchr(name, '\0', NAME_SIZE) != NULL && text_is_name(name));
}

static int
admit(struct door *d, const struct msg *msg)
{
	static uint32_t last_number;
	struct caller caller;
	struct visitor *v;

	if (msg->len != sizeof(caller) || nvisitors == VISITORS_MAX)
		return (-1);
	memcpy(&caller, msg->data, sizeof(caller));
	if (!is_name(caller.client))
		return (-1);
	memcpy(caller.node, d->node, sizeof(caller.node));
	while (numbered(++last_number) != NULL)
		continue;
	v = xcalloc(1, sizeof(*v));
	*v = (struct visitor){ .door = d, msg->id, last_number };
	LIST_INSERT_HEAD(&visitors, v, entry);
	nvisitors++;
	peer_send(
	    engine, CLUSTER_OPENED, v->number, -1, &caller, sizeof(caller));
	return (0);
}

/* Returns -1 if the message does not belong here. */
static int
receive(struct door *d, const struct msg *msg)
{
	struct attrs list;
	struct visitor *v;
	enum error_code code;
	const char *why;

	LIST_FOREACH(v, &visitors, entry)
		if (v->door == d && v->id == msg->id)
			break;
	if (v == NULL)
		return (msg->type == CLUSTER_OPENED ? admit(d, msg) : -1);
	if (msg->type == CONTROL_CLOSED)
		visitor_free(v);
	else if (attrs_parse(&list, msg->data, msg->len) == -1 ||
	    (v->asked != 0 && msg->type != CTL_RELEASE))
		return (-1);
	else if (msg->type == CTL_RELEASE)
		release(v, attrs_number(&list, A_TOKEN, 0));
	else if ((why = frame_check_request(msg, &code)) != NULL)
		refuse(v, code, why);
	else if (peer_queued(engine) > PEER_QUEUE_MAX / 2)
		refuse(v, ERROR_UNAVAILABLE, "the node is too busy; try again");
	else {
		v->asked = msg->type;
		peer_send(
		    engine, msg->type, v->number, -1, msg->data, msg->len);
	}
	return (0);
}

static const char *
check_hello(struct door *d, const struct msg *msg, struct attrs *hello)
{
	const char *node, *cluster;

	if (msg->type != LINK_HELLO ||
	    attrs_parse(hello, msg->data, msg->len) == -1 ||
	    attrs_number(hello, A_VERSION, 0) != LINK_VERSION ||
	    (node = attrs_string(hello, A_NODE)) == NULL ||
	    (cluster = attrs_string(hello, A_NAME)) == NULL)
		return ("it speaks another version of the protocol");
	if (!text_is_name(node) || !tls_is_node(d->wire->ssl, node))
		return ("this node's certificate does not bear its name");
	if (strcmp(cluster, self.cluster) != 0)
		return ("it belongs to another cluster");
	strlcpy(d->node, node, sizeof(d->node));
	return (NULL);
}

/* The wire becomes that stream, if there is one. */
static void
redeem(struct door *d, uint64_t code)
{
	struct ticket *t;

	LIST_FOREACH(t, &tickets, entry)
		if (t->code == code && t->sock != -1 &&
		    strcmp(t->node, d->node) == 0)
			break;
	if (t != NULL) {
		loop_free(&t->deadline);
		splice_serve(d->wire, t->sock, ticket_free, t);
		t->sock = -1;
		d->wire = NULL;
	}
	door_free(d);
}

/* Returns whether the door is a link from here on. */
static int
greet(struct door *d)
{
	struct attrs hello;
	const char *why = NULL;
	struct msg msg;
	uint64_t code;
	ssize_t size;

	if ((size = frame_peek(&d->wire->in, HELLO_MAX, &msg)) == 0 &&
	    !d->wire->eof)
		return (0);
	if (size <= 0 || (why = check_hello(d, &msg, &hello)) != NULL) {
		if (why != NULL)
			say(d, LINK_REFUSED, 0, why, strlen(why));
		door_free(d);
		return (0);
	}
	code = attrs_number(&hello, A_INDEX, 0);
	buf_drop(&d->wire->in, size);
	stop_waiting(d);
	dial_keep_watch(d->wire->fd, code == 0);
	if (code != 0)
		redeem(d, code);
	else
		say(d, LINK_WELCOME, 0, NULL, 0);
	return (code == 0);
}

static void
run(void *arg)
{
	struct door *d = arg;
	struct msg msg;
	ssize_t size;

	if (d->node[0] == '\0' && !greet(d))
		return;
	buf_add(&d->in, d->wire->in.data, d->wire->in.len);
	buf_drop(&d->wire->in, d->wire->in.len);
	while ((size = frame_peek(&d->in, CTL_REQUEST_MAX, &msg)) > 0 &&
	    receive(d, &msg) == 0)
		buf_drop(&d->in, size);
	if (d->in.len == 0)
		buf_free(&d->in);
	if (size != 0)
		log_warnx("node %s broke the protocol", d->node);
	if (size != 0 || d->wire->eof || wire_pending(d->wire) > PEER_QUEUE_MAX)
		door_free(d);
}

static void
on_silence(int fd UNUSED, short what UNUSED, void *arg)
{
	door_free(arg);
}

/* The oldest stranger makes room, so that idlers cannot shut nodes out. */
static void
on_connection(
    int sock, const struct sockaddr *from UNUSED, socklen_t len UNUSED)
{
	struct door *d;

	if (nstrangers == STRANGERS_MAX)
		door_free(TAILQ_FIRST(&strangers));
	d = xcalloc(1, sizeof(*d));
	TAILQ_INSERT_TAIL(&strangers, d, entry);
	nstrangers++;
	d->deadline = loop_timer(on_silence, d);
	loop_add(d->deadline, HELLO_WAIT);
	d->wire = wire_new(sock, 0, run, d);
	wire_start_tls(d->wire, tls_new(NULL));
}

void
visitors_listen(int listener)
{
	if (wire_prepare(listener) == -1)
		fatal("setsockopt");
	/* One a turn, or a flood would push out a node in mid-handshake. */
	listener_start(listener, 1, on_connection);
}

static void
on_unfetched(int fd UNUSED, short what UNUSED, void *arg)
{
	struct ticket *t = arg;

	t->is_released = 1;
	ticket_free(t);
}

static int
offer_stream(struct visitor *v, struct msg *msg)
{
	struct buf body = { 0 };
	struct attrs list;
	struct ticket *t;

	if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	t = xcalloc(1, sizeof(*t));
	LIST_INSERT_HEAD(&tickets, t, entry);
	strlcpy(t->node, v->door->node, sizeof(t->node));
	arc4random_buf(&t->code, sizeof(t->code));
	t->code |= 1;
	t->token = attrs_number(&list, A_TOKEN, 0);
	t->visitor = v->number;
	t->is_tunnel = v->asked == CTL_CONNECT;
	t->sock = msg->fd;
	msg->fd = -1;
	t->deadline = loop_timer(on_unfetched, t);
	loop_add(t->deadline, HELLO_WAIT);
	attr_add_number(&body, A_TOKEN, t->token);
	attr_add_number(&body, A_INDEX, t->code);
	say(v->door, CTL_STREAM, v->id, body.data, body.len);
	buf_free(&body);
	return (0);
}

static int
on_answer(void *arg UNUSED, struct msg *msg)
{
	struct visitor *v = numbered(msg->id);
	int rv = 0;

	if (v == NULL)
		return (0);
	if (msg->type == CTL_STREAM)
		rv = offer_stream(v, msg);
	else
		say(v->door, msg->type, v->id, msg->data, msg->len);
	if (msg->type != CTL_STREAM_END)
		v->asked = 0;
	return (rv);
}

void
visitors_use_engine(int channel)
{
	static const struct peer_handler handlers[] = {
		{ CTL_OK, BODY_UPTO(MSG_MAX), NO_FD, on_answer },
		{ CTL_ERROR, BODY_ERROR, NO_FD, on_answer },
		{ CLUSTER_DECLINED, BODY_UPTO(PEER_TEXT_MAX), NO_FD,
		    on_answer },
		{ CTL_STREAM, BODY_UPTO(MSG_MAX), WITH_FD, on_answer },
		{ CTL_STREAM_END, BODY_UPTO(MSG_MAX), NO_FD, on_answer },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers };

	engine = peer_new(channel, &ops, NULL);
}
