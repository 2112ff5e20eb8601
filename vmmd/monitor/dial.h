#ifndef DIAL_H
#define DIAL_H

/* Connections to the agent, each known by the id of the engine's call. */

#include "ipc/peer.h"

/* For MONITOR_CALL and its kin.  The answer goes to engine. */
void dial_start(struct peer *engine, struct msg *msg);
void dial_release(uint32_t id);

/* Whether this monitor has ever reached the agent. */
int dial_has_connected(void);

/* The VM is about to vanish, and will not say so to those who read from it. */
void dial_shutdown_all(void);

#endif
