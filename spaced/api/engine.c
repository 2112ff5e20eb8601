/* The channel to the engine, which is trusted and is sent only sound requests.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/peer.h"
#include "proto/api.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/schema.h"
#include "engine.h"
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

static void
connect_exchange(struct exchange *x)
{
	static uint32_t last;

	while (++last == 0 || find(last) != NULL)
		continue;
	x->number = last;
	LIST_INSERT_HEAD(&open, x, asking);
	peer_send(
	    engine, API_OPENED, x->number, -1, x->client, sizeof(x->client));
}

void
engine_ask(struct exchange *x, uint32_t type, struct buf *args, answer_fn *fn)
{
	const char *why;

	if (x->sandbox != NULL)
		attr_add_string(args, A_SANDBOX, route_text(x->sandbox, "id"));
	if (args->len > CTL_REQUEST_MAX)
		exchange_fail(x, 413, "the request is over 1 MiB");
	else if (peer_queued(engine) > PEER_QUEUE_MAX / 2)
		exchange_fail(x, 503, "spaced is too busy; try again");
	else if ((why = schema_check(type, args->data, args->len)) != NULL)
		exchange_fail(x, 400, "%s", why);
	else {
		if (x->number == 0)
			connect_exchange(x);
		x->on_answer = fn;
		peer_send(engine, type, x->number, -1, args->data, args->len);
	}
	buf_free(args);
}

void
engine_close(struct exchange *x)
{
	if (x->number == 0)
		return;
	peer_send(engine, CONTROL_CLOSED, x->number, -1, NULL, 0);
	LIST_REMOVE(x, asking);
	x->number = 0;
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

/* The engine's errors are words.  These are the ones that a client causes. */
static unsigned int
status_of(const char *text)
{
	static const char *const conflicts[] = { " is taken by snapshot ",
		" is taken by a template", " has no snapshot to ",
		" is saved as snapshot ", " has not run since snapshot " };

	for (size_t i = 0; i < nitems(conflicts); i++)
		if (strstr(text, conflicts[i]) != NULL)
			return (409);
	return (strncmp(text, "no such ", 8) == 0 ? 404 : 500);
}

static int
on_error(void *arg UNUSED, struct msg *msg)
{
	struct exchange *x = find(msg->id);
	char *text;

	if (x == NULL)
		return (0);
	text = xasprintf("%.*s", (int)msg->len, (const char *)msg->data);
	if (msg->type == API_REFUSED)
		exchange_fail(x, 403, "%s", text);
	else if (strcmp(text, API_TOO_MANY) == 0)
		exchange_fail(x, 503, "%s", text);
	else if (strncmp(text, "no such sandbox", 15) == 0)
		route_not_found(x, NULL);
	else if (x->relay != NULL && x->trouble == NULL)
		route_look_again(x, text);
	else
		exchange_fail(x, status_of(text), "%s", text);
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
		relay_start(x, msg->fd);
		msg->fd = -1;
	} else if (attrs_count(&list, A_TIMEOUT) > 0)
		exchange_fail(x, 504, "%s", attrs_string(&list, A_TEXT));
	else
		route_not_found(x, attrs_string(&list, A_TEXT));
	return (0);
}

void
engine_init(int channel)
{
	static const struct peer_handler handlers[] = {
		{ CTL_OK, BODY_UPTO(MSG_MAX), NO_FD, on_ok },
		{ CTL_ERROR, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_error },
		{ API_REFUSED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_error },
		{ CTL_STREAM, BODY_UPTO(MSG_MAX), WITH_FD, on_stream },
		{ CTL_STREAM_END, BODY_UPTO(MSG_MAX), NO_FD, on_stream },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers };

	engine = peer_new(channel, &ops, NULL);
}
