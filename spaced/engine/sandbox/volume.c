/* Volumes and their records, and taking them back from their writers. */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/db.h"
#include "core/value.h"
#include "sandbox/op.h"
#include "sandbox/record.h"
#include "sandbox/volume.h"

#define ROW_PREFIX  "volume-" /* of a volume's row in FACTS */
#define ROW_SIZE    (sizeof(ROW_PREFIX) + ID_SIZE)
#define RETRY_AFTER 1000 /* milliseconds */

struct volumes volumes = TAILQ_HEAD_INITIALIZER(volumes);

static const char *
row_of(char row[ROW_SIZE], const struct volume *v)
{
	snprintf(row, ROW_SIZE, ROW_PREFIX "%s", v->id);
	return (row);
}

const struct error *
volume_set_contents(struct volume *v, struct snapshot *contents)
{
	const struct error *error;
	char row[ROW_SIZE];

	if (contents != NULL && !contents->published &&
	    (error = snapshot_publish(contents)) != NULL)
		return (error);
	error = db_put(FACTS, row_of(row, v),
	    json_pack("{ss ss sI sI so}", "name", v->name, "client", v->client,
		"size", (json_int_t)v->size, "created", (json_int_t)v->created,
		"contents", json_text(contents != NULL ? contents->id : NULL)),
	    NULL);
	if (error == NULL)
		snapshot_replace(&v->contents, contents);
	return (error);
}

static void
load(void *arg UNUSED, const char *row, json_t *record,
    const struct buf *data UNUSED)
{
	const char *contents = record_text(record, "contents");
	uint64_t size = record_number(record, "size");
	struct volume *v;

	if (strncmp(row, ROW_PREFIX, strlen(ROW_PREFIX)) != 0)
		return;
	if (!text_is_name(record_text(record, "name")) ||
	    !text_is_name(record_text(record, "client")) ||
	    size - 1 >= MACHINE_SIZE_MAX) {
		log_warnx("%s: its record is damaged", row);
		snapshots_spare_volumes();
		return;
	}
	v = xcalloc(1, sizeof(*v));
	strlcpy(v->id, row + strlen(ROW_PREFIX), sizeof(v->id));
	record_copy(v->name, sizeof(v->name), record, "name");
	record_copy(v->client, sizeof(v->client), record, "client");
	v->size = size;
	v->created = record_number(record, "created");
	if (*contents != '\0')
		v->contents = snapshot_load_volume(contents, size);
	TAILQ_INSERT_TAIL(&volumes, v, entry);
}

void
volumes_load(void)
{
	db_read(FACTS, NULL, load, NULL);
}

const struct error *
volume_add(
    const char *client, const char *name, uint64_t size, struct volume **made)
{
	struct volume *v = xcalloc(1, sizeof(*v));
	const struct error *error;

	id_make(v->id);
	strlcpy(v->name, name, sizeof(v->name));
	strlcpy(v->client, client, sizeof(v->client));
	v->size = size;
	v->created = wall_ms();
	if ((error = volume_set_contents(v, NULL)) != NULL) {
		free(v);
		return (error);
	}
	TAILQ_INSERT_TAIL(&volumes, v, entry);
	*made = v;
	return (NULL);
}

const struct error *
volume_remove(struct volume *v)
{
	const struct error *error;
	char row[ROW_SIZE];

	if ((error = db_delete(FACTS, row_of(row, v))) != NULL)
		return (error);
	TAILQ_REMOVE(&volumes, v, entry);
	snapshot_release(v->contents);
	free(v);
	return (NULL);
}

struct volume *
volume_find(const char *id)
{
	struct volume *v;

	TAILQ_FOREACH(v, &volumes, entry)
		if (strcmp(v->id, id) == 0)
			break;
	return (v);
}

struct volume *
volume_by_name(const char *client, const char *name)
{
	struct volume *v;

	TAILQ_FOREACH(v, &volumes, entry)
		if (strcmp(v->name, name) == 0 &&
		    strcmp(v->client, client) == 0)
			break;
	return (v);
}

static int
has_writer(const json_t *attachment)
{
	return (*record_text(attachment, "writer") != '\0');
}

static int
is_read_only(const json_t *attachment)
{
	return (record_flag(attachment, "read_only"));
}

/* The index of such an attachment of the volume, or -1. */
static int
index_in(const json_t *list, const struct volume *v, int (*is)(const json_t *))
{
	const json_t *a;
	size_t i;

	json_array_foreach(list, i, a)
		if (record_is(a, "volume", v->id) && is(a))
			return (i);
	return (-1);
}

struct sandbox *
volume_writer(const struct volume *v)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->is_writer && index_in(sb->volumes, v, has_writer) != -1)
			break;
	return (sb);
}

struct sandbox *
volume_reader(const struct volume *v)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state != SANDBOX_ENDED &&
		    index_in(sb->volumes, v, is_read_only) != -1)
			break;
	return (sb);
}

struct snapshot *
volume_contents_in(const struct volume *v, const struct snapshot *s)
{
	int i = index_in(s->attachments, v, has_writer);

	return (i != -1 ? s->contents[i] : v->contents);
}

void
volume_add_mount(struct buf *body, const char *id, const struct sandbox *writer)
{
	int i = index_in(writer->volumes, volume_find(id), has_writer);

	attr_add_number(body, A_INDEX, writer->cell->machine.nvolumes + i);
	attr_add_string(body, A_CWD,
	    record_text(json_array_get(writer->volumes, i), "path"));
}

/*
 * The attachments name their writer, so they are the same only in snapshots of
 * this sandbox and of its branches.  All of those began with what the volumes
 * held when it took them.
 */
const struct error *
volumes_forbid(const struct sandbox *sb, const struct snapshot *s)
{
	const json_t *a = NULL;
	size_t i;

	if (!sb->is_writer || json_equal(sb->volumes, s->attachments))
		return (NULL);
	json_array_foreach(sb->volumes, i, a)
		if (has_writer(a))
			break;
	return (error_new(ERROR_CONFLICT,
	    "it writes volume %s, and snapshot %s is not from its time with "
	    "that, so what another sandbox wrote there could be lost; use "
	    "create --from, which makes a private copy",
	    record_text(a, "name"), snapshot_title(s)));
}

/* This can be done again, until the sandbox's record no longer says writer. */
static const struct error *
take_back(struct sandbox *sb)
{
	struct sandbox next = *sb;
	const struct error *error;
	struct volume *v;

	TAILQ_FOREACH(v, &volumes, entry)
		if (sb->saved != NULL &&
		    index_in(sb->volumes, v, has_writer) != -1 &&
		    (error = volume_set_contents(
			 v, volume_contents_in(v, sb->saved))) != NULL)
			return (error);
	next.is_writer = 0;
	next.saved = NULL;
	return (sandbox_commit(sb, &next));
}

static void
on_retry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		volumes_take_back(sb);
}

void
volumes_take_back(struct sandbox *sb)
{
	static struct event *retry;

	if (!sb->is_writer || sb->state != SANDBOX_ENDED ||
	    (sb->saved == NULL && (sb->cell != NULL || sb->dead_cell != NULL)))
		return;
	if (retry == NULL)
		retry = loop_timer(on_retry, NULL);
	if (take_back(sb) != NULL) {
		sandbox_write(sb);
		loop_add(retry, RETRY_AFTER);
	}
	sandbox_review(sb);
}
