/* Sessions and their errands, which come from the engine and are trusted. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "config/config.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/schema.h"
#include "route.h"
#include "self.h"
#include "session.h"

struct session {
	LIST_ENTRY(session) entry;
	uint32_t number;
	struct caller caller;
	struct errand *errand;
	int is_asking; /* so only a leg would answer the errand */
	struct leg **legs;
	size_t nlegs;
	struct node *trial;
};

static LIST_HEAD(, session) sessions;

static struct session *
find(uint32_t number)
{
	struct session *s;

	LIST_FOREACH(s, &sessions, entry)
		if (s->number == number)
			break;
	return (s);
}

static void
errand_free(struct errand *e)
{
	if (e->session != NULL)
		e->session->errand = NULL;
	buf_free(&e->body);
	json_decref(e->passed);
	buf_free(&e->placing.body);
	free(e->subject);
	free(e->trouble);
	free(e);
}

void
errand_pass(struct errand *e, struct msg *answer)
{
	enum error_code code = leg_error_code(answer);
	char *text;

	if (code != 0) {
		errand_fail(e, code, "%s", text = leg_error_text(answer));
		free(text);
		return;
	}
	if (e->session != NULL) {
		peer_send(self.engine, answer->type, e->session->number,
		    answer->fd, answer->data, answer->len);
		answer->fd = -1;
	}
	errand_free(e);
}

void
errand_reply(struct errand *e, json_t *value)
{
	if (e->session != NULL)
		self_tell(CTL_OK, e->session->number, value);
	else
		json_decref(value);
	errand_free(e);
}

void
errand_fail(struct errand *e, enum error_code code, const char *fmt, ...)
{
	char text[PEER_TEXT_MAX + 1];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	if (e->session != NULL)
		peer_send_error(self.engine, CTL_ERROR, e->session->number,
		    code, "%s", text);
	errand_free(e);
}

void
errand_note(struct errand *e, const struct msg *trouble)
{
	free(e->trouble);
	e->trouble = leg_error_text(trouble);
	e->trouble_code = leg_error_code(trouble);
}

void
errand_replace(struct errand *e, uint32_t key, const char *value)
{
	struct buf body = { 0 };

	ATTR_FOREACH(a, &e->args, 0)
		if (a.key != key)
			attr_add(&body, a.key, a.value, a.len);
	attr_add_string(&body, key, value);
	buf_free(&e->body);
	e->body = body;
	e->args = (struct attrs){ body.data, body.len };
}

int
errand_may_see(const struct errand *e, const char *client)
{
	return (strcmp(e->caller.client, ROOT_CLIENT) == 0 ||
	    strcmp(e->caller.client, client) == 0);
}

struct node *
errand_trial(const struct errand *e)
{
	return (e->session != NULL ? e->session->trial : NULL);
}

static void
on_stream_end(void *arg, struct msg *msg)
{
	const struct session *s = arg;

	peer_send(self.engine, msg->type, s->number, -1, msg->data, msg->len);
}

static struct leg *
leg_to(struct session *s, struct node *node)
{
	size_t i = 0;

	while (i < s->nlegs && leg_node(s->legs[i]) != node)
		i++;
	if (i == s->nlegs)
		s->legs = xreallocarray(
		    s->legs, ++s->nlegs, sizeof(struct leg *));
	else if (leg_is_broken(s->legs[i]))
		leg_close(s->legs[i]);
	else
		return (s->legs[i]);
	return (s->legs[i] = leg_open(node, &s->caller, on_stream_end, s));
}

static void
on_answer(void *arg, struct msg *msg)
{
	struct errand *e = arg;

	e->session->is_asking = 0;
	if (e->type == CTL_REWIND_BEGIN && msg->type == CTL_OK)
		e->session->trial = e->tried;
	e->next(e, msg);
}

void
errand_ask(struct errand *e, struct node *node, uint32_t type,
    const struct buf *body, errand_fn *next)
{
	if (e->session == NULL) {
		errand_free(e);
		return;
	}
	e->session->is_asking = 1;
	e->tried = node;
	e->next = next;
	leg_ask(leg_to(e->session, node), type, body, on_answer, e);
}

void
errand_send(struct errand *e, struct node *node)
{
	errand_ask(e, node, e->type, &e->body, errand_pass);
}

static int
on_opened(void *arg UNUSED, struct msg *msg)
{
	struct session *s = xcalloc(1, sizeof(*s));

	s->number = msg->id;
	memcpy(&s->caller, msg->data, sizeof(s->caller));
	LIST_INSERT_HEAD(&sessions, s, entry);
	return (0);
}

static int
on_closed(void *arg UNUSED, struct msg *msg)
{
	struct session *s = find(msg->id);

	if (s == NULL)
		return (-1);
	if (s->is_asking)
		errand_free(s->errand);
	else if (s->errand != NULL)
		s->errand->session = NULL;
	while (s->nlegs > 0)
		leg_close(s->legs[--s->nlegs]);
	LIST_REMOVE(s, entry);
	free(s->legs);
	free(s);
	return (0);
}

static int
on_request(void *arg UNUSED, struct msg *msg)
{
	struct session *s = find(msg->id);
	struct errand *e;
	struct attrs args;

	if (s == NULL || attrs_parse(&args, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == CTL_RELEASE) {
		for (size_t i = 0; i < s->nlegs; i++)
			leg_release(
			    s->legs[i], attrs_number(&args, A_TOKEN, 0));
		return (0);
	}
	if (s->errand != NULL)
		return (-1);
	e = s->errand = xcalloc(1, sizeof(*e));
	*e = (struct errand){ s, s->caller, msg->type };
	buf_add(&e->body, msg->data, msg->len);
	e->args = (struct attrs){ e->body.data, e->body.len };
	route(e);
	return (0);
}

void
sessions_add_handlers(struct peer_handler *table)
{
	static const struct peer_handler own[] = {
		{ CLUSTER_OPENED, BODY_IS(struct caller), NO_FD, on_opened },
		{ CONTROL_CLOSED, BODY_NONE, NO_FD, on_closed },
		{ CTL_RELEASE, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request },
		{ CLUSTER_FIND, BODY_UPTO(CTL_REQUEST_MAX), NO_FD, on_request },
		{ CLUSTER_TAKE_OVER, BODY_UPTO(CTL_REQUEST_MAX), NO_FD,
		    on_request },
	};

	while (table->fn != NULL)
		table++;
	table = mempcpy(table, own, sizeof(own));
	for (size_t i = 0; schema_type(i) != 0; i++)
		table[i] = (struct peer_handler){ schema_type(i),
			BODY_UPTO(MSG_MAX), NO_FD, on_request };
}
