#ifndef ENGINE_VMMD_H
#define ENGINE_VMMD_H

/* Work that waits for the disk, which vmmd does so that the engine need not. */

#include "ipc/peer.h"
#include "core/error.h"

void vmmd_discard_layer(uint64_t layer);

/* Make the database's writes so far survive a power cut.  fn may be NULL. */
void vmmd_sync_database(done_fn *fn, void *arg);

/* The handler of VMMD_SYNCED, for the table in cell.c. */
int vmmd_sync_answered(void *arg, struct msg *msg);

/* vmmd takes the channel, for a UID_SAVER or UID_BRIDGE of no cell's. */
void vmmd_start_alone(uint32_t who, int channel);

#endif
