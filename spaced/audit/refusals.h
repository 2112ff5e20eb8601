#ifndef REFUSALS_H
#define REFUSALS_H

/* The engine's "refuse" events, which anyone can cause. */

#include <jansson.h>

/* As writer_add(). */
void refusals_add(json_t *event);

/* Before exit. */
void refusals_finish(void);

#endif
