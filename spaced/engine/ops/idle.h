#ifndef IDLE_H
#define IDLE_H

/* Saving sandboxes that nobody uses. */

#include "sandbox/sandbox.h"

void idle_review(struct sandbox *sandbox);
void idle_free(struct sandbox *sandbox);

#endif
