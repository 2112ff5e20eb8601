/* Snapshots' records and folders.  The engine never reads their files. */

#include <sys/stat.h>

#include <bsd/string.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "db.h"
#include "settings.h"
#include "snapshot.h"
#include "util.h"
#include "value.h"

#define SNAPSHOT_FORMAT 1

struct snapshots snapshots = TAILQ_HEAD_INITIALIZER(snapshots);
static int sparing_pins, keeping;

static struct snapshot *
allocate(void)
{
	struct snapshot *s = xcalloc(1, sizeof(*s));

	s->holds = 1;
	TAILQ_INSERT_TAIL(&snapshots, s, entry);
	return (s);
}

struct snapshot *
snapshot_new(const char *template, const struct machine *m, json_t *mounts)
{
	struct snapshot *s = allocate();

	id_make(s->id);
	strlcpy(s->template, template, sizeof(s->template));
	s->machine = *m;
	s->mounts = json_incref(mounts);
	s->origin = json_pack("{ss ss ss so}", "driver", host.driver, "version",
	    host.version, "accel", m->accel == ACCEL_KVM ? "kvm" : "emulate",
	    "cpu", json_text(host.cpu));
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

/* Remove what is not wanted from a folder.  Returns whether all went well. */
static int
remove_from(const char *path, int (*wanted)(const char *))
{
	struct dirent *e;
	char *inner;
	DIR *dir;
	int ok = 1;

	if ((dir = opendir(path)) == NULL)
		return (errno == ENOENT);
	while ((e = readdir(dir)) != NULL) {
		if (e->d_name[0] == '.' || (wanted && wanted(e->d_name)))
			continue;
		inner = xasprintf("%s/%s", path, e->d_name);
		if (unlink(inner) == -1 &&
		    (errno != EISDIR || !remove_from(inner, NULL) ||
			rmdir(inner) == -1)) {
			log_warn("cannot remove %s", inner);
			ok = 0;
		}
		free(inner);
	}
	closedir(dir);
	return (ok);
}

static int
is_needed_pin(const char *name)
{
	uint64_t pin = id_number(name);
	const struct snapshot *s;

	TAILQ_FOREACH(s, &snapshots, entry) {
		if (pin == s->machine.kernel || pin == s->machine.initramfs ||
		    pin == s->machine.image)
			return (1);
		for (size_t i = 0; i < s->machine.nvolumes; i++)
			if (pin == s->machine.volumes[i])
				return (1);
	}
	return (settings_use_pin(pin));
}

void
snapshots_sweep_pins(void)
{
	if (!sparing_pins)
		remove_from("/pins", is_needed_pin);
}

void
snapshots_spare_pins(int spare)
{
	sparing_pins = spare;
}

void
snapshots_keep(void)
{
	keeping = 1;
}

void
snapshot_release(struct snapshot *s)
{
	char path[64];

	if (s == NULL || --s->holds > 0 || (keeping && s->published))
		return;
	TAILQ_REMOVE(&snapshots, s, entry);
	snprintf(path, sizeof(path), "/snapshots/%s", s->id);

	/* Never a record without files; the next start tries again. */
	if (!s->published || db_delete(SNAPSHOTS, s->id) == NULL) {
		if (remove_from(path, NULL))
			rmdir(path);
		snapshots_sweep_pins();
	}
	json_decref(s->mounts);
	json_decref(s->origin);
	json_decref(s->recipe);
	free(s);
}

int
snapshot_open(const struct snapshot *s, const char *file, int flags)
{
	char path[64];
	size_t len = snprintf(path, sizeof(path), "/snapshots/%s", s->id);

	if ((flags & O_CREAT) && mkdir(path, 0700) == -1 && errno != EEXIST)
		return (-1);
	snprintf(path + len, sizeof(path) - len, "/%s", file);

	/* Any VMM may read what it is handed; the folder keeps the rest out. */
	return (open(path, flags | O_CLOEXEC, 0444));
}

static json_t *
pin_to_json(uint64_t pin)
{
	return (json_sprintf(PIN_FORMAT, pin));
}

const char *
snapshot_publish(struct snapshot *s)
{
	const struct machine *m = &s->machine;
	json_t *volumes = json_array();
	const char *why;

	for (size_t i = 0; i < m->nvolumes; i++)
		json_array_append_new(volumes, pin_to_json(m->volumes[i]));
	why = db_put(SNAPSHOTS, s->id,
	    json_pack("{si ss sI sO sO? si sI sI so so so so sO so}", "format",
		SNAPSHOT_FORMAT, "template", s->template, "created",
		(json_int_t)s->created, "origin", s->origin, "recipe",
		s->recipe, "cpus", (int)m->cpus, "memory",
		(json_int_t)m->memory, "disk", (json_int_t)m->disk, "kernel",
		pin_to_json(m->kernel), "initramfs", pin_to_json(m->initramfs),
		"image", pin_to_json(m->image), "volumes", volumes, "mounts",
		s->mounts, "ca", pin_to_json(s->ca)),
	    NULL);
	s->published |= why == NULL;
	return (why);
}

static void
load(void *arg UNUSED, const char *id, json_t *record,
    const struct buf *data UNUSED)
{
	const char *template, *kernel, *initramfs, *image, *accel, *volume, *ca;
	json_t *origin, *recipe, *volumes, *mounts;
	json_int_t created, memory, disk;
	struct snapshot *s;
	int format, cpus;

	if (json_unpack(record, "{si ss sI so so si sI sI ss ss ss so so ss}",
		"format", &format, "template", &template, "created", &created,
		"origin", &origin, "recipe", &recipe, "cpus", &cpus, "memory",
		&memory, "disk", &disk, "kernel", &kernel, "initramfs",
		&initramfs, "image", &image, "volumes", &volumes, "mounts",
		&mounts, "ca", &ca) == -1 ||
	    format != SNAPSHOT_FORMAT ||
	    json_unpack(origin, "{ss}", "accel", &accel) == -1 || cpus < 1 ||
	    cpus > CPUS_MAX || json_array_size(volumes) > VOLUMES_MAX) {
		log_warnx("snapshot %s: its record is damaged", id);
		return;
	}
	s = allocate();
	strlcpy(s->id, id, sizeof(s->id));
	strlcpy(s->template, template, sizeof(s->template));
	s->machine = (struct machine){ memory, disk, cpus,
		strcmp(accel, "kvm") == 0 ? ACCEL_KVM : ACCEL_EMULATE,
		id_number(kernel), id_number(initramfs), id_number(image),
		json_array_size(volumes) };
	for (size_t i = 0; i < s->machine.nvolumes; i++)
		if ((volume = json_string_value(json_array_get(volumes, i))))
			s->machine.volumes[i] = id_number(volume);
	s->mounts = json_incref(mounts);
	s->origin = json_incref(origin);
	s->recipe = json_incref(recipe);
	s->ca = id_number(ca);
	s->created = created;
	s->published = 1;
}

void
snapshots_load(void)
{
	db_read(SNAPSHOTS, NULL, load, NULL);
}

static void
note_row(void *found, const char *id UNUSED, json_t *record UNUSED,
    const struct buf *data UNUSED)
{
	*(int *)found = 1;
}

/* The files of a damaged record stay, for whoever can mend it. */
static int
is_known(const char *id)
{
	int found = snapshot_find(id) != NULL;

	if (!found)
		db_read(SNAPSHOTS, id, note_row, &found);
	return (found);
}

void
snapshots_settle(void)
{
	struct snapshot *s, *next;

	TAILQ_FOREACH_SAFE(s, &snapshots, entry, next)
		if (s->published)
			snapshot_release(s);
	remove_from("/snapshots", is_known);
	snapshots_sweep_pins();
}
