/* Fakes of the database and of layers' folders.  Both outlast a crash. */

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

/* The layer that a path lies in. */
static uint64_t
folder_of(const char *path)
{
	return (strtoull(path + strlen("/snapshots/"), NULL, 16));
}

int __wrap_mkdir(const char *, mode_t);
int __wrap_open(const char *, int, ...);
int __wrap_stat(const char *, struct stat *);
int __wrap_unlink(const char *);
int __wrap_chmod(const char *, mode_t);

int
__wrap_mkdir(const char *path, mode_t mode UNUSED)
{
	folder_add(folder_of(path));
	return (0);
}

int
__wrap_open(const char *path, int flags UNUSED, ...)
{
	CHECK(folder_of(path) == 0 || folder_exists(folder_of(path)),
	    "%s is needed, and has been discarded", path);
	return (FAKE_FD);
}

int
__wrap_stat(const char *path, struct stat *st)
{
	const struct layer *l = TAILQ_LAST(&layers, layers);

	/* The disk that a VM has just left may prove unreadable. */
	if (l != NULL && !l->has_folder &&
	    id_number(l->id) == folder_of(path) && strikes(FAULT_FILE)) {
		world.has_orphan_folders = 1;
		errno = EIO;
		return (-1);
	}
	*st = (struct stat){ .st_size = MIB, .st_blocks = 1 };
	errno = ENOENT;
	return (folder_exists(folder_of(path)) ? 0 : -1);
}

int
__wrap_unlink(const char *path UNUSED)
{
	return (0);
}

int
__wrap_chmod(const char *path UNUSED, mode_t mode UNUSED)
{
	return (0);
}

const struct error *
folder_damage(const struct snapshot *s, const struct layer *layer UNUSED,
    enum part part UNUSED, const char *how)
{
	return (error_new(ERROR_DAMAGED, "%s is damaged: %s", s->id, how));
}

const struct error *
folder_hash_state(const struct snapshot *s, uint64_t *hash UNUSED)
{
	if (strikes(FAULT_FILE))
		return (folder_damage(s, s->layer, PART_STATE, strerror(EIO)));
	return (NULL);
}

const struct error *
folder_inspect(struct snapshot *s, int cold UNUSED)
{
	CHECK(s->layer != NULL, "%s has lost its layer", s->id);
	for (const struct layer *l = s->layer; l != NULL; l = l->base)
		CHECK(!l->is_broken && folder_exists(id_number(l->id)),
		    "%s has lost layer %s", s->id, l->id);
	return (folder_hash_state(s, NULL));
}

int
folder_is_free(const char *id)
{
	return (!folder_exists(id_number(id)));
}

void
folder_spare(uint64_t layer UNUSED)
{
}

void
folder_sweep_snapshots(void)
{
	char id[ID_SIZE];

	for (size_t i = nfolders; i-- > 0;) {
		snprintf(id, sizeof(id), ID_FORMAT, folders[i]);
		if (layer_find(id) == NULL)
			folder_remove(folders[i]);
	}
}

void
folder_sweep_pins(void)
{
}

void
folder_release_pins(const struct machine *machine UNUSED)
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
	struct layer *l, *after;
	size_t n = 0;

	/* A record that could not be deleted keeps its layers in use. */
	TAILQ_FOREACH_SAFE(l, &layers, entry, after)
		if (world.has_orphan_folders && !l->is_of_template) {
			TAILQ_REMOVE(&layers, l, entry);
			free(l);
		}
	for (enum table t = 0; t < TABLES; t++)
		TAILQ_FOREACH_SAFE(row, &tables[t], entry, next) {
			n += t == SNAPSHOTS;
			drop(t, row);
		}
	CHECK(world.has_orphan_folders ||
		(n == TEMPLATES && nfolders == TEMPLATES),
	    "%zu records and %zu folders of snapshots are left", n, nfolders);
}
