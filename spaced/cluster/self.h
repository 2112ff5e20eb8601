#ifndef SELF_H
#define SELF_H

/* This node's identity and settings, and the channel to its engine. */

#include "base/text.h"
#include "ipc/peer.h"

extern struct self {
	char node[NAME_SIZE], cluster[NAME_SIZE], address[NAME_SIZE];
	char instance[NAME_SIZE]; /* empty until the engine has started */
	int64_t lease;		  /* the term, in milliseconds */
	struct peer *engine;
} self;

#endif
