#ifndef DISCARD_H
#define DISCARD_H

#include <stdint.h>

#include "ipc/peer.h"

/* In the background, sync the database and remove a snapshot's folder. */
void discard_snapshot(uint64_t snapshot);

/* In the background, sync the database, and answer with VMMD_SYNCED. */
void discard_sync(struct peer *engine);

/* Return once all have been removed. */
void discard_finish(void);

#endif
