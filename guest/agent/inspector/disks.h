#ifndef DISKS_H
#define DISKS_H

/*
 * Mounting an inspector's disks, as an AGENT_INSPECT asks.  Each returns NULL,
 * or what could not be mounted, with errno.
 */

#include "ipc/attr.h"

const char *disks_mount_volume(const struct attrs *request);
const char *disks_mount_snapshot(const struct attrs *request);

/* This one gives compare.c its trees. */
const char *disks_mount_pair(const struct attrs *request);

#endif
