#ifndef CHILDREN_H
#define CHILDREN_H

#include "ipc/peer.h"
#include "setup.h"
#include "state.h"

/*
 * Start every child and introduce them.  Returns the engine's channel; keyd's
 * goes to keys_attach().
 */
struct peer *children_start(const struct state *state,
    const struct setup *setup, int audit_log, const struct peer_ops *engine,
    void (*keyd_broken)(const char *why));

/* For checking a config: keyd alone, as nobody.  Returns its channel. */
int children_start_keyd(const struct setup *setup);

/* After that: start a process that fetches a token.  Returns -1, or its pid. */
pid_t children_start_token(int channel);

/*
 * End every child and wait for it.  Their channels are freed.  audit has grace
 * milliseconds for its last lines: a sync can take many seconds, but a restart
 * must not outlast a node's lease.
 */
#define GRACE_AT_EXIT	 30000
#define GRACE_AT_RESTART 3000
void children_stop(int64_t grace);

/* Collect the dead.  Returns whether a child, not just a VMM, was among them.
 */
int children_reap(void);

void children_send_log(int audit_log);
void children_send_access(const struct setup *setup);
void children_send_store_key(const struct setup *setup);

/* Have a confined api and cluster look at their certificates, as in setup.h. */
int children_try_tls(const struct setup *setup, char error[CONFIG_ERROR_SIZE]);

#endif
