/* Identifying the sender of a request, and answering requests. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "proto/build.h"
#include "proto/cluster.h"
#include "proto/ctl.h"
#include "core/audit.h"
#include "core/request.h"
#include "core/settings.h"
#include "core/vmmd.h"

#define REFUSALS_PER_SECOND 20 /* in the audit log; more are only counted */

/* The most bytes of answers to queue for a relay, since overflow is fatal. */
#define UNSENT_MAX (PEER_QUEUE_MAX / 4 * 3)

/* An answer that is held back until the database is synced. */
struct promise {
	struct request *request;
	json_t *value;
};

request_fn *request_dispatcher;

static struct requests due = TAILQ_HEAD_INITIALIZER(due);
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
	else if (fd == -1 && type != CTL_ERROR && len > PEER_TEXT_MAX &&
	    peer_queued(conn->relay) + len > UNSENT_MAX) {
		request_failf(r, ERROR_UNAVAILABLE,
		    "the request was carried out, but spaced is too busy to "
		    "send the answer");
		return;
	} else {
		peer_send(conn->relay, type, conn->number, fd, data, len);
		conn->request = NULL;
	}
	buf_free(&r->body);
	free(r);
}

void
request_reply(struct request *r, json_t *value)
{
	char *text = json_dumps(value, JSON_COMPACT);

	if (text == NULL || strlen(text) > MSG_MAX)
		request_failf(
		    r, ERROR_FAILED, "the answer is too large; ask for less");
	else
		request_send(r, CTL_OK, -1, text, strlen(text));
	json_decref(value);
	free(text);
}

static void
on_synced(void *arg, const struct error *error)
{
	struct promise *p = arg;

	if (error != NULL)
		request_fail(p->request,
		    error_wrap(
			error, "it is done, but a power cut may undo it"));
	else
		request_reply(p->request, json_incref(p->value));
	json_decref(p->value);
	free(p);
}

void
request_promise(struct request *r, json_t *value)
{
	struct promise *p = xcalloc(1, sizeof(*p));

	*p = (struct promise){ r, value };
	vmmd_sync_database(on_synced, p);
}

void
refusals_flush(void)
{
	if (refusals > REFUSALS_PER_SECOND)
		audit_write("refuse", NULL, NULL, NO_UID,
		    "too many refusals to log one by one",
		    json_pack(
			"{si}", "suppressed", refusals - REFUSALS_PER_SECOND));
	refusals = 0;
}

static void
on_second_over(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	refusals_flush();
}

/* Anyone can cause a refusal, so the rate is limited to protect the disk. */
void
refusal_audit(const char *client, uid_t uid, const char *text)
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
request_fail(struct request *r, const struct error *error)
{
	if (error->code == ERROR_DENIED || error->code == ERROR_LIMIT)
		refusal_audit(r->client, r->uid, error->text);
	request_send(
	    r, CTL_ERROR, -1, error, sizeof(*error) + strlen(error->text));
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

	if (r->is_admin || client == NULL)
		return (r->is_admin);
	if (reference_built_name(template) != NULL)
		return (client->build.disk > 0);
	return (strings_contain(&client->templates, template));
}

int
request_may_approve_any(const struct request *r)
{
	const struct client_config *client = request_client(r);

	return (r->is_admin || (client != NULL && client->approves.n > 0));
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
conn_is_visitor(const struct conn *conn)
{
	return (strcmp(conn->client, VISITOR_CLIENT) == 0);
}

int
conn_may_act_as(const struct conn *conn, const char *client)
{
	const struct client_config *c = config_client(config, client);

	if (conn_is_visitor(conn))
		return (strcmp(client, VISITOR_CLIENT) == 0);
	if (conn->by_session && !conn->is_inbound)
		return (session_get(conn->session) != NULL &&
		    (strcmp(conn->client, client) == 0 ||
			strcmp(conn->client, ROOT_CLIENT) == 0));
	if (conn->by_key && !conn->by_session)
		return (c != NULL && c->api_key_file != NULL);
	if (conn->is_inbound)
		return (c != NULL || strcmp(conn->client, ROOT_CLIENT) == 0);
	return (conn->ids[0] == 0 || (c != NULL && is_member(conn, c)));
}

static const struct error *
identify_visitor(struct request *r)
{
	strlcpy(r->client, VISITOR_CLIENT, sizeof(r->client));
	if (r->type == CTL_SHOW || r->type == CTL_CONNECT ||
	    r->type == CLUSTER_FIND)
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "permission denied: a visitor may only reach a port"));
}

