/*
 * What is read from the audit log: a sandbox's logs, and a search.  It is the
 * host's account, which a guest can neither forge nor cut.
 */

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "ipc/peer.h"
#include "proto/audit.h"
#include "proto/ctl.h"
#include "engine.h"
#include "log_entry.h"
#include "log_search.h"
#include "logs.h"
#include "route.h"
#include "share.h"

#define LIMIT_MAX  1000
#define ENTRY_COST 4 /* the memory of an entry, in lengths of its line */

struct logs {
	struct peer *audit;
	void (*take)(struct exchange *x, const char *line, size_t len);
	step_fn *finish;
	int is_search;
	int is_past; /* the lines to come are not wanted */
	uint64_t cursor, limit;
	int is_backward;
	enum level least;
	json_t *entries; /* oldest first */
	size_t longest;	 /* of their lines */
};

static int
is_first_version(const struct exchange *x)
{
	return (strncmp(x->path, "/v2/", 4) != 0);
}

static void
reply(struct exchange *x)
{
	json_t *entries = json_array(), *lines, *entry;
	size_t i;

	json_array_foreach(x->logs->entries, i, entry)
		json_array_insert(entries, x->logs->is_backward ? 0 : i, entry);
	if (!is_first_version(x)) {
		exchange_reply(x, 200, json_pack("{so}", "logs", entries));
		return;
	}
	lines = json_array();
	json_array_foreach(entries, i, entry)
		json_array_append_new(lines,
		    json_pack("{ss ss}", "timestamp",
			record_text(entry, "timestamp"), "line",
			record_text(entry, "message")));
	exchange_reply(
	    x, 200, json_pack("{so so}", "logs", lines, "logEntries", entries));
}

static void
consider(struct exchange *x, const char *line, size_t len)
{
	const char *search = record_text(x->params, "search");
	struct logs *l = x->logs;
	enum level level;
	json_t *entry;
	int64_t ms;

	if ((entry = log_entry(line, len, &ms, &level)) != NULL &&
	    level >= l->least &&
	    (l->is_backward ? ms <= (int64_t)l->cursor :
			      ms >= (int64_t)l->cursor) &&
	    strstr(record_text(entry, "message"), search) != NULL) {
		json_array_append(l->entries, entry);
		l->longest = len > l->longest ? len : l->longest;
	}
	json_decref(entry);
	if (json_array_size(l->entries) > l->limit)
		json_array_remove(l->entries, l->is_backward ? 0 : l->limit);
}

static int
on_lines(void *arg, struct msg *msg)
{
	const char *line = msg->data, *end;
	struct exchange *x = arg;
	struct logs *l = x->logs;

	for (size_t left = msg->len;
	     left > 0 && (end = memchr(line, '\n', left)) != NULL;
	     left -= end + 1 - line, line = end + 1)
		l->take(x, line, end - line);
	if (share_take(x,
		json_array_size(l->entries) * l->longest * ENTRY_COST) == 0 &&
	    (l->is_past ||
		(!l->is_backward && json_array_size(l->entries) == l->limit)))
		l->finish(x);
	return (0);
}

static uint64_t
number_at(const char *text, size_t len)
{
	uint64_t n = 0;

	for (size_t i = 0; i < len && isdigit((unsigned char)text[i]); i++)
		n = n * 10 + (text[i] - '0');
	return (n);
}

static int
on_end(void *arg, struct msg *msg)
{
	struct exchange *x = arg;

	/* With this, a poll that found nothing need not read it all again. */
	if (msg->type == AUDIT_DONE && x->logs->is_search && msg->len > 0)
		x->next_token = xasprintf(
		    "%" PRIu64, number_at(msg->data, msg->len));
	if (msg->type == AUDIT_DONE)
		x->logs->finish(x);
	else if (msg->type == AUDIT_FAILED)
		exchange_fail(
		    x, 503, "%.*s", (int)msg->len, (const char *)msg->data);
	return (0);
}

static void
on_closed(void *arg, const char *why UNUSED)
{
	exchange_fail(arg, 502, "the connection to the audit log was lost");
}

void
logs_start(struct exchange *x, int stream)
{
	static const struct peer_handler handlers[] = {
		{ AUDIT_LINES, BODY_UPTO(AUDIT_LINES_MAX), NO_FD, on_lines },
		{ AUDIT_DONE, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_end },
		{ AUDIT_FAILED, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_end },
		{ AUDIT_WARNING, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_end },
		{ 0 },
	};
	static const struct peer_ops ops = { "audit", handlers, on_closed };

	x->logs->audit = peer_new(stream, &ops, x);
}

void
logs_end(struct exchange *x)
{
	if (x->logs == NULL)
		return;
	peer_free(x->logs->audit);
	json_decref(x->logs->entries);
	free(x->logs);
	x->logs = NULL;
}

