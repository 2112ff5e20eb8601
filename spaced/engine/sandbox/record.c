/* Sandboxes' records in the database, which are a stored format. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/value.h"
#include "sandbox/record.h"

#define RETRY_AFTER 1000 /* milliseconds */

static const char *const wakes[] = { "never", "use", "start", "room" };

const struct conn lost_conn = { .ids = (uint32_t[]){ NO_UID } };

static const char *
id_of(const struct snapshot *s)
{
	return (s != NULL ? s->id : "");
}

json_t *
sandbox_record(const struct sandbox *sb)
{
	const struct cell *cell = sb->cell != NULL ? sb->cell : sb->dead_cell;
	json_t *record;

	record = json_pack("{ss ss ss ss ss? sI sO sO}", "name", sb->name,
	    "client", sb->client, "template", sb->template, "state",
	    sandbox_state_names[sb->state], "reason", sb->reason, "uid",
	    (json_int_t)sb->uid, "labels", sb->labels, "groups", sb->groups);
	json_object_update_new(record,
	    json_pack("{sI sI sI sI si sI sI}", "created",
		(json_int_t)sb->created, "expires", (json_int_t)sb->expires,
		"ended", (json_int_t)sb->ended, "idle", (json_int_t)sb->idle,
		"cpus", (int)sb->cpus, "memory", (json_int_t)sb->memory, "disk",
		(json_int_t)sb->disk));
	json_object_update_new(record,
	    json_pack("{ss ss ss ss sI ss sb so?}", "lapse",
		expiry_action_names[sb->expiry_action], "head", sb->head,
		"saved", id_of(sb->saved), "wake", wakes[sb->wake], "epoch",
		(json_int_t)sb->epoch, "fallback", id_of(sb->fallback), "tied",
		sb->tie != NULL, "cell",
		cell != NULL ? cell_record(cell) : NULL));
	json_object_set_new(record, "image", json_text(sb->image));
	if (sb->checkpoint != NULL)
		json_object_set_new(
		    record, "rewind", json_string(sb->checkpoint->id));
	if (sb->given != NULL)
		json_object_set(record, "given", sb->given);
	if (sb->network != NULL)
		json_object_set(record, "network", sb->network);
	if (sandbox_awaits_resize(sb))
		json_object_set_new(record, "resize", json_sizes(sb->resize));
	if (sb->volumes != NULL)
		json_object_update_new(record,
		    json_pack("{sO sb}", "volumes", sb->volumes, "writer",
			sb->is_writer));
	if (sb->port_tokens != NULL)
		json_object_set(record, "port_tokens", sb->port_tokens);
	if (sb->source[0] != '\0')
		json_object_set_new(record, "source", json_string(sb->source));
	if (sb->start != NULL)
		json_object_set_new(
		    record, "start", json_string(sb->start->id));
	if (sb->has_history)
		json_object_set_new(record, "history", json_true());
	if (sb->steps != NULL)
		json_object_set(record, "steps", sb->steps);
	if (sb->writes != NULL)
		json_object_set(record, "writes", sb->writes);
	if (sb->revivals > 0)
		json_object_set_new(
		    record, "revivals", json_integer(sb->revivals));
	if (sb->is_public)
		json_object_set_new(record, "public", json_true());
	if (sb->tie_is_renewable)
		json_object_set_new(record, "renewable", json_true());
	return (record);
}

static const struct error *
put(const struct sandbox *sb)
{
	const struct error *error;

	sandbox_observer->written(sb->id);
	if (sb->created == 0)
		return (NULL);
	/* Until a salvaged disk has a record, only the old one leads to it. */
	if (sb->saved != NULL && !sb->saved->published &&
	    (error = snapshot_publish(sb->saved)) != NULL)
		return (error);
	return (db_put(SANDBOXES, sb->id, sandbox_record(sb), &sb->env));
}

static void
on_retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->is_unwritten && sandbox_write(sb) != NULL)
			break;
}

const struct error *
sandbox_write(struct sandbox *sb)
{
	static struct event *retry;
	const struct error *error = put(sb);

	if (retry == NULL)
		retry = loop_timer(on_retry, NULL);
	if ((sb->is_unwritten = error != NULL))
		loop_add(retry, RETRY_AFTER);
	return (error);
}

static void
replace(json_t **holder, json_t *value)
{
	json_incref(value);
	json_decref(*holder);
	*holder = value;
}

/* The copy's members become the sandbox's, with holds of their own. */
void
sandbox_apply(struct sandbox *sb, const struct sandbox *next)
{
	struct sandbox old = *sb;

	memcpy(sb, next, offsetof(struct sandbox, entry));
	sb->reason = next->reason != NULL ? xstrdup(next->reason) : NULL;
	free(old.reason);
	replace(&old.labels, sb->labels);
	replace(&old.given, sb->given);
	replace(&old.groups, sb->groups);
	replace(&old.network, sb->network);
	replace(&old.volumes, sb->volumes);
	replace(&old.steps, sb->steps);
	replace(&old.port_tokens, sb->port_tokens);
	snapshot_replace(&old.saved, sb->saved);
	snapshot_replace(&old.start, sb->start);
	snapshot_replace(&old.fallback, sb->fallback);
	snapshot_replace(&old.checkpoint, sb->checkpoint);
}

