#ifndef REWIND_H
#define REWIND_H

/* exec --rewind: a checkpoint, and a client's verdict on what came after it. */

#include "sandbox/sandbox.h"

/* Each answers its request, in time. */
void rewind_begin(struct request *request);
void rewind_end(struct request *request);

/* The connection is closing, so its trial has failed. */
void rewind_abandon(struct conn *conn);

/* The verdict will never come, so return to the checkpoint. */
void rewind_interrupt(struct sandbox *sandbox, const char *reason);

/* At start: return to the checkpoint of a trial that a crash cut short. */
void rewind_recover(struct sandbox *sandbox);
int rewind_is_recovering(const struct sandbox *sandbox);

/* There is no going back to that checkpoint any more. */
void rewind_cancel(struct sandbox *sandbox, const char *reason);

#endif
