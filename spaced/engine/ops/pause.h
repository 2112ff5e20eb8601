#ifndef PAUSE_H
#define PAUSE_H

/* Pausing sandboxes, in memory or to disk, and resuming them. */

#include "sandbox/sandbox.h"

/* Each answers its request, in time. */
void pause_request(struct request *request);
void pause_resume(struct request *request);

/* Resume the saved sandbox that a request needs, and then try that again. */
void pause_wake(struct request *request);

/* Resume those that were saved when the daemon stopped. */
void pause_wake_all(void);

/* Save a busy sandbox that has a cell.  On failure it goes on as it was. */
void pause_save(struct sandbox *sandbox, enum sandbox_wake wake, uid_t uid,
    const char *reason, done_fn *fn, void *arg);

/* Pause a running sandbox unasked, even if it is busy. */
void pause_halt(
    struct sandbox *sandbox, enum sandbox_wake wake, const char *reason);

/* Resume a sandbox that waited for room, and is not busy. */
void pause_release(struct sandbox *sandbox);

/* Bring an adopted VM into line with its sandbox's record. */
void sync_vm_state(struct sandbox *sandbox);

#endif
