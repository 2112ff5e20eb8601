/* Snapshots' records, which are this node's or were stored by another. */

#include <string.h>

#include "base/util.h"
#include "core/value.h"
#include "snapshot/snapshot.h"

#define SNAPSHOT_FORMAT 2

static const char *const kinds[] = { "template", "manual", "checkpoint",
	"saved", "passing", "disk", "volume", "step" };

const char *
snapshot_kind_name(const struct snapshot *s)
{
	return (kinds[s->kind]);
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
	    json_pack("{so sb sI so}", "ca", json_hex(s->ca), "frozen",
		s->frozen, "size", (json_int_t)s->size, "state_hash",
		json_hex(s->state_hash)));
	if (s->ca_in_doubt)
		json_object_set_new(record, "ca_in_doubt", json_true());
	json_object_update_new(record,
	    json_pack("{sb ss ss ss ss}", "listed", s->listed, "name", s->name,
		"client", s->client, "sandbox", s->sandbox, "parent",
		s->parent));
	json_object_set_new(record, "image_name", json_text(s->image));
	if (s->is_disk_only)
		json_object_set_new(record, "disk_only", json_true());
	if (s->is_unflushed)
		json_object_set_new(record, "unflushed", json_true());
	if (s->no_writes)
		json_object_set_new(record, "no_writes", json_true());
	if (m->drops_flushes)
		json_object_set_new(record, "drops_flushes", json_true());
	if (!m->lacks_balloon)
		json_object_set_new(record, "balloon", json_true());
	return (record);
}

enum vmm_accel
snapshot_origin_accel(const json_t *origin)
{
	return (strcmp(record_text(origin, "accel"), "kvm") == 0 ?
		ACCEL_KVM :
		ACCEL_EMULATE);
}

static int
load_machine(struct machine *m, json_t *record)
{
	json_t *volumes = json_object_get(record, "volumes");

	*m = (struct machine){ record_number(record, "memory"),
		record_number(record, "disk"), record_number(record, "cpus"),
		snapshot_origin_accel(json_object_get(record, "origin")),
		record_hex(record, "kernel"), record_hex(record, "initramfs"),
		record_hex(record, "image"), json_array_size(volumes),
		.drops_flushes = record_flag(record, "drops_flushes"),
		.lacks_balloon = !record_flag(record, "balloon") };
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
	int64_t format = record_number(record, "format");
	struct machine m;

	if (format < 1 || format > SNAPSHOT_FORMAT ||
	    load_machine(&m, record) == -1)
		return (-1);
	s->machine = m;
	record_copy(s->image, sizeof(s->image), record, "image_name");
	take_member(&s->mounts, record, "mounts");
	take_member(&s->origin, record, "origin");
	take_member(&s->recipe, record, "recipe");
	s->ca = record_hex(record, "ca");
	s->ca_in_doubt = record_flag(record, "ca_in_doubt");
	s->frozen = record_flag(record, "frozen");
	s->is_unflushed = record_flag(record, "unflushed");
	s->no_writes = record_flag(record, "no_writes");
	s->is_disk_only = record_flag(record, "disk_only");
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
	record_copy(s->template, sizeof(s->template), record, "template");
	s->created = record_number(record, "created");
	record_copy(s->client, sizeof(s->client), record, "client");
	record_copy(s->sandbox, sizeof(s->sandbox), record, "sandbox");
	record_copy(s->parent, sizeof(s->parent), record, "parent");
	return (0);
}
