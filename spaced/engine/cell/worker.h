#ifndef WORKER_H
#define WORKER_H

/* A saver that belongs to no cell.  It is started as needed. */

#include "cell/saver.h"

/* culprit is 1 + the layer of the last job's stack that is to blame, or 0. */
typedef void worker_fn(void *arg, const struct error *error, size_t culprit);

/* All zeros is one that is not running. */
struct worker {
	struct orders orders;
	struct event *refusal;
	worker_fn *fn;
	void *arg;
};

struct orders *worker_orders(struct worker *w);

/* fn runs later, once all orders are done or one has failed, which stops it. */
void worker_await(struct worker *w, worker_fn *fn, void *arg);
void worker_stop(struct worker *w);

#endif
