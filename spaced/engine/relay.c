/*
 * Clients' connections.  A relay is believed about who the sender is, and about
 * nothing else: the form of each request is checked again here.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "proto/cluster.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/schema.h"
#include "sandbox/inspector.h"
#include "sandbox/stream.h"
#include "cluster/remote.h"
#include "ops/ops.h"
#include "dispatch.h"
#include "relay.h"

#define UNSENT_PAUSE (PEER_QUEUE_MAX / 4) /* bytes of answers not yet taken */

static struct peer *relays[RELAYS];
static LIST_HEAD(, conn) conns;
static int started;

static struct conn *
find_conn(struct peer *const *relay, uint32_t number)
{
	struct conn *conn;

	LIST_FOREACH(conn, &conns, entry)
		if (conn->relay == *relay && conn->number == number)
			break;
	return (conn);
}

static int
on_request(void *arg, struct msg *msg)
{
	struct peer **relay = arg;
	struct conn *conn = find_conn(relay, msg->id);
	struct request *r;
	enum error_code code;
	struct attrs args;
	const char *why;

	if (conn == NULL || attrs_parse(&args, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == CTL_RELEASE) {
		stream_release(conn, attrs_number(&args, A_TOKEN, 0));
		inspectors_release(conn, attrs_number(&args, A_TOKEN, 1));
		remote_release(conn, msg);
		return (0);
	}
	if (conn->request != NULL ||
	    (msg->type >= CLUSTER_FIND && !conn->is_inbound))
		return (-1);
	r = conn->request = xcalloc(1, sizeof(*r));
	r->conn = conn;
	r->type = msg->type;
	r->uid = conn->ids[0];
	buf_add(&r->body, msg->data, msg->len);
	r->args = (struct attrs){ r->body.data, r->body.len };
	if (r->type < CLUSTER_FIND &&
	    (why = schema_check(r->type, msg->data, msg->len, &code)) != NULL)
		request_failf(r, code, "%s", why);
	else
		dispatch(r);
	if (peer_queued(*relay) > UNSENT_PAUSE)
		peer_pause(*relay);
	return (0);
}

static void
on_drained(void *arg)
{
	struct peer **relay = arg;

	if (started)
		peer_resume(*relay);
}

/* A request that has not begun is dropped with its connection. */
static void
orphan(struct request *r)
{
	r->conn = NULL;
	if (r->queued != NULL)
		op_withdraw(r->queued);
	else if (r->parked != NULL)
		request_retry(r);
}

static int
on_closed(void *arg, struct msg *msg)
{
	struct conn *conn = find_conn(arg, msg->id);

	if (conn == NULL)
		return (-1);
	if (conn->request != NULL)
		orphan(conn->request);
	stream_release_all(conn);
	inspectors_release(conn, 0);
	if (conn->has_tied)
		ties_end(conn);
	rewind_abandon(conn);
	remote_close(conn);
	LIST_REMOVE(conn, entry);
	free(conn->ids);
	free(conn);
	return (0);
}

static struct conn *
conn_new(
    struct peer *const *relay, uint32_t number, const void *ids, size_t size)
{
	struct conn *conn = xcalloc(1, sizeof(*conn));

	conn->relay = *relay;
	conn->number = number;
	conn->nids = size / sizeof(*conn->ids);
	conn->ids = memcpy(xcalloc(1, size), ids, size);
	LIST_INSERT_HEAD(&conns, conn, entry);
	return (conn);
}

/* The session says who it is.  With a wrong token, every request is refused. */
static int
on_opened_session(void *arg, struct msg *msg)
{
	char token[SESSION_TOKEN_LEN + 1] = "", id[SESSION_ID_SIZE];
	const struct console_session *s;
	struct conn *conn;
	uint32_t uid;

	session_id(id, memcpy(token, msg->data, SESSION_TOKEN_LEN));
	uid = (s = session_get(id)) != NULL ? s->uid : NO_UID;
	conn = conn_new(arg, msg->id, &uid, sizeof(uid));
	conn->by_key = conn->by_session = 1;
	if (s != NULL) {
		strlcpy(conn->session, id, sizeof(conn->session));
		strlcpy(conn->client, s->client, sizeof(conn->client));
	}
	return (0);
}

/* api and cluster name a client, and control gives a uid and its groups. */
static int
on_opened(void *arg, struct msg *msg)
{
	struct caller caller = { NO_UID, .by_key = msg->type == API_OPENED };
	int has_ids = msg->type == CONTROL_OPENED;
	size_t size = has_ids ? msg->len : sizeof(caller.uid);
	struct conn *conn;

	if (msg->type == API_OPENED)
		memcpy(caller.client, msg->data, NAME_SIZE);
	else if (msg->type == CLUSTER_OPENED)
		memcpy(&caller, msg->data, sizeof(caller));
	if (!has_ids &&
	    (memchr(caller.client, '\0', NAME_SIZE) == NULL ||
		!(text_is_name(caller.client) ||
		    (caller.by_key &&
			strcmp(caller.client, VISITOR_CLIENT) == 0))))
		return (-1);
	conn = conn_new(arg, msg->id, has_ids ? msg->data : &caller.uid, size);
	strlcpy(conn->client, caller.client, sizeof(conn->client));
	conn->by_key = caller.by_key != 0;
	conn->by_session = caller.by_key == BY_SESSION;
	conn->is_relayed = caller.is_relayed != 0;
	conn->is_inbound = msg->type == CLUSTER_OPENED;
	return (0);
}

static int
on_denied(void *arg UNUSED, struct msg *msg)
{
	char *text = printable(msg->data, msg->len, PEER_TEXT_MAX);

	refusal_audit(NULL, NO_UID, text);
	free(text);
	return (0);
}

/* clang-format off */
static const struct {
	const char *name;
	struct peer_handler own[4]; /* its messages besides requests */
} kinds[RELAYS] = {
	{ "control", {
	    { CONTROL_OPENED, BODY_AFTER(uint32_t[2],
		CONTROL_GROUPS_MAX * sizeof(uint32_t)), NO_FD, on_opened },
	    { CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
	    { CTL_RELEASE, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request } } },
	{ "api", {
	    { API_OPENED, BODY_IS(char[NAME_SIZE]), NO_FD, on_opened },
	    { API_OPENED_SESSION, BODY_IS(char[SESSION_TOKEN_LEN]), NO_FD,
		on_opened_session },
	    { CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
	    { API_DENIED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_denied } } },
	{ "cluster", {
	    { CLUSTER_OPENED, BODY_IS(struct caller), NO_FD, on_opened },
	    { CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
	    { CTL_RELEASE, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request } } },
};
/* clang-format on */

void
relay_use(enum relay which, int channel)
{
	static struct peer_ops ops[RELAYS];
	size_t n = nitems(kinds[which].own);
	struct peer_handler *table = xcalloc(n + nroutes + 1, sizeof(*table));

	memcpy(table, kinds[which].own, sizeof(kinds[which].own));
	while (table[n - 1].type == 0)
		n--;
	for (size_t i = 0; i < nroutes; i++)
		table[n + i] = (struct peer_handler){ routes[i].type,
			BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request };
	ops[which] = (struct peer_ops){ kinds[which].name, table, NULL,
		on_drained };
	relays[which] = peer_new(channel, &ops[which], &relays[which]);
	if (!started)
		peer_pause(relays[which]);
}

void
relays_start(void)
{
	started = 1;
	for (enum relay which = 0; which < RELAYS; which++)
		if (relays[which] != NULL)
			peer_resume(relays[which]);
}
