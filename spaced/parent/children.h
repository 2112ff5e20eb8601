#ifndef CHILDREN_H
#define CHILDREN_H

#include "peer.h"
#include "setup.h"
#include "state.h"

/* Start every child and introduce them.  Returns the engine's channel. */
struct peer *children_start(const struct state *state,
    const struct setup *setup, int audit_log, const struct peer_ops *engine);

/* End every child and wait for it.  The engine's channel is freed. */
void children_stop(void);

/* Collect the dead.  Returns whether a child, not just a VMM, was among them.
 */
int children_reap(void);

void children_send_log(int audit_log);

#endif
