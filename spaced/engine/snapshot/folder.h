#ifndef FOLDER_H
#define FOLDER_H

/* The files of snapshots, and the pins that they need. */

#include "snapshot/snapshot.h"

#define STATE_MAX ((uint64_t)8 << 20) /* of a VM's devices */

/* Whether no layer has that id, nor had it so lately that its folder is left.
 */
int folder_is_free(const char *id);

const struct error *folder_hash_state(
    const struct snapshot *snapshot, uint64_t *hash);

/* Check quickly that this host can load the snapshot, or with cold boot it. */
const struct error *folder_inspect(struct snapshot *snapshot, int cold);
const struct error *folder_damage(const struct snapshot *snapshot,
    const struct layer *layer, enum part part, const char *how);

/* Remove the folders that no record names. */
void folder_sweep_snapshots(void);

/* Have that spare this layer's folder, which is yet to get its record. */
void folder_spare(uint64_t layer);

/* Remove unused pins, unless they are spared while the parent adds some. */
void folder_sweep_pins(void);
void folder_spare_pins(int spare);

/* Sweep if a machine that has gone was the last to use one of its pins. */
void folder_release_pins(const struct machine *machine);

#endif
