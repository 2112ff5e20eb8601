#ifndef ENGINE_H
#define ENGINE_H

/* Sending JSON to this node's engine. */

#include <jansson.h>

#include "proto/error.h"

/* Sends value as a message's body, and releases it. */
void engine_send_json(uint32_t type, uint32_t id, json_t *value);

/* Sends a CLUSTER_DONE.  It reports success if error is NULL. */
void engine_send_done(uint32_t id, enum error_code code, const char *error);

#endif
