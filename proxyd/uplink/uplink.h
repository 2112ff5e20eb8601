#ifndef UPLINK_H
#define UPLINK_H

#include "peer.h"

/* edge is not listened to while any of these holds. */
enum hold { HOLD_FOR_GRANT = 0x1, HOLD_FOR_AUDIT = 0x2 };

void uplink_hold(enum hold reason, int on);

extern struct peer *keyd;

#endif
