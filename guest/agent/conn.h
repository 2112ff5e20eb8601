#ifndef CONN_H
#define CONN_H

/* The host's connections.  Each carries one operation. */

#include <bsd/sys/queue.h>

#include <stdarg.h>

#include "ipc/attr.h"
#include "ipc/peer.h"

struct conn;
struct process;

/* The request lasts only for the call, and conn until it is finished. */
typedef void conn_open_fn(
    struct conn *conn, uint32_t type, const struct attrs *request);

/* For an operation that goes on after its opening. */
struct conn_ops {
	/* Returning -1 closes the connection. */
	int (*message)(struct conn *conn, const struct msg *msg);
	void (*drained)(struct conn *conn);
	/* It is finished or lost, and must not be used again. */
	void (*detached)(struct conn *conn);
};

struct conn {
	LIST_ENTRY(conn) entry;
	int sock;
	struct event *opening;
	struct buf request;
	struct peer *peer; /* owns sock, once there is one */
	const struct conn_ops *ops;

	/* These are for process.c and process_requests.c. */
	LIST_ENTRY(conn) watchers;
	struct process *process;
	int attached;	   /* it takes output, not just the exit */
	int feeding;	   /* it gives input, though it is not attached */
	size_t uncredited; /* bytes of its input */
};

void conn_listen(int sock, conn_open_fn *fn);

void conn_watch(struct conn *conn, const struct conn_ops *ops);
void conn_send(struct conn *conn, uint32_t type, const void *data, size_t len);
void conn_send_number(
    struct conn *conn, uint32_t type, uint32_t key, uint64_t n);

/* These finish the operation.  What has been sent is still delivered. */
void conn_finish(
    struct conn *conn, uint32_t type, const void *data, size_t len);
void conn_ok(struct conn *conn);
void conn_error(struct conn *conn, int error, const char *fmt, ...)
    PRINTF_LIKE(3, 4);

/* Add the body of an AGENT_ERROR. */
void conn_error_body(struct buf *body, int error, const char *fmt, va_list ap)
    PRINTF_LIKE(3, 0);

/* Forget a connection on which nothing was sent, and return its socket. */
int conn_release(struct conn *conn);

/* Reset each connection whose operation has begun. */
void conn_reset_all(void);

#endif
