/*
 * Requests, from control, which has checked their form and names their sender.
 * Whether the sender may make them is decided here.
 */

#include <bsd/string.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "catalog.h"
#include "control.h"
#include "create.h"
#include "ctl.h"
#include "groups.h"
#include "lifecycle.h"
#include "loop.h"
#include "pause.h"
#include "peer.h"
#include "query.h"
#include "reload.h"
#include "request.h"
#include "sandbox.h"
#include "settings.h"
#include "stream.h"
#include "trail.h"
#include "trial.h"
#include "util.h"

#define REFUSALS_PER_SECOND 20 /* in the audit log; more are only counted */

#define NAMES	0x1 /* a sandbox, which must exist */
#define WAITS	0x2 /* for that sandbox's other business */
#define ALIVE	0x4 /* it must have neither failed nor ended */
#define RUNNING 0x8 /* it must run, and is resumed if it only sleeps */

#define CHANGES (NAMES | WAITS | ALIVE)
#define USES	(NAMES | WAITS | RUNNING)

static const struct operation {
	uint32_t type;
	void (*fn)(struct request *);
	int needs;
} operations[] = {
	{ CTL_CREATE, create_sandbox },
	{ CTL_LIST, query_list },
	{ CTL_SHOW, query_show, NAMES },
	{ CTL_SET, lifecycle_set, NAMES | WAITS },
	{ CTL_PAUSE, pause_request, CHANGES },
	{ CTL_RESUME, pause_resume, CHANGES },
	{ CTL_DESTROY, lifecycle_destroy, NAMES },
	{ CTL_CONSOLE, query_console, NAMES },
	{ CTL_STATUS, query_status },
	{ CTL_RELOAD, reload_request },
	{ CTL_AUDIT, query_audit },
	{ CTL_SNAPSHOT, catalog_snapshot, CHANGES },
	{ CTL_SNAPSHOTS, catalog_list },
	{ CTL_FORGET, catalog_forget },
	{ CTL_ROLLBACK, catalog_rollback, NAMES | WAITS },
	{ CTL_BRANCH, create_branches, CHANGES },
	{ CTL_TRY, trial_begin, USES },
	{ CTL_JUDGE, trial_judge },
	{ CTL_GROUPS, groups_set, NAMES },
	{ CTL_POLICY, groups_policy },
	{ CTL_EXEC, stream_open, USES },
	{ CTL_ATTACH, stream_open, USES },
	{ CTL_WAIT, stream_open, USES },
	{ CTL_KILL, stream_open, USES },
	{ CTL_PS, stream_open, USES },
	{ CTL_PUT, stream_open, USES },
	{ CTL_GET, stream_open, USES },
	{ CTL_CONNECT, stream_open, USES },
};

static struct peer *control;
static LIST_HEAD(, conn) conns;
static struct requests due = TAILQ_HEAD_INITIALIZER(due);
static struct event *retry;
static int started, stopped;

void
conn_send(const struct conn *conn, uint32_t type, const struct buf *body)
{
	peer_send(control, type, conn->number, -1, body->data, body->len);
}

