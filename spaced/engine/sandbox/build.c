/* Builds and their records. */

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/db.h"
#include "core/settings.h"
#include "core/value.h"
#include "cell/template.h"
#include "sandbox/build.h"

#define ROW_PREFIX "build-" /* of a build's row in FACTS */
#define ROW_SIZE   (sizeof(ROW_PREFIX) + ID_SIZE)

#define UNTAGGED_KEPT	3   /* of a template's ready builds */
#define FAILED_KEPT	3   /* of a template's */
#define FAILED_KEPT_ALL 256 /* of a client's */
#define LOGS_KEPT	(64 * MIB)
#define READING_TIME \
	30000 /* milliseconds, for a client to learn how one ended */

struct builds builds = TAILQ_HEAD_INITIALIZER(builds);

static const char *const states[] = { "waiting", "building", "ready",
	"failed" };

static const char *
row_of(char row[ROW_SIZE], const struct build *b)
{
	snprintf(row, ROW_SIZE, ROW_PREFIX "%s", b->id);
	return (row);
}

struct build *
build_new(const char *id, const char *client, const char *name)
{
	struct build *b = xcalloc(1, sizeof(*b));

	strlcpy(b->id, id, sizeof(b->id));
	strlcpy(b->client, client, sizeof(b->client));
	strlcpy(b->name, name, sizeof(b->name));
	b->step = -1;
	b->created = wall_ms();
	TAILQ_INSERT_TAIL(&builds, b, entry);
	return (b);
}

uint64_t
build_image(const struct build *b)
{
	return (b->snapshot != NULL ? b->snapshot->machine.image : 0);
}

void
build_set_image(struct build *b, uint64_t pin)
{
	struct snapshot *s = snapshot_new(
	    "", &(struct machine){ .image = pin }, NULL);

	snapshot_replace(&b->snapshot, s);
	snapshot_release(s);
}

static const struct error *
put(const struct build *b, json_t *tags)
{
	json_t *record = json_pack("{ss ss ss so si sO sO sb sI sI}", "name",
	    b->name, "client", b->client, "state", states[b->state], "reason",
	    json_text(b->reason), "step", b->step, "tags", tags, "groups",
	    b->groups, "setup", b->has_setup, "created", (json_int_t)b->created,
	    "ended", (json_int_t)b->ended);
	char row[ROW_SIZE];

	json_object_update_new(record, json_sizes(b->sizes));
	if (b->state == BUILD_READY)
		json_object_update_new(record,
		    json_pack("{so sI ss}", "image", json_hex(build_image(b)),
			"size", (json_int_t)b->image_size, "snapshot",
			b->snapshot->id));
	return (db_put(FACTS, row_of(row, b), record, NULL));
}

const struct error *
build_write(struct build *b)
{
	return (put(b, b->tags));
}

static int
is_list_of_names(const json_t *list)
{
	const json_t *item;
	size_t i;

	json_array_foreach(list, i, item)
		if (!json_is_string(item) ||
		    !text_is_name(json_string_value(item)))
			return (0);
	return (json_is_array(list));
}

static void
load(void *arg UNUSED, const char *row, json_t *record,
    const struct buf *data UNUSED)
{
	json_t *tags = json_object_get(record, "tags");
	json_t *groups = json_object_get(record, "groups");
	struct snapshot *s = snapshot_find(record_text(record, "snapshot"));
	struct build *b, *older;

	if (strncmp(row, ROW_PREFIX, strlen(ROW_PREFIX)) != 0)
		return;
	if (!reference_is_new_name(record_text(record, "name")) ||
	    !text_is_name(record_text(record, "client")) ||
	    !is_list_of_names(tags) || !is_list_of_names(groups)) {
		log_warnx("%s: its record is damaged", row);
		return;
	}
	b = build_new(row + strlen(ROW_PREFIX), record_text(record, "client"),
	    record_text(record, "name"));
	b->tags = json_incref(tags);
	b->groups = json_incref(groups);
	for (enum size i = 0; i < SIZES; i++)
		b->sizes[i] = record_number(record, size_names[i]);
	b->has_setup = record_flag(record, "setup");
	b->created = record_number(record, "created");
	b->ended = record_number(record, "ended");
	b->step = record_number_or(record, "step", -1);
	b->image_size = record_number(record, "size");
	b->state = record_is(record, "state", "ready") ? BUILD_READY :
							 BUILD_FAILED;
	if (b->state == BUILD_FAILED)
		b->reason = xstrdup(record_text_or(
		    record, "reason", "spaced ended during the build"));
	else if (s != NULL)
		b->snapshot = snapshot_hold(s);
	else
		build_set_image(b, record_hex(record, "image"));
	while ((older = TAILQ_PREV(b, builds, entry)) != NULL &&
	    older->created > b->created) {
		TAILQ_REMOVE(&builds, b, entry);
		TAILQ_INSERT_BEFORE(older, b, entry);
	}
}

void
builds_load(void)
{
	db_read(FACTS, NULL, load, NULL);
}

static int
shares_image(const struct build *b, const struct build *other)
{
	return (other != b && build_image(other) == build_image(b));
}

const struct error *
build_remove(struct build *b)
{
	const struct error *error;
	const struct build *other;
	char row[ROW_SIZE];

	if ((error = db_delete(FACTS, row_of(row, b))) != NULL &&
	    !b->is_removed)
		return (error);
	b->is_removed = 1;
	if (b->work != NULL)
		return (NULL);
	TAILQ_REMOVE(&builds, b, entry);
	TAILQ_FOREACH(other, &builds, entry)
		if (shares_image(b, other))
			break;
	if (other == NULL)
		templates_forget_image(build_image(b));
	snapshot_release(b->snapshot);
	transcript_free(&b->log);
	json_decref(b->tags);
	json_decref(b->groups);
	free(b->reason);
	free(b);
	return (NULL);
}

