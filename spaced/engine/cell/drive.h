#ifndef ENGINE_DRIVE_H
#define ENGINE_DRIVE_H

/* A cell's drives (proto/drive.h), and the layers that they rest on. */

#include "cell/call.h"

/* Connect to them and give them their layers, for a new or an adopted cell. */
void drives_start(struct cell *cell);

/* When the cell has ended. */
void drives_stop(struct cell *cell);

/*
 * Have its disk rest on a layer that was made from it and has been recorded.
 * The drive follows in the background, once that record is durable.
 */
void drive_set_base(struct cell *cell, struct layer *layer);

/* Whether the drive has yet to follow; and a call that ends when it has. */
int drive_is_behind(const struct cell *cell);
void drive_await(struct cell *cell, reply_fn *fn, void *arg);

#endif
