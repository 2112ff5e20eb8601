/* The channel to the engine, which is trusted, and gets only sound requests. */

#include <stdlib.h>

#include "base/util.h"
#include "ipc/peer.h"
#include "proto/api.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "proto/schema.h"
#include "engine.h"
#include "logs.h"
#include "ports.h"
#include "relay.h"
#include "route.h"

#define REPORTS_PER_SECOND 100

static struct peer *engine;
static LIST_HEAD(, exchange) open;

static struct exchange *
find(uint32_t number)
{
	struct exchange *x;

	LIST_FOREACH(x, &open, asking)
		if (x->number == number)
			break;
	return (x);
}

void
engine_attach(struct exchange *x, uint32_t number)
{
	engine_close(x);
	x->number = number;
	LIST_INSERT_HEAD(&open, x, asking);
}

static void
connect_exchange(struct exchange *x, int as_visitor)
{
	static const char visitor[NAME_SIZE] = VISITOR_CLIENT;
	static uint32_t last;

	while (++last == 0 || find(last) != NULL)
		continue;
	engine_attach(x, last);
	x->asks_as_visitor = as_visitor;
	if (x->session != NULL)
		peer_send(engine, API_OPENED_SESSION, x->number, -1, x->session,
		    SESSION_TOKEN_LEN);
	else
		peer_send(engine, API_OPENED, x->number, -1,
		    as_visitor ? visitor : x->client, NAME_SIZE);
}

void
engine_ask(struct exchange *x, uint32_t type, struct buf *args, answer_fn *fn)
{
	/* For a visitor, a sleeping sandbox is woken in its owner's name. */
	int as_visitor = x->is_visitor &&
	    (type == CTL_SHOW || type == CTL_CONNECT);
	enum error_code code;
	const char *why;

	if (as_visitor || type == CTL_CONNECT)
		attr_add_number(args, A_PORT, x->port);
	if (as_visitor && x->token != NULL)
		attr_add_string(args, A_PORT_TOKEN, x->token);
	if (x->sandbox != NULL)
		attr_add_string(args, A_SANDBOX, route_text(x->sandbox, "id"));
	if (args->len > CTL_REQUEST_MAX)
		exchange_fail(x, 413, "the request is over 1 MiB");
	else if (peer_queued(engine) > PEER_QUEUE_MAX / 2)
		exchange_fail(x, 503, "spaced is too busy; try again");
	else if ((why = schema_check(type, args->data, args->len, &code)) !=
	    NULL)
		exchange_fail(x, 400, "%s", why);
	else {
		if (x->number == 0 || x->asks_as_visitor != as_visitor)
			connect_exchange(x, as_visitor);
		x->asked = type;
		x->on_answer = fn;
		peer_send(engine, type, x->number, -1, args->data, args->len);
	}
	buf_free(args);
}

void
engine_pass_answer(struct exchange *x, json_t *value)
{
	exchange_reply(x, 200, json_incref(value));
}

uint32_t
engine_detach(struct exchange *x)
{
	uint32_t number = x->number;

	LIST_REMOVE(x, asking);
	x->number = 0;
	return (number);
}

void
engine_hang_up(uint32_t number)
{
	peer_send(engine, CONTROL_CLOSED, number, -1, NULL, 0);
}

void
engine_close(struct exchange *x)
{
	if (x->number != 0)
		engine_hang_up(engine_detach(x));
}

/* Anyone can cause these, and must not keep the engine busy that way. */
void
engine_report(const struct exchange *x, const char *why)
{
	static int64_t second;
	static int sent;

	if (second != monotonic_ms() / 1000)
		sent = 0;
	second = monotonic_ms() / 1000;
	if (sent++ < REPORTS_PER_SECOND &&
	    peer_queued(engine) < PEER_QUEUE_MAX / 2)
		peer_sendf(engine, API_DENIED, 0, "API request from %s: %s",
		    x->address, why);
}

static int
on_ok(void *arg UNUSED, struct msg *msg)
{
	struct exchange *x = find(msg->id);
	json_t *value;

	if (x == NULL)
		return (0);
	if ((value = json_loadb(msg->data, msg->len, 0, NULL)) == NULL)
		return (-1);
	x->on_answer(x, value);
	json_decref(value);
	return (0);
}

