#ifndef CAPTURE_H
#define CAPTURE_H

/* Making a snapshot of a cell.  These keep the promises of calls (call.h). */

#include "cell/call.h"

#define CAPTURE_LAST 0x1 /* if all goes well, leave a running cell paused */

/*
 * Save the cell's state into snapshot, which is new and held by the caller, and
 * publish it.  The files are synced, unless the kind is SNAPSHOT_TEMPORARY.
 */
void capture(struct cell *cell, struct snapshot *snapshot, int flags,
    reply_fn *fn, void *arg);

/* Have the cell's saver sync the database.  Call saver_dismiss() afterwards. */
void capture_commit(struct cell *cell, reply_fn *fn, void *arg);

/*
 * As capture_commit(), but first sync a temporary snapshot, less its memory.
 * After a power cut its disk boots, and its hashes show if the memory is whole.
 */
void capture_commit_disk(
    struct cell *cell, struct snapshot *snapshot, reply_fn *fn, void *arg);

#endif
