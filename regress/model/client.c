/* Clients, which speak to the engine as control would for them. */

#include <stdio.h>
#include <string.h>

#include "proto/control.h"
#include "proto/ctl.h"
#include "oracle.h"

#define FIRST_UID 1000

const char *const verb_names[VERBS] = { "create", "branch", "exec", "set",
	"groups", "pause", "save", "resume", "restart", "snapshot", "forget",
	"rollback", "rewind begin", "rewind keep", "rewind undo", "destroy",
	"undo", "promote" };

static const uint32_t types[VERBS] = { CTL_CREATE, CTL_BRANCH, CTL_EXEC,
	CTL_SET, CTL_GROUPS, CTL_PAUSE, CTL_PAUSE, CTL_RESUME, CTL_RESTART,
	CTL_SNAPSHOT, CTL_FORGET, CTL_ROLLBACK, CTL_REWIND_BEGIN,
	CTL_REWIND_END, CTL_REWIND_END, CTL_DESTROY, CTL_UNDO, CTL_PROMOTE };

static struct client clients[CLIENTS_MAX];
static unsigned int nclients;
static json_t *last_value;

/* An answer is judged as a value, which saves printing and parsing it. */
WRAPPED(json_dumps);
char *
__wrap_json_dumps(const json_t *value, size_t flags UNUSED)
{
	last_value = (json_t *)value;
	return (value != NULL ? xstrdup("{}") : NULL);
}

void
clients_reset(void)
{
	nclients = 0;
}

void
clients_forget(void)
{
	for (unsigned int i = 0; i < nclients; i++) {
		totals.dropped += clients[i].is_waiting;
		clients[i].is_open = clients[i].is_waiting = 0;
	}
}

struct client *
client_numbered(unsigned int number)
{
	return (number < nclients ? &clients[number] : NULL);
}

struct client *
client_of_uid(uid_t uid)
{
	return (client_numbered(uid - FIRST_UID));
}

struct client *
client_open(void)
{
	uint32_t ids[] = { FIRST_UID + nclients, CLIENT_GID };
	struct client *c = &clients[nclients];

	CHECK(nclients < CLIENTS_MAX, "too many clients");
	*c = (struct client){ nclients++, 1 };
	deliver(control, CONTROL_OPENED, c->number, -1, ids, sizeof(ids));
	return (c);
}

void
client_close(struct client *c)
{
	TRACE("client %u closes", c->number);
	totals.dropped += c->is_waiting;
	c->is_open = c->is_waiting = 0;
	oracle_closed(c);
	deliver(control, CONTROL_CLOSED, c->number, -1, NULL, 0);
}

static void
encode(struct buf *body, const struct ask *a)
{
	if (a->box != NULL && types[a->verb] != CTL_REWIND_END)
		attr_add_string(body, A_SANDBOX, a->box->id);
	if (a->name != NULL)
		attr_add_string(
		    body, a->verb == GROUPS ? A_GROUP : A_NAME, a->name);
	else if (a->verb == GROUPS)
		attr_add_number(body, A_NO_GROUPS, 1);
	if (a->template != NULL)
		attr_add_string(body, A_TEMPLATE, a->template);
	if (a->snapshot[0] != '\0')
		attr_add_string(body, A_SNAPSHOT, a->snapshot);
	if (a->volume != NULL)
		attr_add_string(body, A_VOLUME, a->volume);
	if (a->ttl != -1)
		attr_add_number(body, A_TTL, a->ttl);
	if (a->idle != -1)
		attr_add_number(body, A_IDLE, a->idle);
	if (a->timeout != 0)
		attr_add_number(body, A_TIMEOUT, a->timeout);
	if (a->is_cold)
		attr_add_number(body, A_COLD, 1);
	if (a->is_tied)
		attr_add_number(body, A_TIED, TIE_STRICT);
	if (a->saves_at_expiry)
		attr_add_number(body, A_EXPIRY_ACTION, EXPIRY_SAVE);
	if (a->verb == CREATE)
		attr_add_number(
		    body, a->has_history ? A_HISTORY : A_NO_HISTORY, 1);
	if (a->step != 0)
		attr_add_number(body, A_STEP, a->step);
	if (a->verb == BRANCH)
		attr_add_number(body, A_COUNT, a->count);
	if (a->verb == SAVE)
		attr_add_number(body, A_DISK, 1);
	if (a->verb == EXEC)
		attr_add_string(body, A_ARG, "true");
	if (a->verb == REWIND_UNDO)
		attr_add_string(body, A_TEXT, "the command failed");
}

void
client_ask(struct client *c, const struct ask *a)
{
	struct buf body = { 0 };

	TRACE("client %u asks: %s %s, name %s, from %s, ttl %d, idle %d%s%s%s",
	    c->number, verb_names[a->verb], a->box != NULL ? a->box->id : "",
	    a->name != NULL ? a->name : "-",
	    a->template != NULL ? a->template : a->snapshot, (int)a->ttl,
	    (int)a->idle, a->is_cold ? ", cold" : "",
	    a->is_tied ? ", tied" : "",
	    a->saves_at_expiry ? ", saves at expiry" : "");
	c->ask = *a;
	c->is_waiting = 1;
	c->asked_at = world.now;
	c->has_started = 0;
	c->events = c->promotions = 0;
	oracle_asked(c);
	encode(&body, a);
	deliver(control, types[a->verb], c->number, -1, body.data, body.len);
	buf_free(&body);
	CHECK((a->verb != DESTROY && a->verb != GROUPS) || c->has_started ||
		!c->is_waiting ||
		(a->verb == DESTROY && a->box->sandbox->is_writer),
	    "a %s waits its turn", verb_names[a->verb]);
}

void
client_hears(const struct msg *msg)
{
	struct client *c = client_numbered(msg->id);
	char text[PEER_TEXT_MAX];
	uint32_t code;

	CHECK(c != NULL && (c->is_open || msg->type == CTL_STREAM_END),
	    "a closed connection is answered");
	if (msg->type == CTL_STREAM_END)
		return;
	CHECK(c->is_waiting, "client %u is answered twice", c->number);
	watch_changes();
	c->is_waiting = 0;
	if (msg->type != CTL_ERROR) {
		TRACE("client %u: ok", c->number);
		totals.successes++;
		oracle_succeeded(c, msg->type == CTL_OK ? last_value : NULL);
		return;
	}
	memcpy(&code, msg->data, sizeof(code));
	snprintf(text, sizeof(text), "%.*s", (int)(msg->len - sizeof(code)),
	    (const char *)msg->data + sizeof(code));
	TRACE("client %u: error %u: %s", c->number, code, text);
	totals.errors++;
	oracle_failed(c, code, text);
}