const struct error *
sandbox_commit(struct sandbox *sb, const struct sandbox *next)
{
	const struct error *error;

	if ((error = put(next)) != NULL)
		return (error);
	sandbox_apply(sb, next);
	sb->is_unwritten = 0;
	return (NULL);
}

void
sandbox_set_reason(struct sandbox *sb, const char *reason)
{
	free(sb->reason);
	sb->reason = printable(reason, strlen(reason), REASON_MAX);
	sandbox_write(sb);
}

struct sandbox *
sandbox_import(const char *id, json_t *record, const struct buf *env)
{
	size_t state = index_of(
	    record_text(record, "state"), sandbox_state_names, SANDBOX_STATES);
	size_t wake = index_of(
	    record_text(record, "wake"), wakes, nitems(wakes));
	size_t lapse = index_of(record_text(record, "lapse"),
	    expiry_action_names, nitems(expiry_action_names));
	json_t *labels = json_object_get(record, "labels");
	json_t *groups = json_object_get(record, "groups");
	json_t *network = json_object_get(record, "network");
	struct sandbox *sb;

	if (state == SANDBOX_STATES || wake == nitems(wakes) ||
	    !text_is_name(record_text(record, "client")) ||
	    !json_is_object(labels) || !json_is_array(groups) ||
	    (network != NULL && !json_is_object(network))) {
		log_warnx("sandbox %s: its record is damaged", id);
		return (NULL);
	}
	sb = sandbox_new();
	strlcpy(sb->id, id, sizeof(sb->id));
	record_copy(sb->name, sizeof(sb->name), record, "name");
	record_copy(sb->client, sizeof(sb->client), record, "client");
	record_copy(sb->template, sizeof(sb->template), record, "template");
	record_copy(sb->image, sizeof(sb->image), record, "image");
	sb->state = state;
	if (*record_text(record, "reason") != '\0')
		sb->reason = xstrdup(record_text(record, "reason"));
	else if (state >= SANDBOX_FAILED)
		sb->reason = xstrdup("no reason was recorded");
	sb->uid = record_number(record, "uid");
	sb->labels = json_incref(labels);
	sb->groups = json_incref(groups);
	if (json_is_object(json_object_get(record, "given")))
		sb->given = json_incref(json_object_get(record, "given"));
	sb->network = json_incref(network);
	buf_add(&sb->env, env->data, env->len);
	sb->created = record_number(record, "created");
	sb->expires = record_number(record, "expires");
	sb->ended = record_number(record, "ended");
	sb->idle = record_number(record, "idle");
	sb->expiry_action = lapse < nitems(expiry_action_names) ?
	    lapse :
	    EXPIRY_DESTROY;
	sb->cpus = record_number(record, "cpus");
	sb->memory = record_number(record, "memory");
	sb->disk = record_number(record, "disk");
	for (enum size i = 0; i < SIZES; i++)
		sb->resize[i] = record_number(
		    json_object_get(record, "resize"), size_names[i]);
	if (json_is_array(json_object_get(record, "volumes")))
		sb->volumes = json_incref(json_object_get(record, "volumes"));
	sb->is_writer = sb->volumes != NULL && record_flag(record, "writer");
	if (json_is_object(json_object_get(record, "port_tokens")))
		sb->port_tokens = json_incref(
		    json_object_get(record, "port_tokens"));
	record_copy(sb->source, sizeof(sb->source), record, "source");
	sb->has_history = record_flag(record, "history");
	if (json_is_array(json_object_get(record, "steps")))
		sb->steps = json_incref(json_object_get(record, "steps"));
	if (json_is_array(json_object_get(record, "writes")))
		sb->writes = json_deep_copy(json_object_get(record, "writes"));
	sb->is_public = record_flag(record, "public");
	record_copy(sb->head, sizeof(sb->head), record, "head");
	snapshot_replace(
	    &sb->saved, snapshot_find(record_text(record, "saved")));
	snapshot_replace(
	    &sb->start, snapshot_find(record_text(record, "start")));
	sb->wake = wake;
	sb->epoch = record_number(record, "epoch");
	sb->revivals = record_number(record, "revivals");
	snapshot_replace(
	    &sb->fallback, snapshot_find(record_text(record, "fallback")));
	sb->tie = record_flag(record, "tied") ? &lost_conn : NULL;
	sb->tie_is_renewable = record_flag(record, "renewable");
	return (sb);
}
