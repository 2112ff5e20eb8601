/* Sessions and their routed requests.  They come from the trusted engine. */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "config/config.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/schema.h"
#include "engine.h"
#include "route.h"
#include "self.h"
#include "session.h"

struct session {
	LIST_ENTRY(session) entry;
	uint32_t number;
	struct caller caller;
	struct routed_request *request;
	int is_asking; /* the request waits for a node_conn's answer */
	struct node_conn **conns;
	size_t nconns;
	struct node *rewind_node;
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
routed_free(struct routed_request *r)
{
	if (r->session != NULL)
		r->session->request = NULL;
	buf_free(&r->body);
	json_decref(r->excluded);
	buf_free(&r->placing.body);
	free(r->sandbox_id);
	free(r->last_error);
	free(r);
}

void
routed_pass(struct routed_request *r, struct msg *answer)
{
	enum error_code code = node_conn_error_code(answer);
	char *text;

	if (code != 0) {
		routed_fail(r, code, "%s", text = node_conn_error_text(answer));
		free(text);
		return;
	}
	if (r->session != NULL) {
		peer_send(self.engine, answer->type, r->session->number,
		    answer->fd, answer->data, answer->len);
		answer->fd = -1;
	}
	routed_free(r);
}

void
routed_reply(struct routed_request *r, json_t *value)
{
	if (r->session != NULL)
		engine_send_json(CTL_OK, r->session->number, value);
	else
		json_decref(value);
	routed_free(r);
}

void
routed_fail(
    struct routed_request *r, enum error_code code, const char *fmt, ...)
{
	char text[PEER_TEXT_MAX + 1];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	if (r->session != NULL)
		peer_send_error(self.engine, CTL_ERROR, r->session->number,
		    code, "%s", text);
	routed_free(r);
}

void
routed_keep_error(struct routed_request *r, const struct msg *answer)
{
	free(r->last_error);
	r->last_error = node_conn_error_text(answer);
	r->last_error_code = node_conn_error_code(answer);
}

void
routed_set_arg(struct routed_request *r, uint32_t key, const char *value)
{
	struct buf body = { 0 };

	ATTR_FOREACH(a, &r->args, 0)
		if (a.key != key)
			attr_add(&body, a.key, a.value, a.len);
	attr_add_string(&body, key, value);
	buf_free(&r->body);
	r->body = body;
	r->args = (struct attrs){ body.data, body.len };
}

int
routed_may_see(const struct routed_request *r, const char *client)
{
	return (strcmp(r->caller.client, ROOT_CLIENT) == 0 ||
	    strcmp(r->caller.client, client) == 0);
}

struct node *
routed_rewind_node(const struct routed_request *r)
{
	return (r->session != NULL ? r->session->rewind_node : NULL);
}

static void
on_stream_end(void *arg, struct msg *msg)
{
	const struct session *s = arg;

	peer_send(self.engine, msg->type, s->number, -1, msg->data, msg->len);
}

static struct node_conn *
conn_to(struct session *s, struct node *node)
{
	size_t i = 0;

	while (i < s->nconns && node_conn_node(s->conns[i]) != node)
		i++;
	if (i == s->nconns)
		s->conns = xreallocarray(
		    s->conns, ++s->nconns, sizeof(struct node_conn *));
	else if (node_conn_is_broken(s->conns[i]))
		node_conn_close(s->conns[i]);
	else
		return (s->conns[i]);
	return (
	    s->conns[i] = node_conn_open(node, &s->caller, on_stream_end, s));
}

static void
on_answer(void *arg, struct msg *msg)
{
	struct routed_request *r = arg;

	r->session->is_asking = 0;
	if (r->type == CTL_REWIND_BEGIN && msg->type == CTL_OK)
		r->session->rewind_node = r->tried;
	r->next(r, msg);
}

void
routed_ask(struct routed_request *r, struct node *node, uint32_t type,
    const struct buf *body, routed_fn *next)
{
	if (r->session == NULL) {
		routed_free(r);
		return;
	}
	r->session->is_asking = 1;
	r->tried = node;
	r->next = next;
	node_conn_ask(conn_to(r->session, node), type, body, on_answer, r);
}

void
routed_send(struct routed_request *r, struct node *node)
{
	routed_ask(r, node, r->type, &r->body, routed_pass);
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
		routed_free(s->request);
	else if (s->request != NULL)
		s->request->session = NULL;
	while (s->nconns > 0)
		node_conn_close(s->conns[--s->nconns]);
	LIST_REMOVE(s, entry);
	free(s->conns);
	free(s);
	return (0);
}

static int
on_request(void *arg UNUSED, struct msg *msg)
{
	struct session *s = find(msg->id);
	struct routed_request *r;
	struct attrs args;

	if (s == NULL || attrs_parse(&args, msg->data, msg->len) == -1)
		return (-1);
	if (msg->type == CTL_RELEASE) {
		for (size_t i = 0; i < s->nconns; i++)
			node_conn_release(
			    s->conns[i], attrs_number(&args, A_TOKEN, 0));
		return (0);
	}
	if (s->request != NULL)
		return (-1);
	r = s->request = xcalloc(1, sizeof(*r));
	*r = (struct routed_request){ s, s->caller, msg->type };
	buf_add(&r->body, msg->data, msg->len);
	r->args = (struct attrs){ r->body.data, r->body.len };
	route(r);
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
