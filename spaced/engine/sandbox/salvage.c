/*
 * Salvage.  vmmd renames the dead cell's folder to a snapshot id that follows
 * from the cell's serial, and the sandbox's record names that cell until the
 * snapshot has a record too.  So after a crash at any point, the disk is found
 * under one name or the other.
 */

#include <bsd/string.h>
#include <stdio.h>

#include "core/value.h"
#include "core/vmmd.h"
#include "sandbox/history.h"
#include "sandbox/record.h"
#include "sandbox/salvage.h"
#include "sandbox/volume.h"

static struct snapshot *
describe_disk(const struct sandbox *sb, const char *id,
    const struct snapshot *base, json_t *origin)
{
	struct snapshot *s = history_describe(sb, SNAPSHOT_DISK, base, origin);

	strlcpy(s->id, id, sizeof(s->id));
	s->is_disk_only = 1;
	return (s);
}

/* The volumes of a writer do not go with its own disk, so it has a last state.
 */
static const struct error *
take_disks(const struct sandbox *sb, json_t *cell, struct snapshot *s)
{
	const struct error *error = cell_left_disk(cell, s);

	if (error == NULL || !sb->is_writer)
		return (error);
	log_warnx(
	    "sandbox %s: only its volumes are kept: %s", sb->id, error->text);
	cell_left_attachments(cell, s);
	return (NULL);
}

/* The disk of that cell's record, held for the caller; or NULL. */
static struct snapshot *
find_disk(const struct sandbox *sb, json_t *cell)
{
	struct snapshot *base = snapshot_find(record_text(cell, "snapshot")),
			*s;
	char id[ID_SIZE];

	snprintf(
	    id, sizeof(id), ID_FORMAT, id_from(record_hex(cell, "serial")));
	if ((s = snapshot_find(id)) != NULL)
		return (snapshot_hold(s));
	if (base == NULL)
		return (NULL);
	s = describe_disk(sb, id, base, json_object_get(cell, "origin"));
	s->base = snapshot_hold(base);
	if (take_disks(sb, cell, s) == NULL)
		return (s);
	snapshot_release(s);
	return (NULL);
}

void
salvage_recover(struct sandbox *sb, json_t *cell)
{
	struct snapshot *s = find_disk(sb, cell);

	if (s == NULL) {
		log_warnx("sandbox %s: its disk was not found", sb->id);
		return;
	}
	if (sb->state != SANDBOX_ENDED)
		history_list(s);

	/* A rollback may have given the sandbox a new cell already. */
	if (sb->cell == NULL) {
		snapshot_replace(&sb->saved, s);
		if (s->listed)
			strlcpy(sb->head, s->id, sizeof(sb->head));
	}
	snapshot_release(s);
}

void
salvage_relist(struct sandbox *sb)
{
	if (sb->saved != NULL && sb->saved->is_disk_only &&
	    !sb->saved->listed) {
		history_list(sb->saved);
		strlcpy(sb->head, sb->saved->id, sizeof(sb->head));
	}
	sandbox_write(sb);
}

int
salvage_is_wanted(const struct sandbox *sb)
{
	if (sb->state == SANDBOX_ENDED)
		return (sb->is_writer && sb->saved == NULL);
	return (sb->state != SANDBOX_STARTING);
}

void
salvage_begin(struct sandbox *sb, struct cell *cell)
{
	cell->keep_as = id_from(cell->serial);
	sb->dead_cell = cell;
}

struct snapshot *
salvage_set_aside(struct sandbox *sb)
{
	const struct cell *cell;
	char id[ID_SIZE];

	if (sb->cell != NULL)
		salvage_begin(sb, sb->cell);
	if ((cell = sb->dead_cell) == NULL)
		return (NULL);
	snprintf(id, sizeof(id), ID_FORMAT, cell->keep_as);
	sb->set_aside = describe_disk(sb, id, cell->snapshot, cell->origin);
	id_make(sb->set_aside->sandbox);
	return (sb->set_aside);
}

static void
list_set_aside(struct sandbox *sb, json_t *cell)
{
	struct snapshot *s = sb->set_aside;
	const struct error *error;

	if ((error = take_disks(sb, cell, s)) != NULL ||
	    (error = s->name[0] != '\0' ? history_list(s) :
					  snapshot_publish(s)) != NULL)
		log_warnx("cannot keep snapshot %s: %s", snapshot_title(s),
		    error->text);
	if (error == NULL && salvage_is_wanted(sb))
		snapshot_replace(&sb->saved, s);
	snapshot_replace(&sb->set_aside, NULL);
	vmmd_sync_database(NULL, NULL);
}

static void
discard(const struct cell *cell)
{
	for (size_t i = 0; i < cell->machine.nattached; i++)
		vmmd_discard_layer(attachment_layer(cell->keep_as, i));
	vmmd_discard_layer(cell->keep_as);
}

void
salvage_finish(struct sandbox *sb, struct cell *cell)
{
	json_t *record = cell_record(cell);
	int is_last = sb->dead_cell == cell && sb->cell == NULL;

	if (sb->dead_cell == cell)
		sb->dead_cell = NULL;
	if (sb->set_aside != NULL &&
	    id_number(sb->set_aside->id) == cell->keep_as)
		list_set_aside(sb, record);
	else if (sb->state == SANDBOX_ENDED && is_last && salvage_is_wanted(sb))
		salvage_recover(sb, record);
	else if (sb->state == SANDBOX_ENDED)
		discard(cell);
	else {
		salvage_recover(sb, record);

		/* An open rewind is about to unlist this disk again. */
		if (sandbox_write(sb) == NULL && sb->checkpoint == NULL)
			history_trim_disks(sb);
	}
	volumes_take_back(sb);
	json_decref(record);
}
