#ifndef ENGINE_COURIER_H
#define ENGINE_COURIER_H

/* Giving the couriers their jobs, each one at a time. */

#include "ipc/msg.h"
#include "proto/courier.h"
#include "snapshot/snapshot.h"

enum courier { SENDER, FETCHER, COURIERS };

/* After ERROR_UNAVAILABLE, any other job would have failed too. */
typedef void courier_fn(const struct error *error, const struct msg *reply);

void courier_use(enum courier who, int channel);

/* Whether this daemon has a store. */
int store_is_configured(void);
int courier_is_busy(enum courier who);

/* The pin that is that file of a machine, or NULL if it has no such volume. */
uint64_t *courier_pin(struct machine *machine, enum cargo file);

/*
 * Open a snapshot's files and, unless they are in skip, its pins, and give them
 * to a courier: all, or with errno none.
 */
int courier_give_files(enum courier who, struct snapshot *snapshot, int flags,
    const struct courier_found *skip);

/* The courier owns fd. */
void courier_give(
    enum courier who, enum courier_msg type, int fd, uint64_t number);

/* record is optional.  fn runs later, once. */
void courier_start(enum courier who, enum courier_msg type,
    const struct courier_job *job, const struct buf *record, courier_fn *fn);

#endif
