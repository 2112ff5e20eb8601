/*
 * Streams.  The engine writes the request that opens a stream, so that the
 * audit log says what was asked, and never reads from it.  Timeouts are kept
 * here, since a guest may lie; the agent keeps them too, for after a save or
 * restart.
 */

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/ctl.h"
#include "core/audit.h"
#include "core/mask.h"
#include "core/value.h"
#include "cell/gateway.h"
#include "cell/guest.h"
#include "sandbox/ports.h"
#include "sandbox/stream.h"
#include "sandbox/volume.h"

#define STREAMS_PER_CONN 1024
#define LAST_OUTPUT_WAIT 2000 /* milliseconds */
#define WARNINGS_APART	 1000
#define DIAL_GRACE	 3000
#define VISIT_ENDED	 "permission denied: the port is no longer open to you"

struct stream {
	LIST_ENTRY(stream) of_sandbox, of_conn;
	struct sandbox *sandbox; /* NULL once its cell is going */
	struct conn *conn;	 /* NULL unless a client holds it */
	struct request *request; /* until the agent has been dialled */
	uint64_t token, timeout;
	uint32_t operation, call;
	struct event *timer;
	int timed_out;
	stream_fn *fn;
	void *arg;
	char *ended; /* why its cell is going, if it has a request then */
};

static const struct kind {
	uint32_t request, operation;
	const char *event;
	uint32_t as_user; /* the operation for any user but root; or 0 */
} kinds[] = {
	{ CTL_EXEC, AGENT_EXEC, "exec" },
	{ CTL_ATTACH, AGENT_ATTACH, "attach" },
	{ CTL_OUTPUT, AGENT_OUTPUT, "attach" },
	{ CTL_WAIT, AGENT_WAIT },
	{ CTL_KILL, AGENT_KILL, "kill" },
	{ CTL_PS, AGENT_PS },
	{ CTL_PUT, AGENT_PUT, "cp", AGENT_PUT_AS },
	{ CTL_GET, AGENT_GET, "cp", AGENT_GET_AS },
	{ CTL_CONNECT, AGENT_CONNECT, "forward" },
	{ CTL_FEED, AGENT_FEED },
	{ CTL_FILES, AGENT_FILES, "file" },
	{ CTL_WATCHER, AGENT_WATCHER },
	{ CTL_VOLUME_FILES, AGENT_VOLUME_FILES, "volume-file" },
	{ CTL_INTERPRET, AGENT_INTERPRET, "interpret" },
};

static void
leave_conn(struct stream *s)
{
	if (s->conn == NULL)
		return;
	LIST_REMOVE(s, of_conn);
	s->conn->nstreams--;
	s->conn = NULL;
}

static void
stream_free(struct stream *s)
{
	leave_conn(s);
	if (s->sandbox != NULL)
		LIST_REMOVE(s, of_sandbox);
	loop_free(&s->timer);
	free(s->ended);
	free(s);
}

void
stream_tell_end(
    const struct conn *conn, uint64_t token, const char *text, uint64_t timeout)
{
	struct buf body = { 0 };

	attr_add_number(&body, A_TOKEN, token);
	attr_add_string(&body, A_TEXT, text);
	if (timeout != 0)
		attr_add_number(&body, A_TIMEOUT, timeout);
	conn_send(conn, CTL_STREAM_END, &body);
	buf_free(&body);
}

static void
tell_why(const struct stream *s, const char *text, int timed_out)
{
	if (s->conn != NULL)
		stream_tell_end(
		    s->conn, s->token, text, timed_out ? s->timeout : 0);
}

static void
on_timeout(int fd UNUSED, short what UNUSED, void *arg)
{
	struct stream *s = arg;
	char limit[UNITS_SIZE], *text;

	if (!s->timed_out) {
		s->timed_out = 1;
		text = xasprintf("timed out after %s",
		    units_format_duration(limit, s->timeout));
		tell_why(s, text, 1);
		free(text);
		guest_kill(s->sandbox->cell, s->token);
		if (s->conn != NULL) {
			loop_add(s->timer, LAST_OUTPUT_WAIT);
			return;
		}
	}
	call_release(s->sandbox->cell, s->call);
	stream_free(s);
}

