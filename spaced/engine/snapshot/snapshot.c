/* Snapshots, and how long they live. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/db.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/attachment.h"
#include "snapshot/folder.h"
#include "snapshot/snapshot.h"

struct snapshots snapshots = TAILQ_HEAD_INITIALIZER(snapshots);
struct snapshot_observer snapshot_observer;
static int is_sparing_volumes;

static struct snapshot *
allocate(void)
{
	struct snapshot *s = xcalloc(1, sizeof(*s));

	s->holds = 1;
	TAILQ_INSERT_TAIL(&snapshots, s, entry);
	return (s);
}

const char *
snapshot_title(const struct snapshot *s)
{
	return (s->name[0] != '\0' ? s->name : s->id);
}

int
snapshot_is_public(const struct snapshot *s)
{
	return (s->listed || (s->borrowed && s->kind != SNAPSHOT_TEMPORARY));
}

json_t *
snapshot_origin(enum vmm_accel accel)
{
	json_t *features = accel == ACCEL_KVM ? json_array() : NULL;

	/* An emulated processor is the same on every host. */
	for (size_t i = 0; features != NULL && i < CPU_WORDS; i++)
		json_array_append_new(
		    features, json_integer(host.features.words[i]));
	return (json_pack("{ss ss ss so so*}", "driver", host.driver, "version",
	    host.version, "accel", accel == ACCEL_KVM ? "kvm" : "emulate",
	    "cpu", json_text(host.cpu), "features", features));
}

struct snapshot *
snapshot_new(const char *template, const struct machine *m, json_t *mounts)
{
	struct snapshot *s = allocate();

	id_make(s->id);
	strlcpy(s->template, template, sizeof(s->template));
	s->machine = *m;
	s->mounts = json_incref(mounts);
	s->origin = snapshot_origin(m->accel);
	s->created = wall_ms();
	return (s);
}

/*
 * A release can free a snapshot's contents too.  They come first in the list,
 * so that a loop over it has passed them by then.
 */
static void
move_to_front(struct snapshot *s)
{
	TAILQ_REMOVE(&snapshots, s, entry);
	TAILQ_INSERT_HEAD(&snapshots, s, entry);
}

/* Its machine never runs, and is only as much as a record needs. */
struct snapshot *
snapshot_new_volume(uint64_t size)
{
	struct snapshot *s = allocate();

	id_make(s->id);
	s->kind = SNAPSHOT_VOLUME;
	s->is_disk_only = 1;
	s->machine = (struct machine){ MEMORY_MIN, size, 1 };
	s->created = wall_ms();
	move_to_front(s);
	return (s);
}

struct snapshot *
snapshot_load_volume(const char *id, uint64_t size)
{
	struct snapshot *s = snapshot_find(id);

	if (s != NULL && s->kind == SNAPSHOT_VOLUME)
		return (snapshot_hold(s));
	s = snapshot_new_volume(size);
	strlcpy(s->id, id, sizeof(s->id));
	s->published = 1;
	return (s);
}

void
snapshots_spare_volumes(void)
{
	is_sparing_volumes = 1;
}

struct snapshot *
snapshot_find(const char *id)
{
	struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry)
		if (strcmp(s->id, id) == 0)
			break;
	return (s);
}

struct snapshot *
snapshot_hold(struct snapshot *s)
{
	s->holds++;
	return (s);
}

static void
discard(struct snapshot *s)
{
	TAILQ_REMOVE(&snapshots, s, entry);
	snapshot_release(s->base);
	json_decref(s->mounts);
	json_decref(s->attachments);
	json_decref(s->origin);
	json_decref(s->recipe);
	buf_free(&s->env);
	free(s->store_error);
	free(s);
}

void
snapshot_release(struct snapshot *s)
{
	struct machine machine;
	struct layer *l;
	int is_gone;

	/* At a stop a template's snapshot stays, for the next start. */
	if (s == NULL || --s->holds > 0 ||
	    (this_node.is_stopping && s->published &&
		s->kind == SNAPSHOT_TEMPLATE))
		return;
	snapshot_observer.released(s);

	/* Never a record without files; the next start tries again. */
	is_gone = !s->published || db_delete(SNAPSHOTS, s->id) == NULL;
	if (is_gone) {
		layer_release(layer_pin(l = s->layer));
		if (s->kind != SNAPSHOT_TEMPORARY)
			layer_trim_within(l, TRIM_SOON);
		layer_unpin(l);
		for (size_t i = 0; i < VOLUMES_MAX; i++)
			snapshot_release(s->contents[i]);
	}
	machine = s->machine;
	discard(s);
	if (is_gone)
		folder_release_pins(&machine);
}

