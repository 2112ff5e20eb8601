#ifndef GUEST_H
#define GUEST_H

/* What the engine itself asks of the agent, as calls (call.h). */

#include "cell/call.h"

#define GUEST_REHEARSE 0x1 /* leave the workload frozen */
#define GUEST_SYNC     0x2 /* leave a disk that can be booted cold */

/* Tell the guest which sandbox it is.  name may be empty and env NULL. */
void guest_claim(struct cell *cell, const char *id, const char *name,
    const struct buf *env, int flags, reply_fn *fn, void *arg);

/*
 * Give the guest the gateway's CA, and return 1, unless it has one that the
 * config still lists.  A claim does so too.
 */
int guest_trust(struct cell *cell);

/* Have a running guest bring its clock into line with the host's. */
void guest_tell_time(struct cell *cell);

/* argv ends with NULL.  Returns the command's token. */
uint64_t guest_run(struct cell *cell, const char *const argv[], int flags,
    int64_t wait, reply_fn *fn, void *arg);

/*
 * Freeze the workload, if the agent answers, and pause the VM; or undo both.  A
 * VM that cannot be resumed is ended, and a VM with is_held set stays paused.
 */
void guest_pause(struct cell *cell, int flags, reply_fn *fn, void *arg);
void guest_resume(struct cell *cell, reply_fn *fn, void *arg);

/*
 * Pause the VM until is_held is cleared.  The agent is not asked, since it
 * could stall while the guest fills the disk.  A VM that will not pause is
 * ended.
 */
void guest_hold(struct cell *cell, reply_fn *fn, void *arg);

/*
 * Have the guest write out its caches, even if it is paused, and then pause it.
 * After this or GUEST_SYNC, the reply's status is 1 if the guest did sync.
 */
void guest_flush(struct cell *cell, reply_fn *fn, void *arg);

/* Whether its VM stands still with writes that are only in its memory. */
int guest_is_unflushed(const struct cell *cell);

/* Kill the command that was started with token, and its process group. */
void guest_kill(struct cell *cell, uint64_t token);

#endif
