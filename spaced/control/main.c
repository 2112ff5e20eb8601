/*
 * control.  It holds the control socket and nothing else, trusts no client,
 * and passes the engine only well-formed requests, one a connection at a time.
 */

#include <sys/socket.h>

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/attr.h"
#include "ipc/listener.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "ipc/role.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "proto/schema.h"

#define CONNECTIONS_PER_USER 1024
#define FIRST_REQUEST_WAIT   10000	 /* milliseconds */
#define UNREAD_MAX	     (256 * KIB) /* of earlier answers, at a request */
#define REQUEST_TYPES_MAX    128

struct client {
	LIST_ENTRY(client) entry;
	uint32_t number;
	uid_t uid;
	struct peer *peer;
	struct event *silence;
	int waiting;
};

static const struct syscall_rule control_syscalls[] = {
	ALLOW(accept4),
	ALLOW_IF(getsockopt, 1, SOL_SOCKET), /* the peer's credentials */
	SYSCALLS_END,
};

static LIST_HEAD(, client) clients;
static struct peer *engine;

static void
client_free(struct client *client)
{
	peer_send(engine, CONTROL_CLOSED, client->number, -1, NULL, 0);
	LIST_REMOVE(client, entry);
	loop_free(&client->silence);
	peer_free(client->peer);
	free(client);
}

static void
on_client_closed(void *arg, const char *why)
{
	struct client *client = arg;

	if (why != NULL) {
		log_debug("uid %u: %s", client->uid, why);
		peer_send_error(client->peer, CTL_ERROR, 0, ERROR_INVALID,
		    "spaced refused the request: %s", why);
		peer_flush(client->peer);
	}
	client_free(client);
}

static void
on_silence(int fd UNUSED, short what UNUSED, void *arg)
{
	on_client_closed(arg, "it did not come in time");
}

static int
on_request(void *arg, struct msg *msg)
{
	struct client *client = arg;
	enum error_code code = ERROR_UNAVAILABLE;
	const char *why;

	if (msg->id != 0 || client->waiting ||
	    peer_queued(client->peer) > UNREAD_MAX)
		return (-1);
	/* Or anyone could make the channel to the engine overflow. */
	why = peer_queued(engine) > PEER_QUEUE_MAX / 2 ?
	    "spaced is too busy; try again" :
	    schema_check(msg->type, msg->data, msg->len, &code);
	if (why != NULL) {
		peer_send_error(client->peer, CTL_ERROR, 0, code, "%s", why);
		return (0);
	}
	loop_free(&client->silence);
	client->waiting = 1;
	peer_send(engine, msg->type, client->number, -1, msg->data, msg->len);
	return (0);
}

static int
on_release(void *arg, struct msg *msg)
{
	struct client *client = arg;
	struct attrs list;

	if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);

	/* Nothing paces these, so a flood of them is dropped here. */
	if (peer_queued(engine) > PEER_QUEUE_MAX / 2)
		return (-1);
	peer_send(engine, msg->type, client->number, -1, msg->data, msg->len);
	return (0);
}

static struct peer_handler client_handlers[REQUEST_TYPES_MAX] = {
	{ CTL_RELEASE, BODY_UPTO(64), NO_FD, on_release },
};
static const struct peer_ops client_ops = { "client", client_handlers,
	on_client_closed };

/* Returns the length of a CONTROL_OPENED in ids, or 0. */
static size_t
read_credentials(int sock, uint32_t ids[2 + CONTROL_GROUPS_MAX])
{
	struct ucred cred;
	socklen_t len = sizeof(cred),
		  groups = CONTROL_GROUPS_MAX * sizeof(*ids);

	if (getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &cred, &len) == -1 ||
	    getsockopt(sock, SOL_SOCKET, SO_PEERGROUPS, ids + 2, &groups) == -1)
		return (0);
	ids[0] = cred.uid;
	ids[1] = cred.gid;
	return (2 * sizeof(*ids) + groups);
}

static int
has_too_many(uid_t uid)
{
	struct client *client;
	size_t count = 0;

	LIST_FOREACH(client, &clients, entry)
		count += client->uid == uid;
	return (uid != 0 && count >= CONNECTIONS_PER_USER);
}

static void
refuse_too_many(int sock)
{
	struct buf body = { 0 };

	ctl_error_add(&body, ERROR_UNAVAILABLE,
	    "this user has too many connections to spaced; close some");
	msg_write(sock, CTL_ERROR, 0, -1, body.data, body.len);
	buf_free(&body);
}

static struct client *
find_client(uint32_t number)
{
	struct client *client;

	LIST_FOREACH(client, &clients, entry)
		if (client->number == number)
			break;
	return (client);
}

static void
on_connection(
    int sock, const struct sockaddr *from UNUSED, socklen_t size UNUSED)
{
	static uint32_t ids[2 + CONTROL_GROUPS_MAX], last_number;
	struct client *client;
	size_t len;

	if ((len = read_credentials(sock, ids)) == 0 || has_too_many(ids[0])) {
		if (len != 0)
			refuse_too_many(sock);
		close(sock);
		return;
	}
	client = xcalloc(1, sizeof(*client));
	client->uid = ids[0];
	client->peer = peer_new(sock, &client_ops, client);
	client->silence = loop_timer(on_silence, client);
	loop_add(client->silence, FIRST_REQUEST_WAIT);

	/* After 2^32 connections, an old one may still hold the number. */
	while (find_client(++last_number) != NULL)
		continue;
	client->number = last_number;
	LIST_INSERT_HEAD(&clients, client, entry);
	peer_send(engine, CONTROL_OPENED, client->number, -1, ids, len);
}

static int
on_answer(void *arg UNUSED, struct msg *msg)
{
	struct client *client = find_client(msg->id);

	if (client == NULL)
		return (0);
	if (msg->type != CTL_STREAM_END)
		client->waiting = 0;
	peer_send(client->peer, msg->type, 0, msg->fd, msg->data, msg->len);
	msg->fd = -1;
	return (0);
}

static const struct peer_handler engine_handlers[] = {
	{ CTL_OK, BODY_UPTO(MSG_MAX), NO_FD, on_answer },
	{ CTL_ERROR, BODY_ERROR, NO_FD, on_answer },
	{ CTL_STREAM, BODY_UPTO(MSG_MAX), WITH_FD, on_answer },
	{ CTL_STREAM_END, BODY_UPTO(MSG_MAX), NO_FD, on_answer },
	{ 0 },
};
static const struct peer_ops engine_ops = { "engine", engine_handlers };

static int
on_engine(void *arg UNUSED, struct msg *msg)
{
	if (engine != NULL)
		return (-1);
	engine = peer_new(msg->fd, &engine_ops, NULL);
	msg->fd = -1;
	return (0);
}

static int
on_listener(void *arg UNUSED, struct msg *msg)
{
	if (engine == NULL)
		return (-1);
	listener_start(msg->fd, 1, on_connection);
	msg->fd = -1;
	return (0);
}

static const struct peer_handler parent_handlers[] = {
	{ CONTROL_ENGINE, BODY_NONE, WITH_FD, on_engine },
	{ CONTROL_LISTENER, BODY_NONE, WITH_FD, on_listener },
	{ 0 },
};
static const struct peer_ops parent_ops = { "parent", parent_handlers };

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);

	for (size_t i = 0; schema_type(i) != 0; i++)
		client_handlers[i + 1] = (struct peer_handler){ schema_type(i),
			BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request };
	loop_base();

	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_loop, control_syscalls, NULL });

	peer_new(ROLE_FD, &parent_ops, NULL);
	loop_run();
}
