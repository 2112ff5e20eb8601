#ifndef DB_H
#define DB_H

/*
 * state.db.  Each table holds records under an id: a JSON object, and bytes for
 * what need not be text.  A write outlives any process once it returns.
 */

#include <jansson.h>

#include "base/buf.h"
#include "core/error.h"

enum table { SANDBOXES, SNAPSHOTS, CONSOLES, FACTS, TABLES };

typedef void db_row_fn(
    void *arg, const char *id, json_t *record, const struct buf *data);

void db_open(void);
void db_close(void);

/* db_put() uses up record.  Its data is optional. */
const struct error *db_put(
    enum table table, const char *id, json_t *record, const struct buf *data);
const struct error *db_delete(enum table table, const char *id);

/* All the writes between these two or, if commit is 0 or fails, none. */
void db_begin(void);
const struct error *db_end(int commit);

/* Syncing this file makes all that has been written outlive the host too. */
#define DB_JOURNAL "/state.db-wal"

/*
 * Emptying it waits for the disk.  fn is told at each write when that is due,
 * and may only note it.  One that is left for too long is emptied by a write.
 */
extern void (*db_on_long_journal)(void);
void db_empty_journal(void);

/* Every row in the order of its first writing, or only that of id. */
void db_read(enum table table, const char *id, db_row_fn *fn, void *arg);

#endif
