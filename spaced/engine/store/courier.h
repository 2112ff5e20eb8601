#ifndef ENGINE_COURIER_H
#define ENGINE_COURIER_H

/* Jobs for the two courier processes.  Each courier does one job at a time. */

#include "ipc/msg.h"
#include "proto/courier.h"
#include "snapshot/snapshot.h"

enum courier { SENDER, FETCHER, COURIERS };

/* After ERROR_UNAVAILABLE, any other job would have failed too. */
typedef void courier_fn(const struct error *error, const struct msg *reply);

void courier_use(enum courier who, int channel);

int store_is_configured(void);
int courier_is_busy(enum courier who);

/* The field of machine that holds a file's pin, or NULL for no such volume. */
uint64_t *courier_pin(struct machine *machine, enum cargo file);

/*
 * Give a courier a snapshot's files, and those of its pins that are not in
 * skip.  On failure this gives no file, sets errno and returns -1.
 */
int courier_give_files(enum courier who, struct snapshot *snapshot, int flags,
    const struct courier_found *skip);

/* Likewise, all that the sender needs of a snapshot whose layers are indexed.
 */
int courier_give_snapshot(struct snapshot *snapshot);

/* The fetcher takes over fd.  An fd of -1 is ignored. */
void fetcher_give(enum courier_msg type, int fd, uint64_t number);

/* record may be NULL.  fn runs later, once. */
void courier_start(enum courier who, enum courier_msg type,
    const struct courier_job *job, const struct buf *record, courier_fn *fn);

#endif
