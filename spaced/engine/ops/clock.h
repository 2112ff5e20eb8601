#ifndef CLOCK_H
#define CLOCK_H

/* Keeping running guests' wall clocks with the host's. */

void clocks_start(void);

/* Tell every running guest the time now. */
void clocks_set(void);

#endif
