#ifndef FOLDER_H
#define FOLDER_H

/* The files of snapshots, and the pins that they need. */

#include "snapshot/snapshot.h"

#define STATE_MAX ((uint64_t)8 << 20) /* of a VM's devices */

/* Open a snapshot's file, or with "." its folder.  O_CREAT makes the folder. */
int folder_open(struct snapshot *snapshot, const char *file, int flags);

/* Fill in the sizes and the state's hash, for the snapshot's record. */
const struct error *folder_measure(struct snapshot *snapshot);

/* Check quickly that this host can load the snapshot, or with cold boot it. */
const struct error *folder_inspect(struct snapshot *snapshot, int cold);
const struct error *folder_damage(
    const struct snapshot *snapshot, enum part part, const char *how);

/* Remove the folders that no record names. */
void folder_sweep_snapshots(void);

/* Remove unused pins, unless they are spared while the parent adds some. */
void folder_sweep_pins(void);
void folder_spare_pins(int spare);

#endif
