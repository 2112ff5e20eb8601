/*
 * A sandbox's logs, which are its lines of the audit log.  So they are the
 * host's account, and the guest can neither forge nor remove any.
 */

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
#include "logs.h"
#include "route.h"
#include "share.h"

#define LIMIT_MAX  1000
#define ENTRY_COST 4 /* the memory of an entry, in lengths of its line */

struct logs {
	struct peer *audit;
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
		consider(x, line, end - line);
	if (share_take(x,
		json_array_size(l->entries) * l->longest * ENTRY_COST) == 0 &&
	    !l->is_backward && json_array_size(l->entries) == l->limit)
		reply(x);
	return (0);
}

static int
on_end(void *arg, struct msg *msg)
{
	if (msg->type == AUDIT_DONE)
		reply(arg);
	else if (msg->type == AUDIT_FAILED)
		exchange_fail(
		    arg, 503, "%.*s", (int)msg->len, (const char *)msg->data);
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

static void
read_logs(struct exchange *x)
{
	const char *why;

	x->logs = xcalloc(1, sizeof(*x->logs));
	x->logs->entries = json_array();
	if ((why = read_query(x, x->logs)) != NULL)
		exchange_fail(x, 400, "%s", why);
	else
		engine_ask(x, CTL_AUDIT, &(struct buf){ 0 }, NULL);
}

#define OF_ANY \
	ROUTE_SANDBOX | ROUTE_EVEN_FAILED | ROUTE_EVEN_ENDED, DIALECT_REST

const struct route log_routes[] = {
	{ "GET", "/v2/sandboxes/*/logs", read_logs, OF_ANY, NULL,
	    "cursor:s limit:s direction:s level:s search:s" },
	{ "GET", "/sandboxes/*/logs", read_logs, OF_ANY, NULL,
	    "start:s limit:s" },
	{ 0 },
};
