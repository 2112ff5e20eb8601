#ifndef DISPATCH_H
#define DISPATCH_H

#include "ipc/peer.h"

/* Start taking edge's messages. */
void dispatch_init(int sock);

/* The handler of KEYS_LEAF. */
int dispatch_leaf(void *arg, struct msg *msg);

#endif
