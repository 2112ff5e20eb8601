#ifndef CALL_H
#define CALL_H

/*
 * Asking things of a cell's helpers.  Each call's fn, if there is one, runs
 * exactly once, and before the cell's owner hears that it has ended.  Success
 * means that the cell is still alive.  Waits are in milliseconds; -1 is
 * forever.
 */

#include "ipc/attr.h"
#include "proto/saver.h"
#include "proto/vmmd.h"
#include "cell/cell.h"

#define CALL_WAIT  30000 /* for what takes a healthy guest no time */
#define DRIVE_WAIT (2 * CALL_WAIT + 5000) /* longer than the monitor's own */

struct reply {
	const struct error *error; /* ERROR_VM, TIMEOUT or HELPER; or NULL */
	const void *data;
	size_t len;
	int fd;		 /* set it to -1 to keep it */
	uint32_t status; /* of a command */
};

typedef void reply_fn(void *arg, struct reply *reply);

void call_monitor(struct cell *cell, uint32_t type, const void *data,
    size_t len, int64_t wait, reply_fn *fn, void *arg);

/* These two use up body, which may be NULL. */
void call_agent(struct cell *cell, uint32_t operation, struct buf *body,
    int64_t wait, reply_fn *fn, void *arg);

/* The monitor keeps a duplicate until call_release() of what this returns. */
uint32_t call_dial(struct cell *cell, uint32_t operation, struct buf *body,
    int64_t wait, reply_fn *fn, void *arg);
void call_release(struct cell *cell, uint32_t id);

/* Ask vmmd for a descriptor: by any message, of a file, or of a VMM's view. */
void call_vmmd(struct cell *cell, uint32_t type, const void *data, size_t len,
    reply_fn *fn, void *arg);
void call_open(
    struct cell *cell, enum part part, int writable, reply_fn *fn, void *arg);
void call_peek(struct cell *cell, enum vmm_view view, reply_fn *fn, void *arg);

/* For gateway.c: a serial for keyd to confirm, its confirmation, and a helper.
 */
uint32_t call_expect_keyd(
    struct cell *cell, int64_t wait, reply_fn *fn, void *arg);
void calls_granted(struct cell *cell, uint32_t serial);

/* These two end the cell if the engine is out of descriptors. */
int call_socketpair(struct cell *cell, int pair[2]);
struct peer *call_start_helper(
    struct cell *cell, uint32_t who, const struct peer_ops *ops);

/*
 * Orders for the cell's saver, which is started as needed.  It owns the fds.
 * Ask for a report, or dismiss it, in the same turn of the loop.
 */
void saver_give(struct cell *cell, enum saver_file file, int fd);
void saver_job(struct cell *cell, enum saver_msg job, uint64_t size);
void saver_sync(struct cell *cell, int fd);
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

/* For cell.c. */
void calls_start_monitor(struct cell *cell);
void calls_opened(struct cell *cell, struct msg *msg);
void calls_fail(struct cell *cell);

#endif
