#ifndef DISCARD_H
#define DISCARD_H

#include <stdint.h>

/* In the background, sync the database and remove a snapshot's folder. */
void discard_snapshot(uint64_t snapshot);

/* Return once all have been removed. */
void discard_finish(void);

#endif
