#ifndef EXTENTS_H
#define EXTENTS_H

#include "base/ranges.h"
#include "snapshot/layer.h"

/*
 * Fill an empty set with blocks, outside of which the two disks are the same.
 * Either layer may be NULL, for a blank disk.
 */
void extents_between(struct layer *a, struct layer *b, struct ranges *blocks);

#endif
