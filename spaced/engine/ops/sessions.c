/*
 * Opening and ending the console's sessions.  Only the control socket makes a
 * link, and a session makes nothing, so api can neither gain a name that it
 * has no key for nor keep one past its time.
 */

#include <bsd/string.h>
#include <string.h>

#include "ipc/loop.h"
#include "policy/egress.h"
#include "proto/ctl.h"
#include "sandbox/inspector.h"
#include "sandbox/stream.h"
#include "cluster/remote.h"
#include "ops/ops.h"

#define HOUR	   ((int64_t)3600000)
#define LINK_TTL   (HOUR / 12)
#define ROOT_TTL   HOUR
#define CLIENT_TTL (12 * HOUR)
#define TTL_MAX	   (24 * HOUR)
#define PER_CLIENT 256	 /* past this, a new one ends the oldest */
#define REVIEW_MAX 60000 /* between reviews, since the clock can jump */

static void
audit_session(
    const char *event, const struct console_session *s, const char *reason)
{
	json_t *details = session_json(s);

	json_object_del(details, "client");
	audit_write(event, NULL, s->client, s->uid, reason, details);
}

static const struct error *
end(struct console_session *s, const char *reason)
{
	if (s->kind != SESSION_LINK)
		audit_session("sign-out", s, reason);
	return (session_remove(s));
}

static void
cut_streams(void)
{
	struct sandbox *sb;

	remote_review();
	inspectors_review();
	TAILQ_FOREACH(sb, &sandboxes, entry)
		stream_review(sb);
}

static void
on_due(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	sessions_review();
}

void
sessions_review(void)
{
	static struct event *timer;
	int64_t now = wall_ms(), wait = REVIEW_MAX;
	struct console_session *s, *next;
	int has_ended = 0;

	TAILQ_FOREACH_SAFE(s, &console_sessions, entry, next)
		if (!session_holds(s)) {
			end(s,
			    wall_ms() >= s->expires ?
				"it has expired" :
				"the config no longer grants it");
			has_ended = 1;
		} else if (s->expires - now < wait)
			wait = s->expires - now;
	if (has_ended)
		cut_streams();
	if (TAILQ_EMPTY(&console_sessions))
		return;
	if (timer == NULL)
		timer = loop_timer(on_due, NULL);
	loop_add(timer, wait);
}

static void
make_room(const char *client)
{
	struct console_session *s, *oldest = NULL;
	size_t count = 0;

	TAILQ_FOREACH(s, &console_sessions, entry)
		if (strcmp(s->client, client) == 0 && count++ == 0)
			oldest = s;
	if (count >= PER_CLIENT) {
		end(oldest, "its client has too many");
		cut_streams();
	}
}

/* A link is used up even if its session cannot be recorded. */
static const struct error *
draft_from_link(struct console_session *draft, struct console_session *link)
{
	/* It may have expired since the request was let in. */
	if (link == NULL)
		return (error_new(ERROR_NO_SESSION, NO_SESSION));
	if (link->kind != SESSION_LINK)
		return (error_new(ERROR_DENIED,
		    "permission denied: a session cannot open another"));
	*draft = *link;
	draft->kind = SESSION_UNIX;
	json_incref(draft->doctor);
	return (session_remove(link));
}

static const struct error *
draft_anew(struct console_session *draft, const struct request *r)
{
	const struct client_config *client = request_client(r);
	const char *doctor = attrs_string(&r->args, A_TEXT);

	draft->kind = r->conn->by_key ? SESSION_KEY : SESSION_LINK;
	strlcpy(draft->client, r->client, sizeof(draft->client));
	draft->uid = r->uid;
	draft->gid = client != NULL ? client->gid : (gid_t)-1;
	draft->ttl = (int64_t)attrs_number(
	    &r->args, A_TTL, r->is_admin ? ROOT_TTL : CLIENT_TTL);
	if (r->is_admin && doctor != NULL)
		draft->doctor = json_loads(doctor, 0, NULL);
	if (config->api.listen == NULL)
		return (error_new(ERROR_INVALID,
		    "the console is served by the API, which is off; add "
		    "\"api: {}\" to spaced.yaml and restart spaced"));
	if (draft->ttl <= 0 || draft->ttl > TTL_MAX)
		return (error_new(ERROR_INVALID,
		    "a session must end, and lasts 24 hours at most"));
	return (NULL);
}

void
sign_in_request(struct request *r)
{
	struct console_session draft = { 0 };
	char token[SESSION_TOKEN_LEN + 1];
	const struct error *error;
	json_t *answer;

	if (r->conn->is_inbound)
		error = error_new(ERROR_DENIED,
		    "permission denied: a session is its own node's");
	else if (r->conn->by_session)
		error = draft_from_link(&draft, session_get(r->conn->session));
	else
		error = draft_anew(&draft, r);
	if (error == NULL) {
		draft.expires = wall_ms() +
		    (draft.kind == SESSION_LINK ? LINK_TTL : draft.ttl);
		make_room(draft.client);
		error = session_add(&draft, token);
	}
	json_decref(draft.doctor);
	if (error != NULL) {
		request_fail(r, error);
		return;
	}
	audit_session("sign-in", &draft, NULL);
	sessions_review();
	answer = session_json(&draft);
	json_object_set_new(answer, "token", json_string(token));
	request_promise(r, answer);
}

static json_t *
grants_json(const struct request *r)
{
	const struct client_config *client = request_client(r);
	json_t *groups;

	if (client != NULL)
		return (json_pack("{so so so}", "groups",
		    json_strings(&client->groups), "default_groups",
		    json_strings(&client->default_groups), "approves",
		    json_strings(&client->approves)));
	groups = json_array();
	for (size_t i = 0; i < config->egress->ngroups; i++)
		json_array_append_new(
		    groups, json_string(config->egress->groups[i].name));
	return (json_pack(
	    "{so s[] s[]}", "groups", groups, "default_groups", "approves"));
}

void
session_request(struct request *r)
{
	const struct console_session *s = session_get(r->conn->session);
	json_t *answer;

	if (s == NULL) {
		request_failf(r, ERROR_NO_SESSION, NO_SESSION);
		return;
	}
	answer = session_json(s);
	if (attrs_number(&r->args, A_ALL, 0) && s->kind != SESSION_LINK) {
		json_object_update_new(answer, grants_json(r));
		if (s->doctor != NULL)
			json_object_set(answer, "doctor", s->doctor);
	}
	request_reply(r, answer);
}

void
sign_out_request(struct request *r)
{
	int all = attrs_number(&r->args, A_ALL, 0) != 0, count = 0;
	const struct error *error = NULL, *failure;
	struct console_session *s, *next;

	TAILQ_FOREACH_SAFE(s, &console_sessions, entry, next) {
		if (all ? !request_may_see(r, s->client) :
			  strcmp(s->id, r->conn->session) != 0)
			continue;
		if ((failure = end(s, all ? "it was revoked" : NULL)) != NULL)
			error = failure;
		count++;
	}
	cut_streams();
	if (error != NULL)
		request_fail(r,
		    error_wrap(error, "it is done, but a restart may undo it"));
	else
		request_promise(r, json_pack("{si}", "ended", count));
}
