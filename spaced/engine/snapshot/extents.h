#ifndef EXTENTS_H
#define EXTENTS_H

#include "base/buf.h"
#include "snapshot/layer.h"

#define EXTENTS_RANGES_MAX 8192

/*
 * Add struct block_ranges, in order and apart, outside of which the two disks
 * are the same.  Either layer may be NULL, for a blank disk.
 */
void extents_between(struct layer *a, struct layer *b, struct buf *ranges);

#endif
