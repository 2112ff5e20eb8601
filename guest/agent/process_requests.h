#ifndef PROCESS_REQUESTS_H
#define PROCESS_REQUESTS_H

/* The operations on commands.  Each answers conn, at once or later. */

#include "conn.h"

void process_exec(struct conn *conn, const struct attrs *request);
void process_attach(struct conn *conn, const struct attrs *request);
void process_output(struct conn *conn, const struct attrs *request);
void process_feed(struct conn *conn, const struct attrs *request);
void process_wait(struct conn *conn, const struct attrs *request);
void process_kill(struct conn *conn, const struct attrs *request);
void process_list(struct conn *conn, const struct attrs *request);

#endif
