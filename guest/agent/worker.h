#ifndef WORKER_H
#define WORKER_H

/* The operations that block.  Each gets a child of its own. */

#include <sys/types.h>

#include "conn.h"

void worker_put(struct conn *conn, const struct attrs *request);
void worker_get(struct conn *conn, const struct attrs *request);
void worker_connect(struct conn *conn, const struct attrs *request);
void worker_sync(struct conn *conn, const struct attrs *request);

/* A child has ended, which may or may not be a worker. */
void worker_reaped(pid_t pid);

/* Take their connections from the workers, so that they tidy up and end. */
void worker_reset_all(void);

#endif