void
request_send(
    struct request *r, uint32_t type, int fd, const void *data, size_t len)
{
	if (r->conn != NULL) {
		r->conn->request = NULL;
		peer_send(control, type, r->conn->number, fd, data, len);
	} else
		fd_close(&fd);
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

/* Any local user can be refused, and must not fill the disk that way. */
void
request_refuse(struct request *r, const char *fmt, ...)
{
	static int64_t second;
	static int written, suppressed;
	char text[PEER_TEXT_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	if (second != monotonic_ms() / 1000) {
		second = monotonic_ms() / 1000;
		written = 0;
	}
	if (written++ < REFUSALS_PER_SECOND) {
		trail_write("refuse", NULL, r->client, r->uid, text,
		    suppressed ? json_pack("{si}", "suppressed", suppressed) :
				 NULL);
		suppressed = 0;
	} else
		suppressed++;
	request_fail(r, "%s", text);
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

/* Returns -1 with the request refused. */
static int
identify(struct request *r)
{
	const char *wanted = attrs_string(&r->args, A_CLIENT);
	const struct client_config *c, *found = NULL;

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
	if (identify(r) == -1 ||
	    ((op->needs & NAMES) && (sb = sandbox_named(r)) == NULL))
		return;
	r->sandbox = sb;
	if (sb == NULL || !(op->needs & WAITS))
		op->fn(r);
	else if (sb->busy ||
	    (sb->cell != NULL && sb->cell->state == CELL_ENDING))
		TAILQ_INSERT_TAIL(&sb->parked, r, entry);
	else if ((op->needs & RUNNING) && sb->state == SANDBOX_SAVED &&
	    sb->wake != WAKE_NEVER)
		pause_wake(r);
	else if (((op->needs & RUNNING) && sb->state != SANDBOX_RUNNING) ||
	    ((op->needs & ALIVE) && sb->state >= SANDBOX_FAILED))
		sandbox_fail_request(sb, r);
	else
		op->fn(r);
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
requests_retry(struct requests *parked)
{
	if (TAILQ_EMPTY(parked))
		return;
	if (retry == NULL)
		retry = loop_timer(on_retry, NULL);
	TAILQ_CONCAT(&due, parked, entry);
	loop_add(retry, 0);
}

static struct conn *
find_conn(uint32_t number)
{
	struct conn *conn;

	LIST_FOREACH(conn, &conns, entry)
		if (conn->number == number)
			break;
	return (conn);
}

static int
on_request(void *arg UNUSED, struct msg *msg)
{
	struct conn *conn = find_conn(msg->id);
	struct request *r;
	struct attrs args;

	if (conn == NULL || attrs_parse(&args, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == CTL_RELEASE) {
		stream_release(conn, attrs_number(&args, A_TOKEN, 0));
		return (0);
	}
	if (conn->request != NULL)
		return (-1);
	r = conn->request = xcalloc(1, sizeof(*r));
	r->conn = conn;
	r->type = msg->type;
	r->uid = conn->ids[0];
	buf_add(&r->body, msg->data, msg->len);
	r->args = (struct attrs){ r->body.data, r->body.len };
	dispatch(r);
	return (0);
}

static int
on_opened(void *arg UNUSED, struct msg *msg)
{
	struct conn *conn = xcalloc(1, sizeof(*conn));

	conn->number = msg->id;
	conn->nids = msg->len / sizeof(*conn->ids);
	conn->ids = memcpy(xcalloc(1, msg->len), msg->data, msg->len);
	LIST_INSERT_HEAD(&conns, conn, entry);
	return (0);
}

static int
on_closed(void *arg UNUSED, struct msg *msg)
{
	struct conn *conn = find_conn(msg->id);

	if (conn == NULL)
		return (-1);
	if (conn->request != NULL)
		conn->request->conn = NULL;
	stream_release_all(conn);
	if (conn->has_tied)
		sandboxes_untie(conn);
	trial_abandon(conn);
	LIST_REMOVE(conn, entry);
	free(conn->ids);
	free(conn);
	return (0);
}

static struct peer_handler handlers[3 + nitems(operations) + 1] = {
	{ CONTROL_OPENED,
	    BODY_AFTER(uint32_t[2], CONTROL_GROUPS_MAX * sizeof(uint32_t)),
	    NO_FD, on_opened },
	{ CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
	{ CTL_RELEASE, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request },
};
static const struct peer_ops ops = { "control", handlers };

void
requests_use_control(int channel)
{
	for (size_t i = 0; i < nitems(operations); i++)
		handlers[3 + i] = (struct peer_handler){ operations[i].type,
			BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request };
	control = peer_new(channel, &ops, NULL);
	if (!started)
		peer_pause(control);
}

void
requests_start(void)
{
	started = 1;
	if (control != NULL)
		peer_resume(control);
}

void
requests_stop(void)
{
	stopped = 1;
}
