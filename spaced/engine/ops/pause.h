#ifndef PAUSE_H
#define PAUSE_H

/* Pausing sandboxes, in memory or to disk, and resuming them. */

#include "sandbox/op.h"

void pause_request(struct request *request);
void resume_start(struct op *op);

/* Save the sandbox's cell, for op->wake to resume.  Failure leaves it as it
 * was. */
void save_start(struct op *op);

/* Queue such a save, of the daemon's own.  fn is given the sandbox. */
void save_submit(struct sandbox *sandbox, enum op_kind kind,
    enum sandbox_wake wake, const char *reason, done_fn *fn);

/* Let a VM that was paused in memory run again. */
void unpause_start(struct op *op);

/* A callback (call.h) that ends an operation, which has resumed the guest. */
void pause_settle(void *op, struct reply *reply);

#endif