int
build_is_of(const struct build *b, const char *client, const char *name)
{
	return (!b->is_removed && strcmp(b->name, name) == 0 &&
	    strcmp(b->client, client) == 0);
}

int
build_has_tag(const struct build *b, const char *tag)
{
	return (record_list_has(b->tags, tag));
}

struct build *
build_latest(const char *client, const char *name)
{
	struct build *b;

	TAILQ_FOREACH_REVERSE(b, &builds, builds, entry)
		if (build_is_of(b, client, name))
			break;
	return (b);
}

struct build *
build_find(const char *client, const struct reference *r)
{
	const char *tag = r->tag[0] != '\0' ? r->tag : BUILT_TAG;
	struct build *b;

	TAILQ_FOREACH_REVERSE(b, &builds, builds, entry)
		if (build_is_of(b, client, r->name) &&
		    (strcmp(b->id, tag) == 0 ||
			(b->state == BUILD_READY && build_has_tag(b, tag))))
			break;
	return (b);
}

/* A new array: the build's tags, once those have been given or taken. */
static json_t *
retagged(const struct build *b, json_t *tags, int is_given)
{
	json_t *result = json_array(), *tag;
	size_t i;

	json_array_foreach(b->tags, i, tag)
		if (!record_list_has(tags, json_string_value(tag)))
			json_array_append(result, tag);
	json_array_foreach(tags, i, tag)
		if (is_given &&
		    !record_list_has(result, json_string_value(tag)))
			json_array_append(result, tag);
	return (result);
}

const struct error *
builds_retag(
    const char *client, const char *name, json_t *tags, struct build *to)
{
	const struct error *error = NULL;
	struct build *b;
	json_t *next;

	db_begin();
	TAILQ_FOREACH(b, &builds, entry) {
		if (!build_is_of(b, client, name) || b->state != BUILD_READY)
			continue;
		if (json_array_size(next = retagged(b, tags, b == to)) >
		    BUILT_TAGS_MAX)
			error = error_new(ERROR_CONFLICT,
			    "a build has %d tags at most; remove some",
			    BUILT_TAGS_MAX);
		if (error == NULL && (b == to || !json_equal(next, b->tags)))
			error = put(b, next);
		json_decref(next);
	}
	if (error != NULL) {
		db_end(0);
		return (error);
	}
	if ((error = db_end(1)) != NULL)
		return (error);
	TAILQ_FOREACH(b, &builds, entry)
		if (build_is_of(b, client, name) && b->state == BUILD_READY) {
			next = retagged(b, tags, b == to);
			json_decref(b->tags);
			b->tags = next;
		}
	return (NULL);
}

void
builds_trim(const char *client, const char *name)
{
	size_t untagged = 0, failed = 0, all_failed = 0, logs = 0;
	struct build *b, *older;
	int is_old, is_fresh;

	TAILQ_FOREACH_REVERSE_SAFE(b, &builds, builds, entry, older)
	{
		if (b->work != NULL)
			continue;
		is_fresh = wall_ms() - b->ended < READING_TIME;
		if ((logs += transcript_size(&b->log)) > LOGS_KEPT && !is_fresh)
			transcript_free(&b->log);
		if (strcmp(b->client, client) != 0)
			continue;
		if (b->state == BUILD_FAILED)
			is_old = ++all_failed > FAILED_KEPT_ALL ||
			    (strcmp(b->name, name) == 0 &&
				++failed > FAILED_KEPT);
		else
			is_old = strcmp(b->name, name) == 0 &&
			    json_array_size(b->tags) == 0 &&
			    ++untagged > UNTAGGED_KEPT;
		if (is_old && !is_fresh)
			build_remove(b);
	}
}

uint64_t
builds_size(const char *client)
{
	json_t *counted = json_object();
	const struct build *b;
	char pin[ID_SIZE];
	uint64_t size = 0;

	TAILQ_FOREACH(b, &builds, entry) {
		snprintf(pin, sizeof(pin), PIN_FORMAT, build_image(b));
		if ((client != NULL && strcmp(b->client, client) != 0) ||
		    json_object_get(counted, pin) != NULL)
			continue;
		json_object_set(counted, pin, json_true());
		size += b->image_size;
	}
	json_decref(counted);
	return (size);
}

uint64_t
builds_past_builder(const char *client)
{
	const struct build *b;
	uint64_t count = 0;

	TAILQ_FOREACH(b, &builds, entry)
		count += b->is_past_builder &&
		    (client == NULL || strcmp(b->client, client) == 0);
	return (count);
}

json_t *
build_json(const struct build *b)
{
	json_t *value = json_pack("{ss ss sO ss ss ss so so so so sO sI}", "id",
	    b->id, "name", b->name, "tags", b->tags, "client", b->client,
	    "node", host.node, "state", states[b->state], "reason",
	    json_text(b->reason), "step",
	    b->step != -1 ? json_integer(b->step) : json_null(), "created",
	    json_time(b->created), "ended", json_time(b->ended), "groups",
	    b->groups, "size", (json_int_t)b->image_size);

	json_object_update_new(value, json_sizes(b->sizes));
	return (value);
}
