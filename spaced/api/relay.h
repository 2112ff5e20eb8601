#ifndef RELAY_H
#define RELAY_H

/* An exchange that a guest answers, through its cell's bridge. */

#include "exchange.h"
#include "protocol.h"

/*
 * Add what there is of the job's input to out.  Returns 1 once that is all, 0
 * if more may come, or -1 with the exchange failed.
 */
typedef int input_fn(struct exchange *x, struct buf *out);

/* Whether it may share a connection to a port with the requests around it. */
int relay_may_share(const struct exchange *x);

/* Have the engine open a stream with args, which are used up, for that job. */
void relay_open(struct exchange *x, uint32_t type, struct buf *args,
    const struct job_start *job, input_fn *input);

/*
 * After relay_open(): if the job succeeds, keep its answer back and run fn. The
 * stream stays open until the answer is given, with a status of the caller's.
 */
void relay_hold(struct exchange *x, step_fn *fn);
void relay_reply_held(struct exchange *x, unsigned int status);

/* The job's channel has come, and is the relay's. */
void relay_start(struct exchange *x, int channel);

/* There may be more input, or room for output. */
void relay_feed(struct exchange *x);
void relay_resume(struct exchange *x);

/* Seccomp has killed a helper of the cell.  Any later failure names it. */
void relay_note_kill(struct exchange *x, const char *text);

void relay_end(struct exchange *x);

/* Free a relay that a connection has kept, or NULL. */
void relay_free(struct relay *kept);

#endif
