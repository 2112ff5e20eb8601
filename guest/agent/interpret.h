#ifndef INTERPRET_H
#define INTERPRET_H

/* The way to the code interpreter, which is interpreter.py. */

#include "conn.h"

/* At boot: put the script where a template's setup can run it. */
void interpret_init(void);

void interpret_open(struct conn *conn, const struct attrs *request);

#endif
