#ifndef DB_H
#define DB_H

/*
 * state.db.  Each row has an id, a JSON record and optional binary data.  Once
 * a write has returned, it survives the crash of any process.
 */

#include <jansson.h>

#include "base/buf.h"
#include "core/error.h"

enum table { SANDBOXES, SNAPSHOTS, CONSOLES, FACTS, LAYERS, TABLES };

typedef void db_row_fn(
    void *arg, const char *id, json_t *record, const struct buf *data);

void db_open(void);
void db_close(void);

/* db_put() frees record.  data may be NULL. */
const struct error *db_put(
    enum table table, const char *id, json_t *record, const struct buf *data);
const struct error *db_delete(enum table table, const char *id);

/* A transaction.  It is rolled back if commit is 0 or the commit fails. */
void db_begin(void);
const struct error *db_end(int commit);

/* Syncing this file makes every write so far survive a power cut too. */
#define DB_JOURNAL "/state.db-wal"

/*
 * Emptying the journal blocks on the disk, so journal.c picks the time.  Its
 * hook runs within a write, and must only take note.  At 4000 pages db.c acts
 * itself.
 */
extern void (*db_on_long_journal)(void);
void db_empty_journal(void);

/* Call fn for the row of id or, if id is NULL, for all rows, oldest first. */
void db_read(enum table table, const char *id, db_row_fn *fn, void *arg);

#endif
