#ifndef STORE_H
#define STORE_H

/* Sandboxes in the database. */

#include "sandbox.h"

/* Returns NULL, or why it failed. */
const char *store_sandbox(const struct sandbox *sandbox);

/* Read them all, and adopt their cells. */
void store_load(void);

#endif
