#ifndef POOL_H
#define POOL_H

/* A snapshot's standby cells, and the queue of callers that wait for a cell. */

#include "cell/cell.h"

/* Runs later, once, with either an error or a cell that has no owner yet. */
typedef void pool_fn(void *arg, struct cell *cell, const struct error *error);

void pool_take(struct snapshot *snapshot, pool_fn *fn, void *arg);

/* Start a cell early for a pool_take() that is to come, or stop doing so. */
void pool_expect(struct snapshot *snapshot, const void *arg);
void pool_unexpect(struct snapshot *snapshot, const void *arg);

/* Cancel the pool_take() with this arg.  Returns 1 if it was still waiting. */
int pool_withdraw(struct snapshot *snapshot, const void *arg);

/* Keep so many standbys, by demand, as far as the limits allow. */
void pool_keep(
    struct snapshot *snapshot, unsigned int least, unsigned int most);

/* How many standbys the pool is after at present, and how many are ready. */
unsigned int pool_wanted(const struct snapshot *snapshot);
unsigned int pool_standbys(const struct snapshot *snapshot);

/* The bytes that the limits leave for standbys, which can be negative. */
struct room {
	int64_t memory, disk;
};
extern struct room (*pools_budget)(void);

/* How often pool_take() found no standby ready, and how often it found some. */
extern json_int_t pool_misses, pool_hits;

/* Grow or shrink the pools soon, since the limits or their use have changed. */
void pools_review(void);

/* Whether every standby that is wanted, and fits, is ready. */
int pools_settled(void);

#endif
