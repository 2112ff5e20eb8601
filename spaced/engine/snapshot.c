/* Snapshots' records, and how long they live. */

#include <bsd/string.h>
#include <stdlib.h>

#include "cell.h"
#include "db.h"
#include "folder.h"
#include "settings.h"
#include "snapshot.h"
#include "upload.h"
#include "util.h"
#include "value.h"

#define SNAPSHOT_FORMAT 1

struct snapshots snapshots = TAILQ_HEAD_INITIALIZER(snapshots);
static int keeping;

static const char *const kinds[] = { "template", "manual", "checkpoint",
	"saved", "passing" };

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

const char *
snapshot_kind_name(const struct snapshot *s)
{
	return (kinds[s->kind]);
}

json_t *
snapshot_origin(enum vmm_accel accel)
{
	return (json_pack("{ss ss ss so}", "driver", host.driver, "version",
	    host.version, "accel", accel == ACCEL_KVM ? "kvm" : "emulate",
	    "cpu", json_text(host.cpu)));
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

void
snapshots_keep(void)
{
	keeping = 1;
}

static void
discard(struct snapshot *s)
{
	TAILQ_REMOVE(&snapshots, s, entry);
	json_decref(s->mounts);
	json_decref(s->origin);
	json_decref(s->recipe);
	buf_free(&s->env);
	free(s->store_error);
	free(s);
}

void
snapshot_release(struct snapshot *s)
{
	int is_gone;

	if (s == NULL || --s->holds > 0 ||
	    (keeping && s->published && s->kind == SNAPSHOT_TEMPLATE))
		return;
	upload_retract(s);

	/* Never a record without files; the next start tries again. */
	is_gone = !s->published || db_delete(SNAPSHOTS, s->id) == NULL;
	if (is_gone && s->has_folder)
		cells_discard_snapshot(id_number(s->id));
	discard(s);
	if (is_gone)
		folder_sweep_pins();
}

void
snapshot_replace(struct snapshot **holder, struct snapshot *s)
{
	struct snapshot *old = *holder;

	*holder = s != NULL ? snapshot_hold(s) : NULL;
	snapshot_release(old);
}

json_t *
snapshot_record(const struct snapshot *s)
{
	const struct machine *m = &s->machine;
	json_t *volumes = json_array(), *record;

	for (size_t i = 0; i < m->nvolumes; i++)
		json_array_append_new(volumes, json_hex(m->volumes[i]));
	record = json_pack("{si ss ss sI sO? sO?}", "format", SNAPSHOT_FORMAT,
	    "kind", kinds[s->kind], "template", s->template, "created",
	    (json_int_t)s->created, "origin", s->origin, "recipe", s->recipe);
	json_object_update_new(record,
	    json_pack("{si sI sI so so so so sO?}", "cpus", (int)m->cpus,
		"memory", (json_int_t)m->memory, "disk", (json_int_t)m->disk,
		"kernel", json_hex(m->kernel), "initramfs",
		json_hex(m->initramfs), "image", json_hex(m->image), "volumes",
		volumes, "mounts", s->mounts));
	json_object_update_new(record,
	    json_pack("{so sb sI sI so}", "ca", json_hex(s->ca), "frozen",
		s->frozen, "disk_size", (json_int_t)s->disk_size, "size",
		(json_int_t)s->size, "state_hash", json_hex(s->state_hash)));
	json_object_update_new(record,
	    json_pack("{sb ss ss ss ss}", "listed", s->listed, "name", s->name,
		"client", s->client, "sandbox", s->sandbox, "parent",
		s->parent));
	return (record);
}

const char *
snapshot_publish(struct snapshot *s)
{
	json_t *record = snapshot_record(s);
	const char *why;

	if (s->sent)
		json_object_set_new(record, "store",
		    json_pack("{sb sb sb}", "stored", s->stored, "borrowed",
			s->borrowed, "absent", s->absent));
	why = db_put(SNAPSHOTS, s->id, record, &s->env);
	s->published |= why == NULL;
	upload_note(s);
	return (why);
}

static int
load_machine(struct machine *m, json_t *record)
{
	json_t *volumes = json_object_get(record, "volumes");
	const char *accel = record_text(
	    json_object_get(record, "origin"), "accel");

	*m = (struct machine){ record_number(record, "memory"),
		record_number(record, "disk"), record_number(record, "cpus"),
		strcmp(accel, "kvm") == 0 ? ACCEL_KVM : ACCEL_EMULATE,
		record_hex(record, "kernel"), record_hex(record, "initramfs"),
		record_hex(record, "image"), json_array_size(volumes) };
	if (m->cpus < 1 || m->cpus > CPUS_MAX || m->nvolumes > VOLUMES_MAX ||
	    m->memory - 1 >= MACHINE_SIZE_MAX ||
	    m->disk - 1 >= MACHINE_SIZE_MAX)
		return (-1);
	for (size_t i = 0; i < m->nvolumes; i++) {
		if (!json_is_string(json_array_get(volumes, i)))
			return (-1);
		m->volumes[i] = id_number(
		    json_string_value(json_array_get(volumes, i)));
	}
	return (0);
}

static void
take_member(json_t **holder, json_t *record, const char *key)
{
	json_decref(*holder);
	*holder = json_incref(json_object_get(record, key));
}

int
snapshot_read_contents(struct snapshot *s, json_t *record)
{
	struct machine m;

	if (record_number(record, "format") != SNAPSHOT_FORMAT ||
	    load_machine(&m, record) == -1)
		return (-1);
	s->machine = m;
	take_member(&s->mounts, record, "mounts");
	take_member(&s->origin, record, "origin");
	take_member(&s->recipe, record, "recipe");
	s->ca = record_hex(record, "ca");
	s->frozen = record_flag(record, "frozen");
	s->disk_size = record_number(record, "disk_size");
	s->size = record_number(record, "size");
	s->state_hash = record_hex(record, "state_hash");
	return (0);
}

int
snapshot_read_lineage(struct snapshot *s, json_t *record)
{
	size_t kind = index_of(
	    record_text(record, "kind"), kinds, nitems(kinds));

	if (kind == nitems(kinds))
		return (-1);
	s->kind = kind;
	strlcpy(
	    s->template, record_text(record, "template"), sizeof(s->template));
	s->created = record_number(record, "created");
	strlcpy(s->client, record_text(record, "client"), sizeof(s->client));
	strlcpy(s->sandbox, record_text(record, "sandbox"), sizeof(s->sandbox));
	strlcpy(s->parent, record_text(record, "parent"), sizeof(s->parent));
	return (0);
}

struct snapshot *
snapshot_elsewhere(const char *id)
{
	struct snapshot *s = snapshot_find(id);

	if (s != NULL)
		return (snapshot_hold(s));
	s = allocate();
	strlcpy(s->id, id, sizeof(s->id));
	s->kind = SNAPSHOT_PASSING;
	s->sent = s->stored = s->borrowed = s->absent = 1;
	return (s);
}

void
snapshot_set_absent(struct snapshot *s)
{
	const struct machine *m = &s->machine;

	s->machine = (struct machine){ m->memory, m->disk, m->cpus };
	s->absent = 1;
	s->has_folder = 0;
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
	    snapshot_read_lineage(s, record) == -1) {
		log_warnx("snapshot %s: its record is damaged", id);
		discard(s);
		return;
	}
	strlcpy(s->id, id, sizeof(s->id));
	s->holds += s->listed = record_flag(record, "listed");
	strlcpy(s->name, record_text(record, "name"), sizeof(s->name));
	buf_add(&s->env, env->data, env->len);
	s->has_folder = s->published = 1;
	s->sent = store != NULL;
	s->borrowed = record_flag(store, "borrowed");
	if (record_flag(store, "absent"))
		snapshot_set_absent(s);
	if ((s->stored = record_flag(store, "stored")))
		snapshot_sort(s);
}

void
snapshots_load(void)
{
	db_read(SNAPSHOTS, NULL, load, NULL);
	folder_sweep_snapshots();
}

void
snapshots_settle(void)
{
	struct snapshot *s, *next;

	TAILQ_FOREACH_SAFE(s, &snapshots, entry, next)
		if (s->published)
			snapshot_release(s);
	folder_sweep_pins();
}
