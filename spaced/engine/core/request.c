/*
 * Requests, from control, api or cluster, which are believed about the sender
 * alone.  Whether a request is well formed, and allowed, is decided here.
 */

#include <bsd/string.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "proto/api.h"
#include "proto/cluster.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/schema.h"
#include "core/audit.h"
#include "core/request.h"
#include "core/settings.h"
#include "core/value.h"
#include "sandbox/sandbox.h"
#include "sandbox/stream.h"
#include "cluster/remote.h"
#include "ops/catalog.h"
#include "ops/create.h"
#include "ops/expiry.h"
#include "ops/groups.h"
#include "ops/metrics.h"
#include "ops/move.h"
#include "ops/pause.h"
#include "ops/query.h"
#include "ops/reload.h"
#include "ops/restart.h"
#include "ops/rewind.h"
#include "ops/set.h"
#include "ops/takeover.h"
#include "ops/tie.h"

#define REFUSALS_PER_SECOND 20 /* in the audit log; more are only counted */

/* Bytes of answers that a relay has yet to take.  To overflow is fatal. */
#define UNSENT_PAUSE (PEER_QUEUE_MAX / 4)
#define UNSENT_MAX   (PEER_QUEUE_MAX / 4 * 3)

#define NAMES	 0x1  /* a sandbox, which must exist */
#define WAITS	 0x2  /* for that sandbox's other business */
#define ALIVE	 0x4  /* it must have neither failed nor ended */
#define RUNNING	 0x8  /* it must run, and is resumed if it only sleeps */
#define BOOTABLE 0x10 /* if it has failed, it must have kept its disk */

#define CHANGES (NAMES | WAITS | ALIVE)
#define REVIVES (NAMES | WAITS | BOOTABLE)
#define USES	(NAMES | WAITS | RUNNING)

static const struct operation {
	void (*fn)(struct request *);
	uint32_t type;
	int needs;
} operations[] = {
	{ create_sandbox, CTL_CREATE },
	{ query_list, CTL_LIST },
	{ query_show, CTL_SHOW, NAMES },
	{ set_request, CTL_SET, NAMES | WAITS },
	{ pause_request, CTL_PAUSE, CHANGES },
	{ pause_resume, CTL_RESUME, REVIVES },
	{ restart_request, CTL_RESTART, REVIVES },
	{ destroy_request, CTL_DESTROY, NAMES },
	{ tie_renew, CTL_TIE, NAMES },
	{ query_console, CTL_CONSOLE, NAMES },
	{ query_status, CTL_STATUS },
	{ metrics_request, CTL_METRICS },
	{ reload_request, CTL_RELOAD },
	{ query_audit, CTL_AUDIT },
	{ catalog_snapshot, CTL_SNAPSHOT, CHANGES },
	{ catalog_list, CTL_SNAPSHOTS },
	{ catalog_forget, CTL_FORGET },
	{ catalog_rollback, CTL_ROLLBACK, NAMES | WAITS },
	{ create_branches, CTL_BRANCH, CHANGES },
	{ rewind_begin, CTL_REWIND_BEGIN, USES },
	{ rewind_end, CTL_REWIND_END },
	{ groups_set, CTL_GROUPS, NAMES },
	{ groups_policy, CTL_POLICY },
	{ remote_fail_alone, CTL_NODES },
	{ move_drain, CTL_DRAIN },
	{ remote_find, CLUSTER_FIND },
	{ takeover_request, CLUSTER_TAKE_OVER },
	{ stream_open, CTL_EXEC, USES },
	{ stream_open, CTL_ATTACH, USES },
	{ stream_open, CTL_WAIT, USES },
	{ stream_open, CTL_KILL, USES },
	{ stream_open, CTL_PS, USES },
	{ stream_open, CTL_PUT, USES },
	{ stream_open, CTL_GET, USES },
	{ stream_open, CTL_CONNECT, USES },
	{ stream_open, CTL_FEED, USES },
	{ stream_open, CTL_FILES, USES },
	{ stream_open, CTL_WATCHER, USES },
	{ stream_open, CTL_GAUGE, USES },
	{ stream_open, CTL_INTERPRET, USES },
};

static struct peer *control, *api, *cluster;
static LIST_HEAD(, conn) conns;
static struct requests due = TAILQ_HEAD_INITIALIZER(due);
static struct event *retry;
static int started, stopped;
static int refusals; /* in this second */

void
conn_send(const struct conn *conn, uint32_t type, const struct buf *body)
{
	peer_send(conn->relay, type, conn->number, -1, body->data, body->len);
}

