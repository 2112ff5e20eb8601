#ifndef SHUTDOWN_H
#define SHUTDOWN_H

/* Stopping in good order. */

/* Save every sandbox, end every cell, and run done. */
void shutdown_begin(void (*done)(void));

/* A sandbox has changed, which may let the stop go on. */
void shutdown_review(void);

#endif
