#ifndef RESTART_H
#define RESTART_H

/* Booting a sandbox afresh from its present disk. */

#include "sandbox/op.h"

void restart_start(struct op *op);

/* Boot one whose guest has rebooted, or whose restart a crash cut short. */
void restart_review(struct sandbox *sandbox);

#endif
