#ifndef UPLINK_H
#define UPLINK_H

#include "ipc/peer.h"

/* edge is not listened to while any of these holds. */
enum hold { HOLD_FOR_GRANT = 0x1, HOLD_FOR_AUDIT = 0x2, HOLD_FOR_RATE = 0x4 };

void uplink_hold(enum hold reason, int on);

/* Count so many requests against upstream.request_rate. */
void uplink_charge(int64_t requests);

/* The closed callback of its channels, with the peer's name as arg: exit. */
_Noreturn void uplink_lost(void *name, const char *why);

/* Past so many unsent bytes, the engine is told of no denial and asked nothing.
 */
#define ENGINE_BACKLOG_MAX (256 << 10)

extern struct peer *engine, *keyd;

#endif
