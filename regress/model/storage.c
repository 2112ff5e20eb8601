/* Fakes of the database and of snapshots' folders.  Both outlast a crash. */

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/db.h"
#include "core/value.h"
#include "snapshot/folder.h"
#include "oracle.h"

#define FOLDERS_MAX 256

static TAILQ_HEAD(rows, row) tables[TABLES];
static uint64_t writes, synced, begun;
static uint64_t folders[FOLDERS_MAX];
static size_t nfolders;

void
storage_reset(void)
{
	for (enum table t = 0; t < TABLES; t++)
		TAILQ_INIT(&tables[t]);
	nfolders = 0;
}

static struct row *
find(enum table table, const char *id)
{
	struct row *row;

	TAILQ_FOREACH(row, &tables[table], entry)
		if (strcmp(row->id, id) == 0)
			break;
	return (row);
}

struct row *
sandbox_row(const char *id)
{
	return (find(SANDBOXES, id));
}

static void
drop(enum table table, struct row *row)
{
	TAILQ_REMOVE(&tables[table], row, entry);
	json_decref(row->record);
	free(row);
}

static const struct error *
write_error(void)
{
	if (!strikes(FAULT_WRITE))
		return (NULL);
	return (error_new(ERROR_FAILED, "cannot write state.db"));
}

void
db_open(void)
{
}

void
db_close(void)
{
}

const struct error *
db_put(enum table table, const char *id, json_t *record,
    const struct buf *data UNUSED)
{
	const struct error *error = write_error();
	struct row *row = find(table, id);

	CHECK(record != NULL, "the record of %s cannot be made", id);
	if (error != NULL || table == CONSOLES) {
		json_decref(record);
		return (error);
	}
	if (row == NULL) {
		row = heap_own(sizeof(*row));
		strlcpy(row->id, id, sizeof(row->id));
		row->created = writes + 1;
		TAILQ_INSERT_TAIL(&tables[table], row, entry);
	}
	json_decref(row->record);
	row->record = record;
	row->written = ++writes;
	return (NULL);
}

const struct error *
db_delete(enum table table, const char *id)
{
	const struct error *error = write_error();
	struct row *row = find(table, id);

	if (error != NULL)
		world.has_orphan_folders = 1;
	else if (row != NULL)
		drop(table, row);
	return (error);
}

void
db_begin(void)
{
	begun = writes;
}

/* The engine's only transaction adds sandboxes. */
const struct error *
db_end(int commit)
{
	const struct error *error = commit ? write_error() : NULL;
	struct row *row, *next;

	TAILQ_FOREACH_SAFE(row, &tables[SANDBOXES], entry, next)
		if ((!commit || error != NULL) && row->created > begun)
			drop(SANDBOXES, row);
	return (error);
}

void
db_read(enum table table, const char *id, db_row_fn *fn, void *arg)
{
	struct row *row, *next;
	json_t *copy;

	TAILQ_FOREACH_SAFE(row, &tables[table], entry, next) {
		if (id != NULL && strcmp(id, row->id) != 0)
			continue;
		fn(arg, row->id, copy = json_deep_copy(row->record),
		    &(struct buf){ 0 });
		json_decref(copy);
	}
}

void
database_sync(void)
{
	synced = writes;
}

int
database_has_synced(uint64_t write)
{
	return (write <= synced);
}

int
snapshot_is_synced(const struct snapshot *s)
{
	const struct row *row = find(SNAPSHOTS, s->id);

	return (row != NULL && row->created <= synced);
}

static size_t
folder_index(uint64_t id)
{
	size_t i = 0;

	while (i < nfolders && folders[i] != id)
		i++;
	return (i);
}

int
folder_exists(uint64_t id)
{
	return (folder_index(id) < nfolders);
}

void
folder_add(uint64_t id)
{
	CHECK(nfolders < FOLDERS_MAX, "folders pile up");
	if (!folder_exists(id))
		folders[nfolders++] = id;
}

void
folder_remove(uint64_t id)
{
	size_t i = folder_index(id);

	if (i < nfolders)
		folders[i] = folders[--nfolders];
}

int
folder_open(struct snapshot *s, const char *file UNUSED, int flags)
{
	if ((flags & O_CREAT) && !s->has_folder) {
		folder_add(id_number(s->id));
		s->has_folder = 1;
	}
	return (FAKE_FD);
}

const struct error *
folder_damage(const struct snapshot *s, enum part part UNUSED, const char *how)
{
	return (error_new(ERROR_DAMAGED, "%s is damaged: %s", s->id, how));
}

const struct error *
folder_measure(struct snapshot *s)
{
	if (!folder_exists(id_number(s->id)))
		return (folder_damage(s, PART_DISK, "it has no folder"));
	if (strikes(FAULT_FILE)) {
		world.has_orphan_folders = 1;
		return (folder_damage(s, PART_DISK, strerror(EIO)));
	}
	s->size = s->disk_size = MIB;
	return (NULL);
}

const struct error *
folder_inspect(struct snapshot *s, int cold UNUSED)
{
	if (!folder_exists(id_number(s->id)) || strikes(FAULT_FILE))
		return (folder_damage(s, PART_DISK, strerror(EIO)));
	return (NULL);
}

void
folder_sweep_snapshots(void)
{
	char id[ID_SIZE];

	for (size_t i = nfolders; i-- > 0;) {
		snprintf(id, sizeof(id), ID_FORMAT, folders[i]);
		if (snapshot_find(id) == NULL)
			folder_remove(folders[i]);
	}
}

void
folder_sweep_pins(void)
{
}

void
folder_spare_pins(int spare UNUSED)
{
}

/* Only the templates' may be left.  This empties the database. */
void
storage_check_leaks(void)
{
	struct row *row, *next;
	size_t n = 0;

	for (enum table t = 0; t < TABLES; t++)
		TAILQ_FOREACH_SAFE(row, &tables[t], entry, next) {
			n += t == SNAPSHOTS;
			drop(t, row);
		}
	CHECK(world.has_orphan_folders ||
		(n == TEMPLATES && nfolders == TEMPLATES),
	    "%zu records and %zu folders of snapshots are left", n, nfolders);
}
