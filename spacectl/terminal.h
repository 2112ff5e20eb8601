#ifndef TERMINAL_H
#define TERMINAL_H

/* The user's terminal.  Calls return 0, or -1 if there is none. */

#include "base/buf.h"

/* Add its ROWS and COLS to attrs. */
int terminal_size(struct buf *attrs);

/* With keep_interrupt, its keys still raise SIGINT and SIGQUIT. */
int terminal_raw(int keep_interrupt);
void terminal_restore(void);

#endif
