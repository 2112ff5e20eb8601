#ifndef CAPTURE_H
#define CAPTURE_H

/* Making a snapshot of a cell.  All are calls (call.h). */

#include "cell/call.h"

#define CAPTURE_LAST 0x1 /* if all goes well, leave a running cell paused */

/*
 * Publish the cell's state as snapshot, a new one that the caller holds.  Its
 * files are synced, unless it is SNAPSHOT_TEMPORARY.
 */
void capture(struct cell *cell, struct snapshot *snapshot, int flags,
    reply_fn *fn, void *arg);

/* Have the cell's saver sync the database.  Dismiss it afterwards. */
void capture_commit(struct cell *cell, reply_fn *fn, void *arg);

/*
 * Likewise, and first all of a passing snapshot but its memory.  After a power
 * cut its disk then boots, and its hashes tell whether its memory is whole.
 */
void capture_commit_disk(
    struct cell *cell, struct snapshot *snapshot, reply_fn *fn, void *arg);

#endif
