#ifndef DISCARD_H
#define DISCARD_H

#include <stdint.h>

/* Remove a snapshot's folder, in the background. */
void discard_snapshot(uint64_t snapshot);

/* Return once all have been removed. */
void discard_finish(void);

#endif