/* All that the console asks.  So even root's session cannot reload or drain. */
static const uint32_t console_requests[] = { CTL_SIGN_IN, CTL_SESSION,
	CTL_SIGN_OUT, CTL_STATUS, CTL_NODES, CTL_AUDIT, CTL_LIST, CTL_SHOW,
	CTL_CREATE, CTL_SET, CTL_PAUSE, CTL_RESUME, CTL_RESTART, CTL_BRANCH,
	CTL_DESTROY, CTL_SAMPLES, CTL_URL, CTL_HISTORY, CTL_UNDO, CTL_PROMOTE,
	CTL_DIFF, CTL_GET_AT, CTL_EXEC, CTL_ATTACH, CTL_FEED, CTL_KILL,
	CTL_FILES, CTL_APPROVALS, CTL_APPROVE, CTL_BUILDS, CTL_BUILD_LOG,
	CTL_SUGGEST };

/* A stream of the audit log cannot be taken back, so none may follow it. */
static const struct error *
check_session(const struct request *r)
{
	const struct console_session *s = session_get(r->conn->session);

	if (s == NULL ||
	    (s->kind == SESSION_LINK && r->type != CTL_SIGN_IN &&
		r->type != CTL_SESSION))
		return (error_new(ERROR_NO_SESSION, NO_SESSION));
	for (size_t i = 0; i < nitems(console_requests); i++)
		if (console_requests[i] == r->type &&
		    attrs_count(&r->args, A_FOLLOW) == 0)
			return (NULL);
	return (error_new(ERROR_DENIED,
	    "permission denied: a session of the console may not ask that"));
}

/*
 * api may act only for clients with a key or a session, and a node for any
 * known client.
 */
static const struct error *
identify_relayed(struct request *r)
{
	const struct conn *conn = r->conn;
	const struct error *error;

	if (conn->by_session && !conn->is_inbound &&
	    (error = check_session(r)) != NULL)
		return (error);
	if (conn->by_key && !conn->by_session &&
	    !conn_may_act_as(conn, conn->client))
		return (error_new(ERROR_DENIED,
		    "permission denied: client %s has no API key",
		    conn->client));
	r->is_admin = (!conn->by_key || conn->by_session) && r->uid == 0 &&
	    strcmp(conn->client, ROOT_CLIENT) == 0;
	if (!r->is_admin && config_client(config, conn->client) == NULL)
		return (error_new(ERROR_DENIED,
		    "permission denied: node %s has no client named %s",
		    host.node, conn->client));
	strlcpy(r->client, conn->client, sizeof(r->client));
	return (NULL);
}

const struct error *
request_identify(struct request *r)
{
	const char *wanted = attrs_string(&r->args, A_CLIENT);
	const struct client_config *c, *found = NULL;

	if (conn_is_visitor(r->conn))
		return (identify_visitor(r));
	if (r->conn->by_key || r->conn->is_inbound)
		return (identify_relayed(r));
	r->is_admin = r->uid == 0 &&
	    (wanted == NULL || strcmp(wanted, ROOT_CLIENT) == 0);
	for (size_t i = 0; i < config->nclients && !r->is_admin; i++) {
		c = &config->clients[i];
		if ((r->uid != 0 && !is_member(r->conn, c)) ||
		    (wanted != NULL && strcmp(wanted, c->name) != 0))
			continue;
		if (found != NULL)
			return (error_new(ERROR_AMBIGUOUS,
			    "you are in clients %s and %s; pick one with "
			    "--client",
			    found->name, c->name));
		found = c;
	}
	if (found != NULL || r->is_admin) {
		strlcpy(r->client, found != NULL ? found->name : ROOT_CLIENT,
		    sizeof(r->client));
		return (NULL);
	}
	if (wanted != NULL)
		return (error_new(ERROR_DENIED,
		    "permission denied: uid %u is not in a client named %s",
		    r->uid, wanted));
	return (error_new(ERROR_DENIED,
	    "permission denied: uid %u is in no client's unix_group; "
	    "see clients in spaced.yaml(5), or run as root",
	    r->uid));
}

static void
on_retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct request *r;

	while ((r = TAILQ_FIRST(&due)) != NULL) {
		TAILQ_REMOVE(&due, r, entry);
		request_dispatcher(r);
	}
}

void
request_park(struct request *r, struct requests *parked)
{
	r->parked = parked;
	TAILQ_INSERT_TAIL(parked, r, entry);
}

void
request_retry(struct request *r)
{
	static struct event *retry;

	if (r->parked != NULL)
		TAILQ_REMOVE(r->parked, r, entry);
	r->parked = NULL;
	TAILQ_INSERT_TAIL(&due, r, entry);
	if (retry == NULL)
		retry = loop_timer(on_retry, NULL);
	event_active(retry, EV_TIMEOUT, 0);
}
