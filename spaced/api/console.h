#ifndef CONSOLE_H
#define CONSOLE_H

/* The web console's fixed files, at /ui/. */

#include "exchange.h"

/* Read them from beside this program, before it is confined. */
void console_load(void);

/* Returns whether the request was for one, and so has been answered. */
int console_dispatch(struct exchange *x);

#endif
