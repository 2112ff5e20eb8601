#ifndef REWIND_H
#define REWIND_H

/* exec --rewind: a checkpoint, and then keeping or undoing what came after. */

#include "sandbox/sandbox.h"

void rewind_begin(struct request *request);
void rewind_end(struct request *request);

/* The connection is closing, so its command has failed. */
void rewind_abandon(struct conn *conn);

/* Return to the checkpoint, if any, since spaced is stopping or has crashed. */
void rewind_interrupt(struct sandbox *sandbox, const char *reason);
void rewind_recover(struct sandbox *sandbox);

#endif
