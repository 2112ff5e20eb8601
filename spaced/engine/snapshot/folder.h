#ifndef FOLDER_H
#define FOLDER_H

/* The files of snapshots, and the pins that they need. */

#include "snapshot/snapshot.h"

#define STATE_MAX ((uint64_t)8 << 20) /* of a VM's devices */

/* Open a file in its folder, which O_CREAT makes; "." is the folder itself. */
int folder_open(struct snapshot *snapshot, const char *file, int flags);

/* Note the sizes and the hash that its record is to hold. */
const struct error *folder_measure(struct snapshot *snapshot);

/* Whether this host can load it, or with cold boot it, as a glance shows. */
const struct error *folder_inspect(struct snapshot *snapshot, int cold);
const struct error *folder_damage(
    const struct snapshot *snapshot, enum part part, const char *how);

/* Remove the folders that no record names. */
void folder_sweep_snapshots(void);

/* Remove the pins that nothing needs; not while the parent is adding some. */
void folder_sweep_pins(void);
void folder_spare_pins(int spare);

#endif
