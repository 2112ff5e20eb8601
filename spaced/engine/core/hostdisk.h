#ifndef HOSTDISK_H
#define HOSTDISK_H

/* Free space on the file system that holds the state folder. */

#include "base/space.h"
#include "core/error.h"

struct space hostdisk_measure(void);

/* NULL if so many bytes can be written without touching the reserve. */
const struct error *hostdisk_lacks(uint64_t bytes);

/*
 * Likewise, but half of the reserve may be used.  This is for a rollback and
 * the like, which may be the only way to free what a guest has taken.
 */
const struct error *hostdisk_lacks_rescue(uint64_t bytes);

/* What a copy of so many bytes takes: nothing, where files can be cloned. */
uint64_t hostdisk_copy_size(uint64_t bytes);

#endif