static unsigned int
status_of(uint32_t code)
{
	switch (code) {
	case ERROR_INVALID:
		return (400);
	case ERROR_DENIED:
	case ERROR_LIMIT:
		return (403);
	case ERROR_NOT_FOUND:
	case ERROR_NO_VOLUME:
		return (404);
	case ERROR_CONFLICT:
		return (409);
	case ERROR_BUSY:
		return (503);
	default:
		return (500);
	}
}

/* Harbor waits and tries again at a 429 with these words. */
#define NO_ROOM "the maximum number of concurrent sandboxes is reached"

static int
lacks_room(const struct exchange *x, uint32_t code)
{
	return ((x->asked == CTL_CREATE || x->asked == CTL_BRANCH ||
		    x->asked == CTL_BUILD) &&
	    (code == ERROR_LIMIT || code == ERROR_NO_ROOM));
}

/* E2B's status for a volume's name that is in use, or for an unknown one. */
static int
is_bad_volume(const struct exchange *x, uint32_t code)
{
	if (x->asked == CTL_VOLUME_CREATE)
		return (code == ERROR_CONFLICT);
	return (x->asked == CTL_CREATE && code == ERROR_NO_VOLUME);
}

static int
is_bad_build(const struct exchange *x, uint32_t code)
{
	return (code == ERROR_INVALID && x->asked >= CTL_BUILD &&
	    x->asked <= CTL_BUILD_PRUNE);
}

/* Whether it is the sandbox's own VM that answers, and no other helper. */
static int
needs_guest(const struct exchange *x)
{
	return (x->sandbox != NULL && x->asked != CTL_DIFF &&
	    x->asked != CTL_GET_AT && x->asked != CTL_SUGGEST);
}

static int
on_error(void *arg UNUSED, struct msg *msg)
{
	struct exchange *x = find(msg->id);
	uint32_t code = ctl_error_code(msg);
	unsigned int status = status_of(code);
	char *cause, *text;

	if (x == NULL)
		return (0);
	cause = ctl_error_text(msg);
	text = xasprintf(
	    "%s%s", cause, code == ERROR_MUST_BOOT ? CTL_BOOT_ADVICE : "");
	if (code == ERROR_NO_SESSION)
		route_deny(x, text);
	else if (ports_is_stranger(x) && x->session == NULL)
		ports_refuse(x, code);
	else if (lacks_room(x, code))
		exchange_fail(x, 429, NO_ROOM ": %s", text);
	else if (is_bad_volume(x, code) || is_bad_build(x, code))
		exchange_fail(x, 400, "%s", text);
	else if (code == ERROR_NO_SANDBOX)
		route_not_found(x, NULL);
	else if (status != 403 && status != 503 && x->relay != NULL &&
	    needs_guest(x) && x->trouble == NULL)
		route_look_again(x, text);
	else
		exchange_fail(x, status, "%s", text);
	free(cause);
	free(text);
	return (0);
}

static int
on_stream(void *arg UNUSED, struct msg *msg)
{
	struct exchange *x = find(msg->id);
	struct attrs list;

	if (attrs_parse(&list, msg->data, msg->len) == -1)
		return (-1);
	if (x == NULL)
		return (0);
	if (msg->type == CTL_STREAM) {
		(x->asked == CTL_AUDIT ? logs_start : relay_start)(x, msg->fd);
		msg->fd = -1;
	} else if (attrs_count(&list, A_TOKEN) == 0)
		relay_note_kill(x, attrs_string(&list, A_TEXT));
	else if (attrs_count(&list, A_TIMEOUT) > 0)
		exchange_fail(x, 504, "%s", attrs_string(&list, A_TEXT));
	else if (!needs_guest(x))
		exchange_fail(x, 500, "%s", attrs_string(&list, A_TEXT));
	else
		route_not_found(x, attrs_string(&list, A_TEXT));
	return (0);
}

void
engine_init(int channel)
{
	static const struct peer_handler handlers[] = {
		{ CTL_OK, BODY_UPTO(MSG_MAX), NO_FD, on_ok },
		{ CTL_ERROR, BODY_ERROR, NO_FD, on_error },
		{ CTL_STREAM, BODY_UPTO(MSG_MAX), WITH_FD, on_stream },
		{ CTL_STREAM_END, BODY_UPTO(MSG_MAX), NO_FD, on_stream },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers };

	engine = peer_new(channel, &ops, NULL);
}
