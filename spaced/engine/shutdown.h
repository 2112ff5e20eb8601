#ifndef SHUTDOWN_H
#define SHUTDOWN_H

/* Save every sandbox, end every cell, and run done. */
void shutdown_begin(void (*done)(void));

/* From then on nothing may be begun unasked. */
int shutdown_has_begun(void);

/* How many sandboxes it could keep only the disks of. */
unsigned int shutdown_unsaved(void);

#endif
