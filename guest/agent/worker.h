#ifndef WORKER_H
#define WORKER_H

/* The operations that block.  Each gets a child of its own. */

#include <sys/types.h>

#include "conn.h"

#define WORKER_SOCK   3 /* the connection, in a worker */
#define WORKER_FOLDER "/run/spaced-agent"

void worker_start(struct conn *conn, const struct attrs *request,
    void (*fn)(const struct attrs *));

/* In a worker, which ends if its client has gone. */
void worker_send(uint32_t type, const void *data, size_t len);
_Noreturn void worker_finish(uint32_t type, const void *data, size_t len);
_Noreturn void worker_fail(int error, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* A socket that listens at path, or that is connected to it. */
int worker_unix(const char *path, int listening);

/* Copy bytes both ways between the client and sock. */
void worker_relay(int sock);

void worker_put(struct conn *conn, const struct attrs *request);
void worker_get(struct conn *conn, const struct attrs *request);
void worker_connect(struct conn *conn, const struct attrs *request);
void worker_sync(struct conn *conn, const struct attrs *request);

/* A child has ended, which may or may not be a worker. */
void worker_reaped(pid_t pid);

/* Take their connections from the workers, so that they tidy up and end. */
void worker_reset_all(void);

#endif
