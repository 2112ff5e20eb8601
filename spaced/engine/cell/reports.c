/*
 * Reports from uplinks.  One may have fallen to its guest, so it is believed
 * only about its own cell, and what is kept for it is bounded.
 */

#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/egress_event.h"
#include "proto/gateway.h"
#include "core/value.h"
#include "cell/reports.h"

#define DENIALS_KEPT 16

struct reports {
	struct peer *uplink;
	const struct reports_ops *ops;
	void *arg;
	json_t *asks;
	struct {
		json_t *event;
		int64_t at;
	} denials[DENIALS_KEPT]; /* oldest first; the first few may be empty */
};

static json_t *
parse_event(const void *body, size_t len)
{
	struct buf text = { 0 };
	json_t *event = NULL;

	buf_add(&text, "{", 1);
	if (egress_event_json(&text, body, len) == 0) {
		buf_add(&text, "}", 1);
		event = json_loadb((const char *)text.data, text.len, 0, NULL);
	}
	buf_free(&text);
	return (event);
}

static void
keep_denial(struct reports *r, json_t *event)
{
	size_t gone = 0;

	for (size_t i = 0; i < DENIALS_KEPT; i++)
		if (json_equal(r->denials[i].event, event))
			gone = i;
	json_decref(r->denials[gone].event);
	for (size_t i = gone; i < DENIALS_KEPT - 1; i++)
		r->denials[i] = r->denials[i + 1];
	r->denials[DENIALS_KEPT - 1].event = json_incref(event);
	r->denials[DENIALS_KEPT - 1].at = monotonic_ms();
}

static int
take_event(struct reports *r, const struct msg *msg)
{
	json_t *event = parse_event(msg->data, msg->len);

	if (event == NULL)
		return (-1);
	if (msg->type == UPLINK_DENIED)
		keep_denial(r, event);
	else
		r->ops->writes(r->arg, event, msg->id != 0);
	json_decref(event);
	return (0);
}

static int
take_ask(struct reports *r, const struct msg *msg)
{
	const char *target = msg->data;
	size_t len = strnlen(target, msg->len);
	char id[ID_SIZE], *shown;
	json_t *ask;

	if (len == msg->len || len > ASK_TARGET_MAX ||
	    json_object_size(r->asks) == ASKS_MAX ||
	    (ask = parse_event(target + len + 1, msg->len - len - 1)) == NULL)
		return (-1);
	id_make(id);
	shown = printable(target, len, 4 * len);
	json_object_update_new(ask,
	    json_pack("{ss ss so sI}", "id", id, "target", shown, "created",
		json_time(wall_ms()), "number", (json_int_t)msg->id));
	free(shown);
	json_object_set(r->asks, id, ask);
	r->ops->asked(r->arg, ask);
	json_decref(ask);
	return (0);
}

static int
withdraw(struct reports *r, uint32_t number)
{
	const char *id;
	json_t *ask;
	void *next;

	json_object_foreach_safe(
	    r->asks, next, id, ask) if (record_number(ask, "number") == number)
	    json_object_del(r->asks, id);
	return (0);
}

int
reports_take(struct reports *r, const struct msg *msg)
{
	if (msg->type == UPLINK_ASK)
		return (take_ask(r, msg));
	if (msg->type == UPLINK_WITHDRAWN)
		return (withdraw(r, msg->id));
	return (take_event(r, msg));
}

struct reports *
reports_new(struct peer *uplink, const struct reports_ops *ops, void *arg)
{
	struct reports *r = xcalloc(1, sizeof(*r));

	*r = (struct reports){ uplink, ops, arg, json_object() };
	return (r);
}

void
reports_free(struct reports *r)
{
	if (r == NULL)
		return;
	for (size_t i = 0; i < DENIALS_KEPT; i++)
		json_decref(r->denials[i].event);
	json_decref(r->asks);
	free(r);
}

json_t *
reports_denials(const struct reports *r, int64_t since)
{
	json_t *list = json_array();

	for (size_t i = 0; r != NULL && i < DENIALS_KEPT; i++)
		if (r->denials[i].event != NULL && r->denials[i].at >= since)
			json_array_append(list, r->denials[i].event);
	return (list);
}

json_t *
reports_asks(const struct reports *r)
{
	return (r != NULL ? r->asks : NULL);
}

void
reports_answer(
    struct reports *r, const char *id, int is_approved, const char *why)
{
	peer_send(r->uplink, is_approved ? UPLINK_APPROVE : UPLINK_DENY,
	    record_number(json_object_get(r->asks, id), "number"), -1, why,
	    strlen(why));
	json_object_del(r->asks, id);
}
