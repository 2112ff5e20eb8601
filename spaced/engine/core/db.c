/* The state database.  Only the engine ever opens it. */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sqlite3.h>

#include "base/util.h"
#include "core/db.h"

#define DB_PATH	     "/state.db"
#define DB_VERSION   2
#define JOURNAL_LONG 1000 /* pages of 4K */
#define JOURNAL_MAX  4000
#define JOURNAL_ROOM (20 * MIB)

#define QUOTE(n)       #n
#define SET_VERSION(n) "PRAGMA user_version = " QUOTE(n)

static const char *const names[TABLES] = { "sandboxes", "snapshots", "consoles",
	"facts", "layers" };

void (*db_on_long_journal)(void);

static sqlite3 *db;
static struct {
	sqlite3_stmt *put, *delete, *all, *one;
} statements[TABLES];

static void
run(const char *sql)
{
	if (sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK)
		fatalx("state.db: %s", sqlite3_errmsg(db));
}

static sqlite3_stmt *
prepare(const char *before, const char *table, const char *after)
{
	char *sql = xasprintf("%s %s %s", before, table, after);
	sqlite3_stmt *s;

	if (sqlite3_prepare_v2(db, sql, -1, &s, NULL) != SQLITE_OK)
		fatalx("state.db: %s", sqlite3_errmsg(db));
	free(sql);
	return (s);
}

static void
create_tables(void)
{
	char sql[256];

	run("BEGIN");
	for (int t = 0; t < TABLES; t++) {
		snprintf(sql, sizeof(sql),
		    "CREATE TABLE IF NOT EXISTS %s "
		    "(id TEXT PRIMARY KEY NOT NULL, record TEXT NOT NULL, data "
		    "BLOB)",
		    names[t]);
		run(sql);
	}
	run(SET_VERSION(DB_VERSION));
	run("COMMIT");
}

/* Even on a full disk, there must be room to record a destroy or a forget. */
static void
reserve_journal(void)
{
	int fd = open(DB_JOURNAL, O_WRONLY | O_CLOEXEC);

	if (fd == -1 ||
	    fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, JOURNAL_ROOM) == -1)
		log_debug(
		    "cannot reserve room for state.db: %s", strerror(errno));
	fd_close(&fd);
}

static int
on_commit(
    void *arg UNUSED, sqlite3 *same UNUSED, const char *name UNUSED, int pages)
{
	if (pages >= JOURNAL_MAX)
		sqlite3_wal_checkpoint(db, NULL);
	else if (pages >= JOURNAL_LONG && db_on_long_journal != NULL)
		db_on_long_journal();
	return (SQLITE_OK);
}

/* The first write to an empty journal also syncs, so make that write here. */
void
db_empty_journal(void)
{
	if (sqlite3_wal_checkpoint(db, NULL) == SQLITE_OK)
		sqlite3_exec(db, SET_VERSION(DB_VERSION), NULL, NULL, NULL);
}

void
db_open(void)
{
	sqlite3_stmt *s;
	int version;

	if (sqlite3_open_v2(DB_PATH, &db,
		SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE |
		    SQLITE_OPEN_NOMUTEX,
		NULL) != SQLITE_OK)
		fatalx("state.db: %s", sqlite3_errmsg(db));

	/* These make a commit one write, which the event loop can afford. */
	run("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
	    "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
	    "PRAGMA cache_size = -512; PRAGMA secure_delete = FAST");
	s = prepare("PRAGMA", "user_version", "");
	if (sqlite3_step(s) != SQLITE_ROW)
		fatalx("state.db: %s", sqlite3_errmsg(db));
	version = sqlite3_column_int(s, 0);
	sqlite3_finalize(s);
	if (version > DB_VERSION)
		fatalx("state.db is of format %d, from a later spaced; this "
		       "one reads up to %d",
		    version, DB_VERSION);
	if (version < DB_VERSION)
		create_tables();
	reserve_journal();
	sqlite3_wal_hook(db, on_commit, NULL);

	for (int t = 0; t < TABLES; t++) {
		statements[t].put = prepare("INSERT INTO", names[t],
		    "VALUES (?1, ?2, ?3) "
		    "ON CONFLICT (id) DO UPDATE SET record = ?2, data = ?3");
		statements[t].delete = prepare(
		    "DELETE FROM", names[t], "WHERE id = ?1");
		statements[t].all = prepare(
		    "SELECT * FROM", names[t], "ORDER BY rowid");
		statements[t].one = prepare(
		    "SELECT * FROM", names[t], "WHERE id = ?1");
	}
}

void
db_close(void)
{
	sqlite3_stmt *s;

	while ((s = sqlite3_next_stmt(db, NULL)) != NULL)
		sqlite3_finalize(s);
	sqlite3_close(db);
}

static const struct error *
write_error(void)
{
	const struct error *error = error_new(
	    ERROR_FAILED, "cannot write to state.db: %s", sqlite3_errmsg(db));

	log_warnx("%s", error->text);
	return (error);
}

void
db_begin(void)
{
	run("BEGIN");
}

const struct error *
db_end(int commit)
{
	const struct error *error = NULL;

	if (commit && sqlite3_exec(db, "COMMIT", NULL, NULL, NULL) != SQLITE_OK)
		error = write_error();
	if (!sqlite3_get_autocommit(db))
		run("ROLLBACK");
	return (error);
}

static const struct error *
change(sqlite3_stmt *s, const char *id)
{
	const struct error *error = NULL;

	sqlite3_bind_text(s, 1, id, -1, SQLITE_STATIC);
	if (sqlite3_step(s) != SQLITE_DONE)
		error = write_error();
	sqlite3_reset(s);
	sqlite3_clear_bindings(s);
	return (error);
}

const struct error *
db_put(enum table table, const char *id, json_t *record, const struct buf *data)
{
	sqlite3_stmt *s = statements[table].put;

	sqlite3_bind_text(s, 2, json_dumps(record, JSON_COMPACT), -1, free);
	json_decref(record);
	if (data != NULL)
		sqlite3_bind_blob(s, 3, data->data, data->len, SQLITE_STATIC);
	return (change(s, id));
}

const struct error *
db_delete(enum table table, const char *id)
{
	return (change(statements[table].delete, id));
}

void
db_read(enum table table, const char *id, db_row_fn *fn, void *arg)
{
	sqlite3_stmt *s = id ? statements[table].one : statements[table].all;
	struct buf data = { 0 };
	const char *text;
	json_t *record;
	int rv;

	if (id != NULL)
		sqlite3_bind_text(s, 1, id, -1, SQLITE_STATIC);
	while ((rv = sqlite3_step(s)) == SQLITE_ROW) {
		text = (const char *)sqlite3_column_text(s, 1);
		record = json_loads(text != NULL ? text : "", 0, NULL);
		data.data = (void *)sqlite3_column_blob(s, 2);
		data.len = sqlite3_column_bytes(s, 2);
		fn(arg, (const char *)sqlite3_column_text(s, 0), record, &data);
		json_decref(record);
	}

	/* Going on would delete the files of the records that were missed. */
	if (rv != SQLITE_DONE)
		fatalx("state.db: %s", sqlite3_errmsg(db));
	sqlite3_reset(s);
	sqlite3_clear_bindings(s);
}
