#ifndef KNOWN_H
#define KNOWN_H

/*
 * The hashes of a stored snapshot's pages, as its chunks' indexes have them.  A
 * snapshot that rests on the same layers need not read those to hash them.
 */

#include "manifest.h"

/* All zeros knows nothing. */
struct known {
	struct manifest manifest;
	struct buf *indexes;  /* for each chunk; empty if it cannot be read */
	size_t extent, chunk; /* where the last lookups ended */
};

/* Returns 0, also if that snapshot is not stored, or -1.  Free it either way.
 */
int known_fetch(struct known *known, const char *id);
void known_free(struct known *known);

/* These return NULL if unknown.  Ask in the order of the manifest. */
const struct hash *known_page(
    struct known *known, uint32_t file, uint32_t page);
const struct hash *known_index(struct known *known, const struct chunk *chunk);

#endif