void
request_send(
    struct request *r, uint32_t type, int fd, const void *data, size_t len)
{
	struct conn *conn = r->conn;

	if (conn == NULL)
		fd_close(&fd);
	else if (fd == -1 && len > PEER_TEXT_MAX &&
	    peer_queued(conn->relay) + len > UNSENT_MAX)
		peer_sendf(conn->relay, CTL_ERROR, conn->number,
		    "the request was carried out, but spaced is too busy to "
		    "send the answer");
	else
		peer_send(conn->relay, type, conn->number, fd, data, len);
	if (conn != NULL)
		conn->request = NULL;
	buf_free(&r->body);
	free(r);
}

void
request_reply(struct request *r, json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT);

	if (text == NULL || strlen(text) > MSG_MAX)
		request_fail(r, "the answer is too large; ask for less");
	else
		request_send(r, CTL_OK, -1, text, strlen(text));
	json_decref(value);
	free(text);
}

void
request_fail(struct request *r, const char *fmt, ...)
{
	char text[PEER_TEXT_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	request_send(r, CTL_ERROR, -1, text, strlen(text));
}

static void
on_second_over(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (refusals > REFUSALS_PER_SECOND)
		audit_write("refuse", NULL, NULL, NO_UID,
		    "too many refusals to log one by one",
		    json_pack(
			"{si}", "suppressed", refusals - REFUSALS_PER_SECOND));
	refusals = 0;
}

/* Anyone can be refused, and must not fill the disk that way. */
static void
audit_refusal(const char *client, uid_t uid, const char *text)
{
	static struct event *second;

	if (second == NULL)
		second = loop_timer(on_second_over, NULL);
	if (refusals == 0)
		loop_add(second, 1000);
	if (refusals++ < REFUSALS_PER_SECOND)
		audit_write("refuse", NULL, client, uid, text, NULL);
}

void
request_refuse(struct request *r, const char *fmt, ...)
{
	char text[PEER_TEXT_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	audit_refusal(r->client, r->uid, text);
	request_send(r,
	    r->conn != NULL && r->conn->by_key ? API_REFUSED : CTL_ERROR, -1,
	    text, strlen(text));
}

const struct client_config *
request_client(const struct request *r)
{
	return (config_client(config, r->client));
}

int
request_may_use(const struct request *r, const char *template)
{
	const struct client_config *client = request_client(r);

	return (r->is_admin ||
	    (client != NULL && strings_contain(&client->templates, template)));
}

int
request_may_see(const struct request *r, const char *owner)
{
	return (r->is_admin || strcmp(r->client, owner) == 0);
}

static int
is_member(const struct conn *conn, const struct client_config *client)
{
	for (size_t i = 1; i < conn->nids; i++)
		if (conn->ids[i] == client->gid && client->unix_group != NULL)
			return (1);
	return (0);
}

int
conn_may_act_as(const struct conn *conn, const char *client)
{
	const struct client_config *c = config_client(config, client);

	if (conn->by_key)
		return (c != NULL && c->api_key_file != NULL);
	if (conn->is_visitor)
		return (c != NULL || strcmp(conn->client, ROOT_CLIENT) == 0);
	return (conn->ids[0] == 0 || (c != NULL && is_member(conn, c)));
}

/* api speaks for the clients that have a key, and for nobody else. */
static int
identify_by_key(struct request *r)
{
	const struct client_config *c = config_client(config, r->conn->client);

	if (c == NULL || c->api_key_file == NULL) {
		request_refuse(r, "permission denied: client %s has no API key",
		    r->conn->client);
		return (-1);
	}
	strlcpy(r->client, c->name, sizeof(r->client));
	return (0);
}

/* Its own node has said who it is; the rest is for this one's config. */
static int
identify_visitor(struct request *r)
{
	r->is_admin = r->uid == 0 && strcmp(r->conn->client, ROOT_CLIENT) == 0;
	if (!r->is_admin && config_client(config, r->conn->client) == NULL) {
		request_refuse(r,
		    "permission denied: node %s has no client named %s",
		    host.node, r->conn->client);
		return (-1);
	}
	strlcpy(r->client, r->conn->client, sizeof(r->client));
	return (0);
}

/* Returns -1 with the request refused. */
static int
identify(struct request *r)
{
	const char *wanted = attrs_string(&r->args, A_CLIENT);
	const struct client_config *c, *found = NULL;

	if (r->conn->by_key)
		return (identify_by_key(r));
	if (r->conn->is_visitor)
		return (identify_visitor(r));
	r->is_admin = r->uid == 0 &&
	    (wanted == NULL || strcmp(wanted, ROOT_CLIENT) == 0);
	for (size_t i = 0; i < config->nclients && !r->is_admin; i++) {
		c = &config->clients[i];
		if ((r->uid != 0 && !is_member(r->conn, c)) ||
		    (wanted != NULL && strcmp(wanted, c->name) != 0))
			continue;
		if (found != NULL) {
			request_fail(r,
			    "you are in clients %s and %s; pick one with "
			    "--client",
			    found->name, c->name);
			return (-1);
		}
		found = c;
	}
	if (found != NULL || r->is_admin) {
		strlcpy(r->client, found != NULL ? found->name : ROOT_CLIENT,
		    sizeof(r->client));
		return (0);
	}
	if (wanted != NULL)
		request_refuse(r,
		    "permission denied: uid %u is not in a client named %s",
		    r->uid, wanted);
	else
		request_refuse(r,
		    "permission denied: uid %u is in no client's unix_group; "
		    "see clients in spaced.yaml(5), or run as root",
		    r->uid);
	return (-1);
}

static void
perform(const struct operation *op, struct request *r)
{
	if (cluster == NULL && attrs_count(&r->args, A_NODE) > 0)
		remote_fail_alone(r);
	else if (cluster == NULL || !remote_intercept(r))
		op->fn(r);
}

static void
dispatch(struct request *r)
{
	const struct operation *op = operations;
	struct sandbox *sb = NULL;

	while (op->type != r->type)
		op++;
	if (r->conn == NULL || stopped) {
		request_fail(r, "spaced is stopping");
		return;
	}
	if (identify(r) == -1 || (cluster != NULL && remote_route(r)) ||
	    ((op->needs & NAMES) && (sb = sandbox_named(r)) == NULL))
		return;
	r->sandbox = sb;
	if (sb == NULL || !(op->needs & WAITS)) {
		perform(op, r);
		return;
	}

	/* An expiry waits only for the requests that came before it. */
	if (sb->expires != 0 && sb->expires <= r->arrived)
		expiry_run(sb);
	if (sb->busy || (sb->cell != NULL && sb->cell->state == CELL_ENDING))
		request_park(r, &sb->parked);
	else if ((op->needs & RUNNING) && sb->state == SANDBOX_SAVED &&
	    sb->wake != WAKE_NEVER)
		pause_wake(r);
	else if (((op->needs & RUNNING) && sb->state != SANDBOX_RUNNING) ||
	    ((op->needs & ALIVE) && sb->state >= SANDBOX_FAILED) ||
	    ((op->needs & BOOTABLE) && sb->state >= SANDBOX_FAILED &&
		sb->saved == NULL))
		sandbox_fail_request(sb, r);
	else
		perform(op, r);
}

static void
on_retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct request *r;

	while ((r = TAILQ_FIRST(&due)) != NULL) {
		TAILQ_REMOVE(&due, r, entry);
		dispatch(r);
	}
}

void
request_park(struct request *r, struct requests *parked)
{
	r->parked = parked;
	TAILQ_INSERT_TAIL(parked, r, entry);
}

void
requests_retry(struct requests *parked)
{
	struct request *r;

	if (TAILQ_EMPTY(parked))
		return;
	if (retry == NULL)
		retry = loop_timer(on_retry, NULL);
	TAILQ_FOREACH(r, parked, entry)
		r->parked = NULL;
	TAILQ_CONCAT(&due, parked, entry);
	loop_add(retry, 0);
}

int
requests_are_due(void)
{
	return (!TAILQ_EMPTY(&due));
}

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
	struct attrs args;
	const char *why;

	if (conn == NULL || attrs_parse(&args, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == CTL_RELEASE) {
		stream_release(conn, attrs_number(&args, A_TOKEN, 0));
		if (conn->has_sessions)
			remote_release(conn, msg);
		return (0);
	}
	if (conn->request != NULL ||
	    (msg->type >= CLUSTER_FIND && !conn->is_visitor))
		return (-1);
	r = conn->request = xcalloc(1, sizeof(*r));
	r->conn = conn;
	r->type = msg->type;
	r->arrived = wall_ms();
	r->uid = conn->ids[0];
	buf_add(&r->body, msg->data, msg->len);
	r->args = (struct attrs){ r->body.data, r->body.len };
	if (r->type < CLUSTER_FIND &&
	    (why = schema_check(r->type, msg->data, msg->len)) != NULL)
		request_fail(r, "%s", why);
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

static struct conn *
conn_new(struct peer *relay, uint32_t number, const void *ids, size_t size)
{
	struct conn *conn = xcalloc(1, sizeof(*conn));

	conn->relay = relay;
	conn->number = number;
	conn->nids = size / sizeof(*conn->ids);
	conn->ids = memcpy(xcalloc(1, size), ids, size);
	LIST_INSERT_HEAD(&conns, conn, entry);
	return (conn);
}

static int
on_opened(void *arg UNUSED, struct msg *msg)
{
	conn_new(control, msg->id, msg->data, msg->len);
	return (0);
}

static void
orphan(struct request *r)
{
	r->conn = NULL;
	if (r->parked != NULL) {
		TAILQ_REMOVE(r->parked, r, entry);
		request_fail(r, "its client has gone");
	}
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
	if (conn->has_tied)
		ties_end(conn);
	rewind_abandon(conn);
	if (conn->has_sessions)
		remote_close(conn);
	LIST_REMOVE(conn, entry);
	free(conn->ids);
	free(conn);
	return (0);
}

static int
on_api_opened(void *arg UNUSED, struct msg *msg)
{
	struct conn *conn;

	if (memchr(msg->data, '\0', msg->len) == NULL ||
	    !text_is_name(msg->data))
		return (-1);
	conn = conn_new(api, msg->id, &(uint32_t){ NO_UID }, sizeof(uint32_t));
	strlcpy(conn->client, msg->data, sizeof(conn->client));
	conn->by_key = 1;
	return (0);
}

static int
on_visitor_opened(void *arg UNUSED, struct msg *msg)
{
	struct caller caller;
	struct conn *conn;

	memcpy(&caller, msg->data, sizeof(caller));
	if (memchr(caller.client, '\0', NAME_SIZE) == NULL ||
	    !text_is_name(caller.client))
		return (-1);
	conn = conn_new(cluster, msg->id, &caller.uid, sizeof(caller.uid));
	strlcpy(conn->client, caller.client, sizeof(conn->client));
	conn->by_key = caller.by_key != 0;
	conn->is_relayed = caller.is_relayed != 0;
	conn->is_visitor = 1;
	return (0);
}

static int
on_denied(void *arg UNUSED, struct msg *msg)
{
	char *text = printable(msg->data, msg->len, PEER_TEXT_MAX);

	audit_refusal(NULL, NO_UID, text);
	free(text);
	return (0);
}

/* The table has room for a row for each operation, after its own. */
static void
use_relay(struct peer **relay, int channel, const struct peer_ops *ops,
    struct peer_handler *table)
{
	while (table->fn != NULL)
		table++;
	for (size_t i = 0; i < nitems(operations); i++)
		table[i] = (struct peer_handler){ operations[i].type,
			BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request };
	*relay = peer_new(channel, ops, relay);
	if (!started)
		peer_pause(*relay);
}

void
requests_use_control(int channel)
{
	static struct peer_handler handlers[3 + nitems(operations) + 1] = {
		{ CONTROL_OPENED,
		    BODY_AFTER(
			uint32_t[2], CONTROL_GROUPS_MAX * sizeof(uint32_t)),
		    NO_FD, on_opened },
		{ CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
		{ CTL_RELEASE, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request },
	};
	static const struct peer_ops ops = { "control", handlers, NULL,
		on_drained };

	use_relay(&control, channel, &ops, handlers);
}

void
requests_use_api(int channel)
{
	static struct peer_handler handlers[3 + nitems(operations) + 1] = {
		{ API_OPENED, BODY_IS(char[NAME_SIZE]), NO_FD, on_api_opened },
		{ CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
		{ API_DENIED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_denied },
	};
	static const struct peer_ops ops = { "api", handlers, NULL,
		on_drained };

	use_relay(&api, channel, &ops, handlers);
}

void
requests_use_cluster(int channel)
{
	static struct peer_handler handlers[3 + nitems(operations) + 1] = {
		{ CLUSTER_OPENED, BODY_IS(struct caller), NO_FD,
		    on_visitor_opened },
		{ CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
		{ CTL_RELEASE, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request },
	};
	static const struct peer_ops ops = { "cluster", handlers, NULL,
		on_drained };

	use_relay(&cluster, channel, &ops, handlers);
}

void
requests_start(void)
{
	started = 1;
	if (control != NULL)
		peer_resume(control);
	if (api != NULL)
		peer_resume(api);
	if (cluster != NULL)
		peer_resume(cluster);
}

void
requests_stop(void)
{
	on_second_over(-1, 0, NULL);
	stopped = 1;
}
