#ifndef STORE_H
#define STORE_H

/* Sandboxes in the database. */

#include "sandbox.h"

/* Returns NULL, or why it failed. */
const char *store_sandbox(const struct sandbox *sandbox);

/* Read them all, and adopt their cells. */
void store_load(void);

/* Its record; and a sandbox from one, or NULL if that is damaged. */
json_t *store_record(const struct sandbox *sandbox);
struct sandbox *store_import(
    const char *id, json_t *record, const struct buf *env);

#endif
