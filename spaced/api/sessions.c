/*
 * The engine keeps the sessions, and judges each request by its token.  That
 * comes in a field and never in a cookie: a browser would add a cookie to other
 * pages' requests, and send it to the host's other ports, which may be guests'.
 */

#include <bsd/string.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/api.h"
#include "proto/ctl.h"
#include "engine.h"
#include "keys.h"
#include "route.h"
#include "sessions.h"
#include "share.h"

/* The engine does not know the keys, so it is here that a change ends one. */
static int
has_its_key(const struct exchange *x, const json_t *session)
{
	const struct client *client = keys_check_session_token(x->session);

	if (!record_is(session, "kind", "key"))
		return (x->session[SESSION_TOKEN_LEN] == '\0');
	return (client != NULL && record_is(session, "client", client->name));
}

static void
on_session(struct exchange *x, json_t *session)
{
	const char *sandbox = exchange_field(x, "E2b-Sandbox-Id");

	if (!has_its_key(x, session)) {
		route_deny(x, "the session's API key has been revoked");
		return;
	}
	share_return(x);
	record_copy(x->client, sizeof(x->client), session, "client");
	if (x->route->flags & ROUTE_GUEST) {
		free(x->subject);
		x->subject = xstrdup(sandbox != NULL ? sandbox : "");
	}
	exchange_wake(x);
	x->on_known(x);
}

void
sessions_authenticate(struct exchange *x, step_fn *fn)
{
	if (strspn(x->session, "0123456789abcdef") != SESSION_TOKEN_LEN) {
		route_deny(x, SESSION_FIELD " is no session's token");
		return;
	}
	/* Until the engine answers, it counts among the strangers' requests. */
	strlcpy(x->client, VISITOR_CLIENT, sizeof(x->client));
	x->on_known = fn;
	if (share_take(x, 0) == 0)
		engine_ask(x, CTL_SESSION, &(struct buf){ 0 }, on_session);
}

static void
on_answer(struct exchange *x, json_t *session)
{
	char token[TOKEN_SIZE];

	if (x->asked == CTL_SIGN_IN && record_is(session, "kind", "key")) {
		keys_session_token(
		    token, x->client, record_text(session, "token"));
		json_object_set_new(session, "token", json_string(token));
	}
	exchange_reply(x, 200, json_incref(session));
}

static void
ask(struct exchange *x)
{
	struct buf args = { 0 };

	if (x->route->type == CTL_SESSION || record_flag(x->request, "all"))
		attr_add_number(&args, A_ALL, 1);
	engine_ask(x, x->route->type, &args, on_answer);
}

const struct route session_routes[] = {
	{ "POST", "/spaced/session", ask, .type = CTL_SIGN_IN },
	{ "GET", "/spaced/session", ask, .type = CTL_SESSION },
	{ "DELETE", "/spaced/session", ask, .fields = "all:b",
	    .type = CTL_SIGN_OUT },
	{ 0 },
};
