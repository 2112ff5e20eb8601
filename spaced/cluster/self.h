#ifndef SELF_H
#define SELF_H

/* This node, and the channel to its engine. */

#include <jansson.h>

#include "base/text.h"
#include "ipc/peer.h"
#include "proto/error.h"

extern struct self {
	char node[NAME_SIZE], cluster[NAME_SIZE], address[NAME_SIZE];
	char instance[NAME_SIZE]; /* empty until the engine has started */
	int64_t lease;		  /* milliseconds */
	struct peer *engine;
} self;

/* Uses up value. */
void self_tell(uint32_t type, uint32_t id, json_t *value);

/* A CLUSTER_DONE: for success if error is NULL, and otherwise with both. */
void self_answer(uint32_t id, enum error_code code, const char *error);

#endif
