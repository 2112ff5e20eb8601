/* The links that this node has dialled to others, and what they carry. */

#include <bsd/string.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "ipc/attr.h"
#include "ipc/peer.h"
#include "proto/control.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "dial.h"
#include "frame.h"
#include "leg.h"
#include "splice.h"

#define WELCOME_WAIT 5000 /* milliseconds */
#define SHUN_FOR     5000

struct link {
	struct node *node;
	struct wire *wire;
	struct buf in, held_back; /* the latter until it is welcomed */
	int is_welcome;
	struct event *deadline;
	char why[256]; /* for when that comes */
	LIST_HEAD(, leg) legs;
};

struct leg {
	LIST_ENTRY(leg) entry;
	struct node *node;
	struct link *link; /* NULL once it is broken */
	uint32_t id;
	leg_fn *answered, *ended;
	void *asker, *owner;
	uint64_t *tokens; /* of its streams */
	size_t ntokens;
};

static void
send_frame(struct leg *leg, uint32_t type, const void *data, size_t len)
{
	struct link *link = leg->link;

	if (link == NULL)
		return;
	frame_add(link->is_welcome ? &link->wire->out : &link->held_back, type,
	    leg->id, data, len);
	if (link->is_welcome)
		wire_kick(link->wire);
}

static void
answer(struct leg *leg, struct msg *msg)
{
	leg_fn *fn = leg->answered;

	leg->answered = NULL;
	if (fn != NULL)
		fn(leg->asker, msg);
	fd_close(&msg->fd);
}

static int
forget_token(struct leg *leg, uint64_t token)
{
	for (size_t i = 0; i < leg->ntokens; i++) {
		if (leg->tokens[i] == token) {
			leg->tokens[i] = leg->tokens[--leg->ntokens];
			return (1);
		}
	}
	return (0);
}

static void
break_leg(struct leg *leg, uint32_t type, const char *text)
{
	struct buf body = { 0 };

	LIST_REMOVE(leg, entry);
	leg->link = NULL;
	while (leg->ntokens > 0 && leg->ended != NULL) {
		attr_add_number(&body, A_TOKEN, leg->tokens[--leg->ntokens]);
		attr_add_string(&body, A_TEXT, text);
		leg->ended(leg->owner,
		    &(struct msg){
			CTL_STREAM_END, 0, body.data, body.len, -1 });
		buf_free(&body);
	}
	answer(leg, &(struct msg){ type, 0, text, strlen(text), -1 });
}

static void
break_link(struct link *link, const char *why)
{
	struct node *node = link->node;
	char *text = xasprintf("%s node %s (%s): %s",
	    link->is_welcome ? "lost the connection to" : "cannot reach",
	    node->name, record_text(node->report, "address"), why);

	log_debug("%s", text);
	node->link = NULL;
	node->shunned_until = monotonic_ms() + SHUN_FOR;
	while (!LIST_EMPTY(&link->legs))
		/* NOLINTNEXTLINE(*.Malloc): it cannot follow LIST_REMOVE. */
		break_leg(LIST_FIRST(&link->legs),
		    link->is_welcome ? LEG_BROKEN : LEG_UNSENT, text);
	splices_cut(node);
	wire_free(link->wire);
	loop_free(&link->deadline);
	buf_free(&link->in);
	buf_free(&link->held_back);
	free(link);
	free(text);
}

static void
on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
	struct link *link = arg;

	break_link(link, link->why);
}

static void
open_stream(struct leg *leg, struct msg *msg, const struct attrs *list)
{
	uint64_t token = attrs_number(list, A_TOKEN, 0);
	struct buf error = { 0 };
	char text[128];

	leg->tokens = xreallocarray(
	    leg->tokens, leg->ntokens + 1, sizeof(*leg->tokens));
	leg->tokens[leg->ntokens++] = token;
	if ((msg->fd = splice_fetch(
		 leg->node, attrs_number(list, A_INDEX, 1))) == -1) {
		snprintf(text, sizeof(text), "cannot reach node %s: %s",
		    leg->node->name, strerror(errno));
		leg_release(leg, token);
		ctl_error_add(&error, ERROR_UNAVAILABLE, text);
		*msg = (struct msg){ CTL_ERROR, 0, error.data, error.len, -1 };
	}
	answer(leg, msg);
	buf_free(&error);
}