/* Returns what is wrong with the query, or NULL. */
static const char *
read_query(const struct exchange *x, struct logs *l)
{
	const char *cursor = route_text(
	    x->params, is_first_version(x) ? "start" : "cursor");
	const char *direction = route_text(x->params, "direction");
	const char *limit = route_text(x->params, "limit");
	const char *level = route_text(x->params, "level");

	l->is_backward = record_is(x->params, "direction", "backward");
	l->cursor = l->is_backward ? INT64_MAX : 0;
	l->limit = LIMIT_MAX;
	while (level != NULL && l->least < LEVELS &&
	    strcmp(level, level_names[l->least]) != 0)
		l->least++;
	if (l->least == LEVELS)
		return ("level must be debug, info, warn or error");
	if (direction != NULL && !l->is_backward &&
	    strcmp(direction, "forward") != 0)
		return ("direction must be forward or backward");
	if (cursor != NULL &&
	    units_parse_number(cursor, 0, INT64_MAX, &l->cursor) == -1)
		return ("cursor and start are milliseconds since 1970");
	if (limit != NULL &&
	    units_parse_number(limit, 0, LIMIT_MAX, &l->limit) == -1)
		return ("limit must be from 0 to 1000");
	return (NULL);
}

static struct logs *
logs_new(struct exchange *x,
    void (*take)(struct exchange *, const char *, size_t), step_fn *finish)
{
	x->logs = xcalloc(1, sizeof(*x->logs));
	*x->logs = (struct logs){ .take = take,
		finish,
		.limit = LIMIT_MAX,
		.is_backward = 1,
		.entries = json_array() };
	return (x->logs);
}

static void
read_logs(struct exchange *x)
{
	const char *why;

	if ((why = read_query(x, logs_new(x, consider, reply))) != NULL)
		exchange_fail(x, 400, "%s", why);
	else
		engine_ask(x, CTL_AUDIT, &(struct buf){ 0 }, NULL);
}

/* The log's own fields lead each line, so the first such label is the one. */
static const char *
after_label(const char *text, const char *label)
{
	const char *found = strstr(text, label);

	return (found != NULL ? found + strlen(label) : "");
}

static int
is_event(const char *text, const char *name)
{
	const char *own = after_label(text, ",\"event\":\"");

	return (name == NULL ||
	    (strncmp(own, name, strlen(name)) == 0 &&
		own[strlen(name)] == '"'));
}

/* Lines stay text until the end, since most give way to later ones. */
static void
take_event(struct exchange *x, const char *line, size_t len)
{
	char *text = xasprintf("%.*s", (int)len, line);
	const char *seq = after_label(text, ",\"seq\":");
	struct logs *l = x->logs;

	l->is_past = number_at(seq, strlen(seq)) >= l->cursor;
	if (!l->is_past && is_event(text, route_text(x->params, "event")) &&
	    log_search(line, len, record_text(x->params, "search"))) {
		json_array_append_new(l->entries, json_stringn(line, len));
		l->longest = len > l->longest ? len : l->longest;
	}
	free(text);
	if (json_array_size(l->entries) > l->limit)
		json_array_remove(l->entries, 0);
}

static void
reply_events(struct exchange *x)
{
	json_t *events = json_array(), *line;
	size_t i;

	json_array_foreach(x->logs->entries, i, line)
		json_array_append_new(events,
		    json_loads(json_string_value(line), JSON_ALLOW_NUL, NULL));
	exchange_reply(x, 200, events);
}

static void
search(struct exchange *x)
{
	struct logs *l = logs_new(x, take_event, reply_events);
	struct buf args = { 0 };
	uint64_t after = 0;

	l->cursor = INT64_MAX;
	if (route_check_search(x) == -1 ||
	    route_param_number(x, "after", INT64_MAX, &after) == -1 ||
	    route_param_number(x, "before", INT64_MAX, &l->cursor) == -1 ||
	    route_param_number(x, "limit", LIMIT_MAX, &l->limit) == -1)
		return;
	l->is_search = 1;
	attr_add_number(&args, A_AFTER, after);
	attr_add_number(
	    &args, A_DENIED, record_is(x->params, "denied", "true"));
	if (route_text(x->params, "sandbox") != NULL)
		attr_add_string(
		    &args, A_SANDBOX, route_text(x->params, "sandbox"));
	engine_ask(x, CTL_AUDIT, &args, NULL);
}

#define OF_ANY \
	ROUTE_SANDBOX | ROUTE_EVEN_FAILED | ROUTE_EVEN_ENDED, DIALECT_REST

const struct route log_routes[] = {
	{ "GET", "/v2/sandboxes/*/logs", read_logs, OF_ANY, NULL,
	    "cursor:s limit:s direction:s level:s search:s" },
	{ "GET", "/sandboxes/*/logs", read_logs, OF_ANY, NULL,
	    "start:s limit:s" },
	{ "GET", "/spaced/audit", search,
	    .params = "sandbox:s event:s denied:s search:s after:s before:s "
		      "limit:s" },
	{ 0 },
};
