/*
 * A request that may concern another node goes to the cluster process, with the
 * client's name.  The engine that finally gets it decides what is allowed.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "base/util.h"
#include "proto/cluster.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "sandbox/build.h"
#include "sandbox/op.h"
#include "cluster/remote.h"

struct session {
	LIST_ENTRY(session) entry;
	uint32_t number;
	struct conn *conn; /* the session ends with this, unless NULL */
	char client[NAME_SIZE];
	int is_own; /* opened by remote_ask(), not for a forwarded request */
	struct request *request;
	member_fn *fn;
	void *arg;
};

static LIST_HEAD(, session) sessions;

static struct session *
session_find(uint32_t number)
{
	struct session *s;

	LIST_FOREACH(s, &sessions, entry)
		if (s->number == number)
			break;
	return (s);
}

static struct session *
session_new(const struct request *r, int is_own, const char *node)
{
	static uint32_t last_number;
	struct session *s = xcalloc(1, sizeof(*s));
	struct caller caller = { r->uid, r->conn != NULL && r->conn->by_key,
		is_own };

	if (r->conn != NULL && r->conn->by_session)
		caller.by_key = BY_SESSION;
	while (session_find(++last_number) != NULL)
		continue;
	*s = (struct session){ .number = last_number, r->conn, "", is_own };
	LIST_INSERT_HEAD(&sessions, s, entry);
	strlcpy(s->client, r->client, sizeof(s->client));
	strlcpy(caller.client, r->client, sizeof(caller.client));
	strlcpy(caller.node, node != NULL ? node : "", sizeof(caller.node));
	peer_send(peers.cluster, CLUSTER_OPENED, s->number, -1, &caller,
	    sizeof(caller));
	return (s);
}

static void
session_free(struct session *s)
{
	peer_send(peers.cluster, CONTROL_CLOSED, s->number, -1, NULL, 0);
	if (s->request != NULL)
		request_failf(s->request, ERROR_FAILED, "its client has gone");
	LIST_REMOVE(s, entry);
	free(s);
}

void
remote_close(struct conn *conn)
{
	struct session *s, *next;

	LIST_FOREACH_SAFE(s, &sessions, entry, next) {
		if (s->conn != conn)
			continue;
		s->conn = NULL;
		if (s->fn == NULL)
			session_free(s);
	}
}

void
remote_review(void)
{
	struct session *s, *next;

	LIST_FOREACH_SAFE(s, &sessions, entry, next) {
		if (s->is_own || conn_may_act_as(s->conn, s->client))
			continue;
		if (s->request != NULL)
			request_failf(s->request, ERROR_DENIED, ACCESS_ENDED);
		s->request = NULL;
		session_free(s);
	}
}

void
remote_release(struct conn *conn, const struct msg *msg)
{
	const struct session *s;

	LIST_FOREACH(s, &sessions, entry)
		if (s->conn == conn && !s->is_own)
			peer_send(peers.cluster, CTL_RELEASE, s->number, -1,
			    msg->data, msg->len);
}

static void
forward(struct request *r)
{
	struct session *s;

	if (peer_queued(peers.cluster) > PEER_QUEUE_MAX / 2) {
		request_failf(
		    r, ERROR_UNAVAILABLE, "spaced is too busy; try again");
		return;
	}
	LIST_FOREACH(s, &sessions, entry)
		if (s->conn == r->conn && !s->is_own &&
		    strcmp(s->client, r->client) == 0)
			break;
	if (s == NULL)
		s = session_new(r, 0, NULL);
	s->request = r;
	peer_send(
	    peers.cluster, r->type, s->number, -1, r->body.data, r->body.len);
}

void
remote_ask(struct request *r, const char *node, uint32_t type, struct buf *body,
    member_fn *fn, void *arg)
{
	struct session *s = session_new(r, 1, node);

	if (!attrs_number(&(struct attrs){ body->data, body->len }, A_TIED, 0))
		s->conn = NULL;
	s->fn = fn;
	s->arg = arg;
	peer_send(peers.cluster, type, s->number, -1, body->data, body->len);
	buf_free(body);
}

/* The other node has audited its refusal, so make that a plain failure here. */
static const struct error *
read_error(const struct msg *msg)
{
	uint32_t code = ctl_error_code(msg);
	char *raw = ctl_error_text(msg);
	char *text = printable(raw, strlen(raw), PEER_TEXT_MAX);
	const struct error *error = error_new(code == ERROR_LIMIT ?
		ERROR_NO_ROOM :
		code == ERROR_DENIED ? ERROR_FAILED :
				       code,
	    "%s", text);

	free(raw);
	free(text);
	return (error);
}

static void
finish_ask(struct session *s, const struct msg *msg)
{
	member_fn *fn = s->fn;
	void *arg = s->arg;
	json_t *value = NULL;
	const struct error *error = NULL;

	s->fn = NULL;
	if (s->conn == NULL || msg->type != CTL_OK)
		session_free(s);
	if (msg->type == CTL_ERROR)
		error = read_error(msg);
	else if (msg->type != CTL_OK ||
	    (value = json_loadb(msg->data, msg->len, 0, NULL)) == NULL)
		error = error_new(
		    ERROR_FAILED, "the other node's answer makes no sense");
	fn(arg, value, error);
	json_decref(value);
}

