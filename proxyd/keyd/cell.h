#ifndef CELL_H
#define CELL_H

/* The cells, as keyd knows them: an uplink and its groups. */

#include "setup.h"

/* The channel to the engine, which says what each cell may have. */
void cells_init(int sock);

/*
 * Both must last until the next call.  Every uplink that has asked is told; of
 * another setup, only after KEYD_PROCEED.
 */
void cells_update(const struct setup *setup, const struct buf *addresses);
/* Only that credential's secret has changed: tell those that use it. */
void cells_renew(const struct credential *c);
void cells_announce_ca(void);

#endif
