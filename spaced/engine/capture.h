#ifndef CAPTURE_H
#define CAPTURE_H

#include "call.h"

/*
 * Freeze and pause the cell, and publish its state as snapshot, a new one that
 * the caller holds.  It is a call (call.h), and leaves the cell paused.
 */
void capture(
    struct cell *cell, struct snapshot *snapshot, reply_fn *fn, void *arg);

#endif
