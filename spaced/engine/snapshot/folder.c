/* Snapshots' folders.  What is in them is measured and hashed, never parsed. */

#include <sys/stat.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/sparse.h"
#include "base/util.h"
#include "core/db.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/accel.h"
#include "snapshot/folder.h"

#define COLD_HINT "; --cold boots its disk alone"

static int sparing_pins;
static struct buf spared; /* the numbers of layers */

int
folder_is_free(const char *id)
{
	char path[64];

	snprintf(path, sizeof(path), "/snapshots/%s", id);
	return (layer_find(id) == NULL && access(path, F_OK) == -1);
}

const struct error *
folder_damage(const struct snapshot *s, const struct layer *l, enum part part,
    const char *how)
{
	int is_own = l == NULL || strcmp(l->id, s->id) == 0;

	if (s->kind == SNAPSHOT_VOLUME)
		return (error_new(ERROR_DAMAGED,
		    "a volume is damaged: layer %s: %s",
		    l != NULL ? l->id : s->id, how));
	return (error_new(ERROR_DAMAGED, "snapshot %s is damaged: %s%s%s: %s%s",
	    snapshot_title(s), part_name(part), is_own ? "" : " of layer ",
	    is_own ? "" : l->id, how,
	    part != PART_DISK && s->kind != SNAPSHOT_TEMPLATE ? COLD_HINT :
								""));
}

static const struct error *
check_lengths(const struct snapshot *s, enum part part)
{
	const struct layer *l = s->layer;
	struct stat st;

	if (l == NULL || (part == PART_MEMORY && l->memory == MEMORY_NONE))
		return (folder_damage(s, l, part, "its layer has no record"));
	for (; l != NULL; l = layer_beneath(l, part)) {
		if (l->is_broken)
			return (
			    folder_damage(s, l, part, "its record is damaged"));
		if (layer_stat(l, part_name(part), &st) == -1)
			return (folder_damage(s, l, part, strerror(errno)));
		if ((uint64_t)st.st_size != l->lengths[part])
			return (folder_damage(s, l, part, "its size is wrong"));
	}
	return (NULL);
}

const struct error *
folder_hash_state(const struct snapshot *s, uint64_t *hash)
{
	int fd = layer_open(s->layer, part_name(PART_STATE), O_RDONLY);
	const char *how = NULL;
	char *bytes = NULL;
	struct stat st;

	if (fd == -1 || fstat(fd, &st) == -1)
		how = strerror(errno);
	else if (st.st_size == 0 || (uint64_t)st.st_size > STATE_MAX)
		how = "its size is wrong";
	else {
		bytes = xcalloc(1, st.st_size);
		if (read_at(fd, bytes, st.st_size, 0) == -1)
			how = strerror(errno);
		else
			*hash = XXH3_64bits(bytes, st.st_size);
	}
	free(bytes);
	fd_close(&fd);
	return (
	    how != NULL ? folder_damage(s, s->layer, PART_STATE, how) : NULL);
}

static const char *
text_of(json_t *value)
{
	return (json_is_string(value) ? json_string_value(value) : "unknown");
}

/* A host may have gained features since, but must have lost none. */
static const struct error *
compare_features(const struct snapshot *s)
{
	json_t *words = json_object_get(s->origin, "features");
	struct cpu_features needed;
	char missing[64];

	for (size_t i = 0; i < CPU_WORDS; i++)
		needed.words[i] = json_integer_value(json_array_get(words, i));
	if (!cpu_features_lack(
		&host.features, &needed, missing, sizeof(missing)))
		return (NULL);
	return (error_new(ERROR_FAILED,
	    "snapshot %s needs a feature of the processor that this host does "
	    "not offer (%s), as after an update of its microcode or kernel%s",
	    snapshot_title(s), missing, COLD_HINT));
}

static const struct error *
compare_origin(const struct snapshot *s)
{
	json_t *now = snapshot_origin(accel_wanted()), *value;
	const struct error *error = NULL;
	const char *key;

	json_object_del(now, "features");
	json_object_foreach(now, key, value)
		if (error == NULL &&
		    !json_equal(value, json_object_get(s->origin, key)))
			error = error_new(ERROR_FAILED,
			    "snapshot %s needs the VMM %s %s, and this host "
			    "has %s%s",
			    snapshot_title(s), key,
			    text_of(json_object_get(s->origin, key)),
			    text_of(value), COLD_HINT);
	json_decref(now);
	return (error != NULL ? error : compare_features(s));
}

static const struct error *
check_disks(const struct snapshot *s)
{
	const struct error *error;

	for (size_t i = 0; i < s->machine.nattached; i++)
		if (s->contents[i] != NULL &&
		    (error = check_lengths(s->contents[i], PART_DISK)) != NULL)
			return (error_wrap(error, "%s",
			    record_text(
				json_array_get(s->attachments, i), "name")));
	return (check_lengths(s, PART_DISK));
}

const struct error *
folder_inspect(struct snapshot *s, int cold)
{
	uint64_t hash = 0;
	const struct error *error;

	cold |= s->is_disk_only;
	if ((error = accel_refusal(s, cold)) != NULL ||
	    (error = check_disks(s)) != NULL || cold ||
	    (error = compare_origin(s)) != NULL ||
	    (error = check_lengths(s, PART_MEMORY)) != NULL ||
	    (error = folder_hash_state(s, &hash)) != NULL)
		return (error);
	if (hash != s->state_hash)
		return (folder_damage(
		    s, s->layer, PART_STATE, "its contents have changed"));
	return (NULL);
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
is_used(uint64_t pin)
{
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

static int
is_needed_pin(const char *name)
{
	return (is_used(id_number(name)));
}

void
folder_sweep_pins(void)
{
	if (!sparing_pins)
		remove_from("/pins", is_needed_pin);
}

void
folder_release_pins(const struct machine *m)
{
	int all_used = is_used(m->kernel) && is_used(m->initramfs) &&
	    is_used(m->image);

	for (size_t i = 0; i < m->nvolumes; i++)
		all_used &= is_used(m->volumes[i]);
	if (!all_used)
		folder_sweep_pins();
}

void
folder_spare_pins(int spare)
{
	sparing_pins = spare;
}

static void
note_row(void *found, const char *id UNUSED, json_t *record UNUSED,
    const struct buf *data UNUSED)
{
	*(int *)found = 1;
}

void
folder_spare(uint64_t layer)
{
	buf_add(&spared, &layer, sizeof(layer));
}

static int
is_spared(const char *id)
{
	uint64_t layer = id_number(id);

	for (size_t at = 0; at < spared.len; at += sizeof(layer))
		if (memcmp(spared.data + at, &layer, sizeof(layer)) == 0)
			return (1);
	return (0);
}

/* The files of a damaged record stay, for whoever can mend it. */
static int
is_known(const char *id)
{
	const struct snapshot *s = snapshot_find(id);
	int found = 0;

	if (layer_find(id) != NULL || is_spared(id))
		return (1);
	if (s != NULL)
		return (!s->absent && s->layer == NULL);
	db_read(SNAPSHOTS, id, note_row, &found);
	return (found);
}

void
folder_sweep_snapshots(void)
{
	remove_from("/snapshots", is_known);
	buf_free(&spared);
}
