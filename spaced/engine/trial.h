#ifndef TRIAL_H
#define TRIAL_H

/* exec --rewind: a checkpoint, and a client's verdict on what came after it. */

#include "sandbox.h"

/* Each answers its request, in time. */
void trial_begin(struct request *request);
void trial_judge(struct request *request);

/* The connection is closing, so its trial has failed. */
void trial_abandon(struct conn *conn);

/* The verdict will never come, so return to the checkpoint. */
void trial_interrupt(struct sandbox *sandbox, const char *reason);

/* At start: return to the checkpoint of a trial that a crash cut short. */
void trial_recover(struct sandbox *sandbox);
int trial_is_recovering(const struct sandbox *sandbox);

/* There is no going back to that checkpoint any more. */
void trial_cancel(struct sandbox *sandbox, const char *reason);

#endif
