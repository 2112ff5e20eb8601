#ifndef CAPTURE_H
#define CAPTURE_H

/* Making a snapshot of a cell.  These keep the promises of calls (call.h). */

#include "cell/call.h"

#define CAPTURE_LAST  0x1 /* if all goes well, leave a running cell paused */
#define CAPTURE_DISKS 0x2 /* leave out its memory */
#define CAPTURE_FLUSH 0x4 /* have the guest flush, even for a temporary one */

/*
 * Publish the cell's state as snapshot, a new one that the caller holds.  Its
 * disk is synced, and so is the rest unless it is SNAPSHOT_TEMPORARY.  After a
 * power cut such a one's disk boots, and sums tell whether its memory is whole.
 *
 * An inspector's gets only its
 * attachments' contents, and is not published.
 */
void capture(struct cell *cell, struct snapshot *snapshot, int flags,
    reply_fn *fn, void *arg);

/* Sync the database. */
void capture_commit(struct cell *cell, reply_fn *fn, void *arg);

#endif