/* Returns -1 if the message does not belong here. */
static int
receive(struct link *link, struct msg *msg)
{
	const struct attrs list = { msg->data, msg->len };
	struct leg *leg;

	if (!frame_is_answer(msg))
		return (-1);
	LIST_FOREACH(leg, &link->legs, entry)
		if (leg->id == msg->id)
			break;
	if (leg == NULL)
		return (0);
	if (msg->type == CTL_STREAM)
		open_stream(leg, msg, &list);
	else if (msg->type != CTL_STREAM_END)
		answer(leg, msg);
	else if (leg->ended != NULL) {
		forget_token(leg, attrs_number(&list, A_TOKEN, 0));
		leg->ended(leg->owner, msg);
	}
	return (0);
}

static int
greet(struct link *link, struct msg *msg)
{
	if (msg->type != LINK_WELCOME) {
		text_escape(
		    link->why, sizeof(link->why), msg->data, msg->len, 0);
		return (-1);
	}
	link->is_welcome = 1;
	link->node->shunned_until = 0;
	event_del(link->deadline);
	strlcpy(link->why, "it broke the protocol", sizeof(link->why));
	buf_add(&link->wire->out, link->held_back.data, link->held_back.len);
	buf_free(&link->held_back);
	return (0);
}

static void
run(void *arg)
{
	struct link *link = arg;
	struct wire *wire = link->wire;
	struct msg msg;
	ssize_t size;

	buf_add(&link->in, wire->in.data, wire->in.len);
	buf_drop(&wire->in, wire->in.len);
	while ((size = frame_peek(&link->in, MSG_MAX, &msg)) != 0) {
		if (size == -1 ||
		    (link->is_welcome ? receive : greet)(link, &msg) == -1) {
			break_link(link, link->why);
			return;
		}
		buf_drop(&link->in, size);
	}
	if (link->in.len == 0)
		buf_free(&link->in);
	if (wire->eof)
		break_link(link, dial_trouble(wire));
}

static struct link *
link_to(struct node *node)
{
	struct link *link;

	if (node->link != NULL)
		return (node->link);
	link = node->link = xcalloc(1, sizeof(*link));
	link->node = node;
	link->deadline = loop_timer(on_deadline, link);
	link->wire = dial(node, 0, run, link);
	strlcpy(link->why,
	    link->wire != NULL ? "it does not answer" : strerror(errno),
	    sizeof(link->why));
	loop_add(link->deadline, link->wire != NULL ? WELCOME_WAIT : 0);
	return (link);
}

struct leg *
leg_open(
    struct node *node, const struct caller *caller, leg_fn *ended, void *arg)
{
	static uint32_t last_id;
	struct leg *leg = xcalloc(1, sizeof(*leg));

	*leg = (struct leg){ .node = node,
		link_to(node),
		++last_id,
		.ended = ended,
		.owner = arg };
	LIST_INSERT_HEAD(&leg->link->legs, leg, entry);
	send_frame(leg, CLUSTER_OPENED, caller, sizeof(*caller));
	return (leg);
}

void
leg_ask(struct leg *leg, uint32_t type, const struct buf *body, leg_fn *fn,
    void *arg)
{
	leg->answered = fn;
	leg->asker = arg;
	send_frame(leg, type, body->data, body->len);
}

void
leg_release(struct leg *leg, uint64_t token)
{
	struct buf body = { 0 };

	if (!forget_token(leg, token))
		return;
	attr_add_number(&body, A_TOKEN, token);
	send_frame(leg, CTL_RELEASE, body.data, body.len);
	buf_free(&body);
}

enum error_code
leg_error_code(const struct msg *msg)
{
	switch (msg->type) {
	case LEG_UNSENT:
	case LEG_BROKEN:
		return (ERROR_UNAVAILABLE);
	case CLUSTER_DECLINED:
		return (ERROR_LIMIT);
	default:
		return (ctl_error_code(msg));
	}
}

char *
leg_error_text(const struct msg *msg)
{
	if (leg_error_code(msg) == 0)
		return (xstrdup(""));
	if (msg->type == CTL_ERROR)
		return (ctl_error_text(msg));
	return (xasprintf("%.*s", (int)msg->len, (const char *)msg->data));
}

int
leg_is_broken(const struct leg *leg)
{
	return (leg->link == NULL);
}

struct node *
leg_node(const struct leg *leg)
{
	return (leg->node);
}

void
leg_close(struct leg *leg)
{
	if (leg == NULL)
		return;
	send_frame(leg, CONTROL_CLOSED, NULL, 0);
	if (leg->link != NULL)
		LIST_REMOVE(leg, entry);
	free(leg->tokens);
	free(leg);
}

void
legs_cut(struct node *node, const char *why)
{
	if (node->link == NULL)
		return;
	strlcpy(node->link->why, why, sizeof(node->link->why));
	loop_add(node->link->deadline, 0);
}