static void
release(struct stream *s)
{
	leave_conn(s);
	call_release(s->sandbox->cell, s->call);
	if (s->timer == NULL || s->timed_out)
		stream_free(s);
}

void
stream_release(struct conn *conn, uint64_t token)
{
	struct stream *s;

	LIST_FOREACH(s, &conn->streams, of_conn) {
		if (s->token == token) {
			release(s);
			return;
		}
	}
}

void
stream_release_all(struct conn *conn)
{
	struct stream *s, *next;

	LIST_FOREACH_SAFE(s, &conn->streams, of_conn, next)
		release(s);
}

static int
may_hold(const struct conn *conn, const struct sandbox *sb)
{
	return (conn_is_visitor(conn) ? ports_admit(sb, conn) :
					conn_may_act_as(conn, sb->client));
}

void
stream_review(struct sandbox *sb)
{
	struct stream *s, *next;
	const char *why;

	LIST_FOREACH_SAFE(s, &sb->streams, of_sandbox, next) {
		if (s->conn == NULL || may_hold(s->conn, sb))
			continue;
		why = conn_is_visitor(s->conn) ? VISIT_ENDED :
		    s->conn->by_session	       ? "the session has ended" :
						 ACCESS_ENDED;
		sandbox_audit(sb, "refuse", s->conn->ids[0], why, NULL);
		tell_why(s, why, 0);
		release(s);
	}
}

/* A stream that is kept only for its timeout does not count. */
int
stream_is_in_use(const struct sandbox *sb)
{
	const struct stream *s;

	LIST_FOREACH(s, &sb->streams, of_sandbox)
		if (s->conn != NULL || s->request != NULL)
			return (1);
	return (0);
}

int
stream_is_held_by(const struct sandbox *sb, const struct conn *conn)
{
	const struct stream *s;

	LIST_FOREACH(s, &sb->streams, of_sandbox)
		if (s->conn == conn)
			return (1);
	return (0);
}

void
stream_warn_conn(const struct conn *conn, const char *text)
{
	struct buf body = { 0 };

	attr_add_string(&body, A_TEXT, text);
	conn_send(conn, CTL_STREAM_END, &body);
	buf_free(&body);
}

static void
warn(struct sandbox *sb, const char *why, int commands_only)
{
	char *text = xasprintf("sandbox %s: %s", sandbox_title(sb), why);
	const struct stream *s;

	LIST_FOREACH(s, &sb->streams, of_sandbox) {
		if (s->conn == NULL ||
		    (commands_only &&
			(s->operation != AGENT_EXEC || s->conn->by_key)))
			continue;
		stream_warn_conn(s->conn, text);
		peer_flush(s->conn->relay);
	}
	free(text);
}

void
stream_warn_all(struct sandbox *sb, const char *why)
{
	warn(sb, why, 0);
}

/* A guest can cause these, and a client that does not read is dropped. */
void
stream_warn_commands(struct sandbox *sb, const char *text)
{
	if (monotonic_ms() - sb->warned < WARNINGS_APART)
		return;
	sb->warned = monotonic_ms();
	warn(sb, text, 1);
}

void
stream_end_all(struct sandbox *sb, const char *reason)
{
	char *text = xasprintf("sandbox %s: %s", sandbox_title(sb), reason);
	struct stream *s;

	while ((s = LIST_FIRST(&sb->streams)) != NULL) {
		LIST_REMOVE(s, of_sandbox);
		s->sandbox = NULL;

		/*
		 * A stream that is being audited or dialled is freed
		 * afterwards.
		 */
		if (s->request == NULL) {
			tell_why(s, text, 0);
			stream_free(s);
		} else
			s->ended = xstrdup(text);
	}
	free(text);
}