void
snapshot_replace(struct snapshot **holder, struct snapshot *s)
{
	struct snapshot *old = *holder;

	*holder = s != NULL ? snapshot_hold(s) : NULL;
	snapshot_release(old);
}

const struct error *
snapshot_publish(struct snapshot *s)
{
	const struct error *error;
	json_t *record;

	if ((error = attachments_publish(s)) != NULL ||
	    (s->layer != NULL && !s->layer->is_recorded &&
		(error = layer_record(s->layer)) != NULL))
		return (error);
	snapshots_apportion();
	record = snapshot_record(s);
	attachments_write(s, record);
	if (s->layer != NULL)
		json_object_set_new(record, "layer", json_string(s->layer->id));
	if (s->sent)
		json_object_set_new(record, "store",
		    json_pack("{sb sb sb sb sb}", "stored", s->stored,
			"recorded", s->recorded, "borrowed", s->borrowed,
			"absent", s->absent, "damaged", s->damaged));
	error = db_put(SNAPSHOTS, s->id, record, &s->env);
	if ((s->published |= error == NULL))
		snapshot_replace(&s->base, NULL);
	snapshot_observer.published(s);
	return (error);
}

struct snapshot *
snapshot_elsewhere(const char *id)
{
	struct snapshot *s = snapshot_find(id);

	if (s != NULL)
		return (snapshot_hold(s));
	s = allocate();
	strlcpy(s->id, id, sizeof(s->id));
	s->kind = SNAPSHOT_TEMPORARY;
	s->sent = s->stored = s->borrowed = s->absent = 1;
	return (s);
}

void
snapshot_set_absent(struct snapshot *s)
{
	const struct machine *m = &s->machine;

	s->machine = (struct machine){ m->memory, m->disk, m->cpus };
	s->absent = 1;
	layer_replace(&s->layer, NULL);
}

void
snapshots_apportion(void)
{
	struct snapshot *s;

	layers_reset_claims();
	TAILQ_FOREACH(s, &snapshots, entry) {
		if (!s->listed || s->layer == NULL)
			continue;
		s->size = layer_claim(s->layer);
		for (size_t i = 0; i < s->machine.nattached; i++)
			s->size += layer_claim(attachment_base(s, i));
	}
}

void
snapshot_sort(struct snapshot *s)
{
	struct snapshot *older;

	TAILQ_REMOVE(&snapshots, s, entry);
	TAILQ_FOREACH_REVERSE(older, &snapshots, snapshots, entry)
		if (older->created <= s->created) {
			TAILQ_INSERT_AFTER(&snapshots, older, s, entry);
			return;
		}
	TAILQ_INSERT_HEAD(&snapshots, s, entry);
}

static void
load(void *arg UNUSED, const char *id, json_t *record, const struct buf *env)
{
	json_t *store = json_object_get(record, "store");
	struct snapshot *s = allocate();

	if (snapshot_read_contents(s, record) == -1 ||
	    snapshot_read_lineage(s, record) == -1 ||
	    attachments_read(s, record) == -1) {
		log_warnx("snapshot %s: its record is damaged", id);
		layers_spare(id);
		snapshots_spare_volumes();
		discard(s);
		return;
	}
	strlcpy(s->id, id, sizeof(s->id));
	s->holds += s->listed = record_flag(record, "listed");
	record_copy(s->name, sizeof(s->name), record, "name");
	buf_add(&s->env, env->data, env->len);
	s->published = s->is_settling = 1;
	s->sent = store != NULL;
	s->recorded = record_flag(store, "recorded");
	s->borrowed = record_flag(store, "borrowed");
	s->check_due = s->damaged = record_flag(store, "damaged");
	if (record_flag(store, "absent"))
		snapshot_set_absent(s);
	else if (record_number(record, "format") == 1)
		snapshot_take_format_1(s);
	else
		s->layer = layer_use(layer_find(record_text(record, "layer")));
	if ((s->stored = record_flag(store, "stored")))
		snapshot_sort(s);
	if (s->kind == SNAPSHOT_VOLUME)
		move_to_front(s);
}

void
snapshots_load(void)
{
	layers_load();
	db_read(SNAPSHOTS, NULL, load, NULL);
}

void
snapshots_settle(void)
{
	struct snapshot *s, *next;

	folder_sweep_snapshots();
	TAILQ_FOREACH_SAFE(s, &snapshots, entry, next)
		if (s->is_settling &&
		    (s->kind != SNAPSHOT_VOLUME || !is_sparing_volumes)) {
			s->is_settling = 0;
			snapshot_release(s);
		}
	layers_settle();
	folder_sweep_pins();
}
