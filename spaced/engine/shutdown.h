#ifndef SHUTDOWN_H
#define SHUTDOWN_H

/* Save every sandbox, end every cell, and run done. */
void shutdown_begin(void (*done)(void));

/* From then on nothing may be begun unasked. */
int shutdown_has_begun(void);

#endif