int
stream_hand_over(
    struct request *r, struct cell *cell, uint64_t token, struct reply *reply)
{
	int is_held = r->conn != NULL, fd = reply->fd;
	struct buf body = { 0 };

	attr_add_number(&body, A_TOKEN, token);
	if (is_held && r->conn->by_key)
		fd = bridge_job(cell, reply->fd);
	else
		reply->fd = -1;
	if (fd == -1)
		request_failf(r, ERROR_BUSY, API_TOO_MANY);
	else
		request_send(r, CTL_STREAM, fd, body.data, body.len);
	buf_free(&body);
	return (is_held && fd != -1 ? 0 : -1);
}

static void
on_dialled(void *arg, struct reply *reply)
{
	struct stream *s = arg;
	struct request *r = s->request;

	s->request = NULL;
	if (s->fn != NULL)
		s->fn(s->arg, reply->error == NULL ? s->token : 0);
	if (reply->error == NULL && r->conn != NULL &&
	    !may_hold(r->conn, r->sandbox)) {
		request_failf(r, ERROR_DENIED, "%s",
		    conn_is_visitor(r->conn) ? VISIT_ENDED : ACCESS_ENDED);
		release(s);
		return;
	}
	if (reply->error != NULL) {
		request_fail(r,
		    error_wrap(
			reply->error, "sandbox %s", sandbox_title(r->sandbox)));
		stream_free(s);
		return;
	}
	if (s->timeout != 0) {
		s->timer = loop_timer(on_timeout, s);
		loop_add(s->timer, s->timeout);
	}
	if ((s->conn = r->conn) != NULL) {
		LIST_INSERT_HEAD(&s->conn->streams, s, of_conn);
		s->conn->nstreams++;
	}
	if (stream_hand_over(r, s->sandbox->cell, s->token, reply) == -1)
		release(s);
}

/* Whom a request is to act as, or NULL.  The API writes "-" for the default. */
static const char *
user_of(const struct request *r)
{
	const char *given = attrs_string(&r->args, A_USER);
	const char *own = env_user(&r->sandbox->env);

	if (own == NULL || (given != NULL && strcmp(given, "-") != 0))
		return (given);
	return (r->type == CTL_EXEC || r->type == CTL_PUT ||
		    r->type == CTL_GET || r->type == CTL_FILES ?
		own :
		NULL);
}

/* Any agent can copy for root. */
static uint32_t
operation_for(const struct request *r, const struct kind *kind)
{
	const char *user = user_of(r);

	if (kind->as_user == 0 || user == NULL || strcmp(user, "root") == 0 ||
	    strcmp(user, "0") == 0)
		return (kind->operation);
	return (kind->as_user);
}

/* The audit log gets no environment, since users put secrets there. */
static json_t *
describe(const struct request *r)
{
	json_t *details = json_object(), *argv = json_array();
	size_t total = 0;

	/* The last argument goes whole, since a cut secret is not masked. */
	ATTR_FOREACH(a, &r->args, A_ARG) {
		json_array_append_new(argv, mask_string(a.value));
		if ((total += a.len + 2) >= AUDIT_ARGV_MAX) {
			json_object_set(details, "truncated", json_true());
			break;
		}
	}
	if (r->type == CTL_EXEC)
		json_object_set(details, "argv", argv);
	json_decref(argv);
	if (r->type == CTL_PUT || r->type == CTL_GET)
		json_object_set_new(details, "direction",
		    json_string(r->type == CTL_PUT ? "in" : "out"));
	if (user_of(r) != NULL)
		json_object_set_new(details, "user", mask_string(user_of(r)));
	ATTR_FOREACH(a, &r->args, 0) {
		if (a.key == A_CWD || a.key == A_PATH)
			json_object_set_new(details,
			    a.key == A_CWD ? "cwd" : "path",
			    mask_string(a.value));
		if (a.key == A_METHOD || a.key == A_TARGET)
			json_object_set_new(details,
			    a.key == A_METHOD		    ? "method" :
				r->type == CTL_VOLUME_FILES ? "volume" :
							      "target",
			    mask_string(a.value));
		if (a.key == A_PID || a.key == A_SIGNAL || a.key == A_PORT)
			json_object_set_new(details,
			    a.key == A_PID	? "pid" :
				a.key == A_PORT ? "port" :
						  "signal",
			    json_integer(attrs_number(&r->args, a.key, 0)));
	}
	return (details);
}

