#ifndef CALL_H
#define CALL_H

/*
 * Calls are requests to a cell's helpers.  A call's fn, if not NULL, runs
 * exactly once, and before the owner hears that the cell has ended.  Success
 * means that the cell is still alive.  Waits are in ms, and -1 is forever.
 */

#include "ipc/attr.h"
#include "proto/vmmd.h"
#include "cell/cell.h"
#include "cell/saver.h"

#define CALL_WAIT  30000 /* for what a healthy guest does at once */
#define DRIVE_WAIT (2 * CALL_WAIT + 5000) /* longer than the monitor's own */

struct reply {
	const struct error *error; /* ERROR_VM, TIMEOUT or HELPER; or NULL */
	const void *data;
	size_t len;
	int fd;		 /* the callback sets this to -1 to keep the fd */
	uint32_t status; /* of a command */
};

typedef void reply_fn(void *arg, struct reply *reply);

void call_monitor(struct cell *cell, uint32_t type, const void *data,
    size_t len, int64_t wait, reply_fn *fn, void *arg);

/* call_agent() and call_dial() free body, which may be NULL. */
void call_agent(struct cell *cell, uint32_t operation, struct buf *body,
    int64_t wait, reply_fn *fn, void *arg);

/* Open a stream.  The monitor keeps a copy until call_release() of the id. */
uint32_t call_dial(struct cell *cell, uint32_t operation, struct buf *body,
    int64_t wait, reply_fn *fn, void *arg);
void call_release(struct cell *cell, uint32_t id);

typedef void output_fn(void *arg, const void *data, size_t len);

/* A call to the agent with no time limit, and with bytes that pass unread. */
struct transfer {
	uint32_t type; /* MONITOR_LISTEN, FETCH or FEED */
	uint32_t operation;
	uint64_t most;	   /* bytes of output */
	int file;	   /* which the call closes; -1 for LISTEN */
	output_fn *output; /* for LISTEN */
};

void call_transfer(struct cell *cell, const struct transfer *transfer,
    struct buf *body, reply_fn *fn, void *arg);

/* Ask vmmd for a descriptor.  call_open() and call_peek() are shorthands. */
void call_vmmd(struct cell *cell, uint32_t type, const void *data, size_t len,
    reply_fn *fn, void *arg);
void call_open(
    struct cell *cell, enum part part, int writable, reply_fn *fn, void *arg);
void call_peek(struct cell *cell, enum vmm_view view, reply_fn *fn, void *arg);

/*
 * A call that is answered by call_redeem(), which frees the ticket.  That may
 * come after the cell has gone, so it suits work that is not the cell's own.
 */
void *call_ticket(struct cell *cell, reply_fn *fn, void *arg);
done_fn call_redeem;

/* For gateway.c: wait for keyd to confirm the serial that this returns. */
uint32_t call_expect_keyd(
    struct cell *cell, int64_t wait, reply_fn *fn, void *arg);
void calls_granted(struct cell *cell, uint32_t serial);

/* These two end the cell if the engine is out of descriptors. */
int call_socketpair(struct cell *cell, int pair[2]);
struct peer *call_start_helper(
    struct cell *cell, uint32_t who, const struct peer_ops *ops);

/*
 * The cell's saver, which is started as needed; NULL if the cell is ending. Ask
 * for a report, or dismiss it, in the same turn of the loop as its orders.
 */
struct peer *saver_of(struct cell *cell);
void saver_report(struct cell *cell, reply_fn *fn, void *arg);
void saver_dismiss(struct cell *cell);
int savers_are_at_work(void);

/* From now on, empty the database's journal while no saver is at work. */
void journal_start(void);

/*
 * Pass a stream to the cell's bridge, starting the bridge if need be.  Returns
 * the job's channel, or -1 if there are too many jobs.  The caller keeps sock.
 */
int bridge_job(struct cell *cell, int sock);

/* The same with a new bridge, which is no cell's and ends with that one job. */
int bridge_lone_job(const char *client, int sock);

/* For cell.c. */
void calls_start_monitor(struct cell *cell);
void calls_opened(struct cell *cell, struct msg *msg);
void calls_fail(struct cell *cell);

#endif
