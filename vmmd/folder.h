#ifndef FOLDER_H
#define FOLDER_H

/*
 * A cell's folder, cells/N.  It holds the cell's serial, its parts (machine.h)
 * and the monitor's root.  No other process can add to it or remove from it.
 */

#include <sys/types.h>

#include "proto/vmmd.h"

#define FOLDER_PATH_SIZE 64
#define FOLDER_MONITOR	 "monitor"

const char *folder_path(
    char path[FOLDER_PATH_SIZE], unsigned int cell, const char *file);
int folder_open(unsigned int cell, const char *file, int flags);

int folder_create(unsigned int cell, const struct vmmd_create *create,
    int has_memory, uid_t uid_base);
int folder_remove(unsigned int cell, uid_t uid_base);

/* These two wait for the disk, so they are for a child. */
int folder_sync(unsigned int cell);

/* Rename it to that snapshot's, for the engine.  No process may be left. */
int folder_keep(unsigned int cell, uint64_t snapshot, uid_t uid_base);

/* The VMM's control socket, listening, for the monitor alone to dial. */
int folder_listen(unsigned int cell, uid_t uid_base);

/* These return 0 if there is none. */
uint64_t folder_serial(unsigned int cell);
uint64_t folder_disk_used(unsigned int cell);

#endif
