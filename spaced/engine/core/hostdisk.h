#ifndef HOSTDISK_H
#define HOSTDISK_H

/* Free space on the file system that holds the state folder. */

#include "base/space.h"
#include "core/error.h"

struct space hostdisk_measure(void);

/* Fail unless so many bytes can be written without touching the reserve. */
const struct error *hostdisk_lacks(uint64_t bytes);

/*
 * As hostdisk_lacks(), but half of the reserve may be used.  This is for a
 * rollback or a restart, which may be the only way to free a guest's space.
 */
const struct error *hostdisk_lacks_rescue(uint64_t bytes);

#endif