int
remote_reply(void *arg UNUSED, struct msg *msg)
{
	struct session *s = session_find(msg->id);
	struct request *r;

	if (s == NULL)
		return (0);
	if (s->fn != NULL)
		finish_ask(s, msg);
	else if (msg->type == CTL_STREAM_END && !s->is_own)
		conn_send(s->conn, msg->type,
		    &(struct buf){ (void *)msg->data, msg->len });
	else if ((r = s->request) != NULL) {
		s->request = NULL;
		request_send(r, msg->type, msg->fd, msg->data, msg->len);
		msg->fd = -1;
	}
	return (0);
}

/* A whole id, or the client's own name, can match no better on another node. */
static int
has_sandbox(const struct request *r, const char *word)
{
	const struct sandbox *sb = sandbox_find(word);

	if (sb == NULL)
		sb = sandbox_by_name(r->client, word);
	return (sb != NULL && sb->created != 0);
}

static int
has_snapshot(const struct request *r, const char *word)
{
	const struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->listed &&
		    (strcmp(s->id, word) == 0 ||
			(strcmp(s->name, word) == 0 &&
			    strcmp(s->client, r->client) == 0)))
			break;
	return (s != NULL);
}

static int
has_built(const struct request *r)
{
	const char *word = attrs_string(&r->args, A_TEMPLATE);
	struct reference ref;

	return (word != NULL && reference_parse(&ref, word) == 0 &&
	    build_latest(r->client, ref.name) != NULL);
}

static int
is_ours(const struct request *r)
{
	const char *sandbox = attrs_string(&r->args, A_SANDBOX);
	const char *snapshot = attrs_string(&r->args, A_SNAPSHOT);
	const char *node = attrs_string(&r->args, A_NODE);

	if (sandbox != NULL)
		return (has_sandbox(r, sandbox));
	if (snapshot != NULL && attrs_count(&r->args, A_VOLUME) == 0)
		return (has_snapshot(r, snapshot));
	if (node != NULL)
		return (strcmp(node, host.node) == 0);

	/* Volumes and built templates are on one node, where sandboxes start.
	 */
	if (attrs_count(&r->args, A_VOLUME) > 0 || has_built(r))
		return (1);
	/* Every node is asked, unless this one can refuse for all. */
	if (r->type == CTL_APPROVE)
		return (!request_may_approve_any(r));
	if (r->type == CTL_REWIND_END)
		return (r->conn->rewind_sandbox[0] != '\0');
	return (r->type != CTL_CREATE && r->type != CTL_LIST &&
	    r->type != CTL_SNAPSHOTS && r->type != CTL_NODES &&
	    r->type != CTL_APPROVALS);
}

int
remote_route(struct request *r)
{
	if (!this_node.is_clustered || r->conn->is_inbound || is_ours(r))
		return (0);
	forward(r);
	return (1);
}

int
remote_is_final(const struct request *r)
{
	const char *snapshot = attrs_string(&r->args, A_SNAPSHOT);

	if (r->conn == NULL || !r->conn->is_inbound)
		return (0);
	return (r->conn->is_relayed ||
	    (r->type == CTL_CREATE && snapshot != NULL &&
		!has_snapshot(r, snapshot)));
}

void
remote_decline(struct request *r, const struct error *error)
{
	if (r->conn != NULL && r->conn->is_inbound)
		request_send(
		    r, CLUSTER_DECLINED, -1, error->text, strlen(error->text));
	else
		request_failf(r, ERROR_LIMIT, "%s", error->text);
}

static json_t *
match_json(
    const char *id, const char *name, const char *client, const char *sandbox)
{
	return (json_pack("{ss ss ss ss ss}", "id", id, "name", name, "client",
	    client, "sandbox", sandbox, "node", host.node));
}

/*
 * For a visitor only cluster hears this, and then asks this node to judge.  A
 * public sandbox's id is its secret, so a visitor must know all of it.
 */
static int
may_find(const struct request *r, const struct sandbox *sb, const char *word)
{
	if (conn_is_visitor(r->conn))
		return (sb->created != 0 && word != NULL &&
		    strcmp(word, sb->id) == 0);
	return (sb->created != 0 && request_may_see(r, sb->client));
}

void
remote_find(struct request *r)
{
	const char *sandbox = attrs_string(&r->args, A_SANDBOX);
	const char *snapshot = attrs_string(&r->args, A_SNAPSHOT);
	int all = attrs_number(&r->args, A_ALL, 0) != 0;
	json_t *list = json_array();
	const struct op *op;
	const char *name;
	const struct sandbox *sb;
	const struct snapshot *s;

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (!may_find(r, sb, sandbox))
			continue;
		if (sandbox != NULL &&
		    name_rank(sandbox, sb->id, sb->name, 0, 0) > 0)
			json_array_append_new(list, sandbox_json(sb));
		if (all && (op = op_running(sb, OP_SNAPSHOT)) != NULL &&
		    (name = attrs_string(&op->request->args, A_NAME)) != NULL)
			json_array_append_new(list,
			    match_json(
				"(being taken)", name, sb->client, sb->id));
	}
	TAILQ_FOREACH(s, &snapshots, entry)
		if ((s->listed || all) && request_may_see(r, s->client) &&
		    snapshot != NULL &&
		    name_rank(snapshot, s->id, s->name, 0, 0) > 0)
			json_array_append_new(list,
			    match_json(s->id, s->name, s->client, s->sandbox));
	request_reply(r, list);
}

void
remote_fail_alone(struct request *r)
{
	request_failf(r, ERROR_INVALID,
	    "this spaced is in no cluster; see cluster in spaced.yaml(5)");
}
