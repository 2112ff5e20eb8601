#ifndef POOL_H
#define POOL_H

/* Standby cells of a snapshot, and the queue of those who wait for one. */

#include "cell/cell.h"

/* Runs later, once, with a cell that has no owner yet or with the reason. */
typedef void pool_fn(void *arg, struct cell *cell, const struct error *error);

void pool_take(struct snapshot *snapshot, pool_fn *fn, void *arg);

/* Returns 1 if that one was waiting, and its fn now never runs. */
int pool_withdraw(struct snapshot *snapshot, const void *arg);

/* Keep that many standbys, as far as the limits allow. */
void pool_set_target(struct snapshot *snapshot, unsigned int target);
unsigned int pool_standbys(const struct snapshot *snapshot);

/* What the limits leave for standbys, which can be less than nothing. */
struct room {
	int64_t memory, disk;
};
extern struct room (*pools_budget)(void);

/* How many were wanted when no standby was ready, and when one was. */
extern json_int_t pool_misses, pool_hits;

/* Look at the limits again. */
void pools_review(void);

/* Whether every standby that is wanted, and fits, is ready. */
int pools_settled(void);

#endif
