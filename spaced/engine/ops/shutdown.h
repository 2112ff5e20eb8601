#ifndef SHUTDOWN_H
#define SHUTDOWN_H

#include "sandbox/sandbox.h"

/* Save every sandbox, end every cell, and run done. */
void shutdown_begin(void (*done)(void));

/* From then on nothing may be begun unasked. */
int shutdown_has_begun(void);

/* That sandbox's VM has ended, which during a stop means that it is unsaved. */
void shutdown_note_failure(const struct sandbox *sandbox, const char *reason);

/* How many sandboxes it could keep only the disks of. */
unsigned int shutdown_unsaved(void);

#endif
