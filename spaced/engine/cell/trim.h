#ifndef TRIM_H
#define TRIM_H

/* Freeing the blocks of unused layers that nobody can see any more. */

/* A layer's trim_at has been set. */
void trim_schedule(void);

/* Give up what is under way, and begin no more. */
void trim_stop(void);

#endif
