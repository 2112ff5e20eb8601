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
#include "cell/gateway.h"
#include "cell/reports.h"

#define DENIALS_KEPT 16

struct reports {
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
take_denial(struct reports *r, const struct msg *msg)
{
	json_t *event = parse_event(msg->data, msg->len);

	if (event == NULL)
		return (-1);
	keep_denial(r, event);
	json_decref(event);
	return (0);
}

static int
take_ask(struct cell *cell, const struct msg *msg)
{
	const char *target = msg->data;
	size_t len = strnlen(target, msg->len);
	char id[ID_SIZE], *shown;
	json_t *ask;

	if (len == msg->len || len > ASK_TARGET_MAX ||
	    json_object_size(cell->reports->asks) == ASKS_MAX ||
	    (ask = parse_event(target + len + 1, msg->len - len - 1)) == NULL)
		return (-1);
	id_make(id);
	shown = printable(target, len, 4 * len);
	json_object_update_new(ask,
	    json_pack("{ss ss so sI}", "id", id, "target", shown, "created",
		json_time(wall_ms()), "number", (json_int_t)msg->id));
	free(shown);
	json_object_set_new(cell->reports->asks, id, ask);
	if (cell->owner != NULL && cell->owner->asked != NULL)
		cell->owner->asked(cell->arg, ask);
	else
		reports_answer(cell, id, 0,
		    "it needs approval, which a template's setup cannot get");
	return (0);
}

static int
take_write(struct cell *cell, const struct msg *msg)
{
	json_t *event = parse_event(msg->data, msg->len);

	if (event == NULL)
		return (-1);
	if (cell->owner != NULL && cell->owner->writes != NULL)
		cell->owner->writes(cell->arg, cell, event, msg->id != 0);
	json_decref(event);
	return (0);
}

static void
withdraw(struct reports *r, uint32_t number)
{
	const char *id;
	json_t *ask;
	void *next;

	json_object_foreach_safe(
	    r->asks, next, id, ask) if (record_number(ask, "number") == number)
	    json_object_del(r->asks, id);
}

int
reports_take(void *arg, struct msg *msg)
{
	struct cell *cell = arg;

	if (cell->reports == NULL) {
		cell->reports = xcalloc(1, sizeof(*cell->reports));
		cell->reports->asks = json_object();
	}
	if (msg->type == UPLINK_DENIED)
		return (take_denial(cell->reports, msg));
	if (msg->type == UPLINK_ASK)
		return (take_ask(cell, msg));
	if (msg->type == UPLINK_WRITE)
		return (take_write(cell, msg));
	withdraw(cell->reports, msg->id);
	return (0);
}

void
reports_forget(struct cell *cell)
{
	struct reports *r = cell->reports;

	if (r == NULL)
		return;
	for (size_t i = 0; i < DENIALS_KEPT; i++)
		json_decref(r->denials[i].event);
	json_decref(r->asks);
	free(r);
	cell->reports = NULL;
}

json_t *
reports_denials(const struct cell *cell, int64_t since)
{
	const struct reports *r = cell != NULL ? cell->reports : NULL;
	json_t *list = json_array();

	for (size_t i = 0; r != NULL && i < DENIALS_KEPT; i++)
		if (r->denials[i].event != NULL && r->denials[i].at >= since)
			json_array_append(list, r->denials[i].event);
	return (list);
}

json_t *
reports_asks(const struct cell *cell)
{
	return (
	    cell != NULL && cell->reports != NULL ? cell->reports->asks : NULL);
}

void
reports_answer(
    struct cell *cell, const char *id, int is_approved, const char *why)
{
	json_t *asks = reports_asks(cell);

	gateway_tell_uplink(cell, is_approved ? UPLINK_APPROVE : UPLINK_DENY,
	    record_number(json_object_get(asks, id), "number"), why);
	json_object_del(asks, id);
}
