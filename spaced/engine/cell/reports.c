/*
 * Reports from uplinks.  One may have fallen to its guest, so it is believed
 * only about its own cell, and what is kept for it is bounded.
 */

#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/egress_event.h"
#include "proto/gateway.h"
#include "cell/reports.h"

#define DENIALS_KEPT 16

struct reports {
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

int
reports_take(void *arg, struct msg *msg)
{
	struct cell *cell = arg;
	json_t *event;

	if (cell->reports == NULL)
		cell->reports = xcalloc(1, sizeof(*cell->reports));
	if ((event = parse_event(msg->data, msg->len)) == NULL)
		return (-1);
	keep_denial(cell->reports, event);
	json_decref(event);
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
