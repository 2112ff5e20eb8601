#ifndef DAMAGE_H
#define DAMAGE_H

/* Marks: how a node that finds a chunk damaged or missing tells the others. */

#include "manifest.h"
#include "names.h"

int damage_list(struct names *marks);

/* Mark those of an array of chunks' ids that have no mark yet. */
int damage_mark(const struct names *marks, const struct buf *ids);

/*
 * Returns 1 if nothing is known against a stored snapshot, or 0 with trouble()
 * for what is wrong with it, or -1.  Free its manifest in each case.
 */
int damage_examine(
    const struct names *marks, const char *id, struct manifest *m);

#endif
