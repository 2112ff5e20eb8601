#ifndef DETACH_H
#define DETACH_H

/*
 * Go into the background and log to the system log.  The first process waits,
 * and exits 0 at detach_ready() or 1 if the daemon dies before it.
 */
void detach(void);

/* Also tells a service manager, whether or not we have detached. */
void detach_ready(void);

#endif
