#ifndef DISKWATCH_H
#define DISKWATCH_H

/* Pausing sandboxes while disk space is short, and resuming them afterwards. */

#include "sandbox/sandbox.h"

void diskwatch_start(void);

/* Its VMM has stopped a sandbox's VM, since a write found no space. */
void diskwatch_stalled(struct sandbox *sandbox);

/* Why no VM can safely run at all, or NULL.   */
const struct error *diskwatch_forbids_running(void);

#endif
