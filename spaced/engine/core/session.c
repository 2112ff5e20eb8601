/* The console's sessions and their records, which outlast a restart. */

#include <bsd/string.h>
#include <inttypes.h>
#include <sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/db.h"
#include "core/session.h"
#include "core/settings.h"
#include "core/value.h"

#define ROW_PREFIX "session "
#define ROW_SIZE   (sizeof(ROW_PREFIX) + SESSION_ID_SIZE)

static const char *const kinds[] = { "link", "unix", "key" };

struct console_sessions console_sessions = TAILQ_HEAD_INITIALIZER(
    console_sessions);

static void
insert(const struct console_session *draft)
{
	struct console_session *s = xcalloc(1, sizeof(*s));

	*s = *draft;
	json_incref(s->doctor);
	TAILQ_INSERT_TAIL(&console_sessions, s, entry);
}

static void
load(void *arg UNUSED, const char *row, json_t *record,
    const struct buf *data UNUSED)
{
	size_t kind = index_of(
	    record_text(record, "kind"), kinds, nitems(kinds));
	struct console_session s = { .kind = kind,
		.uid = record_number_or(record, "uid", -1),
		.gid = record_number_or(record, "gid", -1),
		.expires = record_number(record, "expires"),
		.ttl = record_number(record, "ttl"),
		.doctor = json_object_get(record, "doctor") };

	if (strncmp(row, ROW_PREFIX, strlen(ROW_PREFIX)) != 0 ||
	    kind == nitems(kinds))
		return;
	strlcpy(s.id, row + strlen(ROW_PREFIX), sizeof(s.id));
	record_copy(s.client, sizeof(s.client), record, "client");
	insert(&s);
}

void
sessions_load(void)
{
	db_read(FACTS, NULL, load, NULL);
}

void
session_id(char id[SESSION_ID_SIZE], const char *token)
{
	SHA256Data((const uint8_t *)token, strlen(token), id);
}

int
session_holds(const struct console_session *s)
{
	const struct client_config *c = config_client(config, s->client);

	if (wall_ms() >= s->expires)
		return (0);
	if (s->kind == SESSION_KEY)
		return (c != NULL && c->api_key_file != NULL);
	if (s->uid == 0)
		return (c != NULL || strcmp(s->client, ROOT_CLIENT) == 0);
	return (c != NULL && c->unix_group != NULL && c->gid == s->gid);
}

struct console_session *
session_get(const char *id)
{
	struct console_session *s;

	TAILQ_FOREACH(s, &console_sessions, entry)
		if (strcmp(s->id, id) == 0)
			break;
	return (s != NULL && session_holds(s) ? s : NULL);
}

const struct error *
session_add(
    const struct console_session *draft, char token[SESSION_TOKEN_LEN + 1])
{
	struct console_session s = *draft;
	const struct error *error;
	uint64_t halves[2];
	char row[ROW_SIZE];

	arc4random_buf(halves, sizeof(halves));
	snprintf(token, SESSION_TOKEN_LEN + 1, "%016" PRIx64 "%016" PRIx64,
	    halves[0], halves[1]);
	session_id(s.id, token);
	snprintf(row, sizeof(row), ROW_PREFIX "%s", s.id);
	error = db_put(FACTS, row,
	    json_pack("{ss ss sI sI sI sI sO*}", "kind", kinds[s.kind],
		"client", s.client, "uid", (json_int_t)s.uid, "gid",
		(json_int_t)s.gid, "expires", (json_int_t)s.expires, "ttl",
		(json_int_t)s.ttl, "doctor", s.doctor),
	    NULL);
	if (error == NULL)
		insert(&s);
	return (error);
}

const struct error *
session_remove(struct console_session *s)
{
	char row[ROW_SIZE];

	snprintf(row, sizeof(row), ROW_PREFIX "%s", s->id);
	TAILQ_REMOVE(&console_sessions, s, entry);
	json_decref(s->doctor);
	free(s);
	return (db_delete(FACTS, row));
}

json_t *
session_json(const struct console_session *s)
{
	return (json_pack("{ss ss so}", "client", s->client, "kind",
	    kinds[s->kind], "expires", json_time(s->expires)));
}
