#ifndef ADDRESSES_H
#define ADDRESSES_H

#include "ipc/peer.h"

/*
 * Send keyd the host's own addresses, now and whenever they change; NULL stops
 * that.  Failure is fatal: a guest must never be let through to one of them.
 */
void addresses_report_to(struct peer *keyd);

#endif