/* A guest that cannot be reached must not make a short timeout long. */
static int64_t
dial_wait(const struct stream *s)
{
	uint64_t wait = s->timeout + DIAL_GRACE;

	return (s->timeout != 0 && wait < CALL_WAIT ? wait : CALL_WAIT);
}

/* Nothing is asked of the guest before its line has gone to audit. */
static void
dial(void *arg, json_t *event UNUSED)
{
	struct stream *s = arg;
	struct request *r = s->request;
	struct buf body = { 0 };

	if (s->sandbox == NULL) {
		request_failf(r, ERROR_WRONG_STATE, "%s", s->ended);
		if (s->fn != NULL)
			s->fn(s->arg, 0);
		stream_free(s);
		return;
	}

	/* The sandbox's groups may have changed since its guest was claimed. */
	if (r->type == CTL_EXEC || r->type == CTL_INTERPRET)
		gateway_add_placeholders(
		    &body, s->sandbox->groups, &s->sandbox->env);
	ATTR_FOREACH(a, &r->args, 0)
		if (a.key != A_SANDBOX && a.key != A_CLIENT &&
		    a.key != A_USER && a.key != A_PORT_TOKEN &&
		    a.key != A_TITLE)
			attr_add(&body, a.key, a.value, a.len);
	if (user_of(r) != NULL)
		attr_add_string(&body, A_USER, user_of(r));
	if (r->type == CTL_EXEC)
		attr_add_number(&body, A_TOKEN, s->token);
	if (r->type == CTL_VOLUME_FILES)
		volume_add_mount(
		    &body, attrs_string(&r->args, A_TARGET), s->sandbox);
	/* An agent of 0.1.0 reaches a command's children in no other way. */
	if (r->type == CTL_KILL &&
	    attrs_number(&r->args, A_SIGNAL, 0) == SIGKILL)
		attr_add_number(&body, A_WHOLE_GROUP, 1);
	s->call = call_dial(
	    s->sandbox->cell, s->operation, &body, dial_wait(s), on_dialled, s);
}

int
stream_refuses_more(struct request *r)
{
	if (r->conn == NULL || r->conn->nstreams < STREAMS_PER_CONN)
		return (0);
	request_failf(r, ERROR_NO_ROOM,
	    "a connection has %d open streams at most", STREAMS_PER_CONN);
	return (1);
}

void
stream_open(struct request *r, stream_fn *fn, void *arg)
{
	const struct kind *kind = kinds;
	const char *event;
	struct stream *s;

	if (stream_refuses_more(r)) {
		if (fn != NULL)
			fn(arg, 0);
		return;
	}
	while (kind->request != r->type)
		kind++;
	s = xcalloc(1, sizeof(*s));
	s->request = r;
	s->fn = fn;
	s->arg = arg;
	s->sandbox = r->sandbox;
	LIST_INSERT_HEAD(&s->sandbox->streams, s, of_sandbox);
	s->token = token_make();
	s->sandbox->uses++;
	s->timeout = attrs_number(&r->args, A_TIMEOUT, 0);
	s->operation = operation_for(r, kind);
	event = kind->event;
	if (r->type == CTL_CONNECT && r->conn->by_key)
		event = ports_note_visit(
			    s->sandbox, attrs_number(&r->args, A_PORT, 0)) ?
		    "visit" :
		    NULL;
	if (event == NULL)
		dial(s, NULL);
	else
		audit_write_then(event,
		    audit_subject(s->sandbox->id, s->sandbox->client, r->uid),
		    describe(r), dial, s);
}
