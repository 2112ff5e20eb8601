#ifndef ENGINE_H
#define ENGINE_H

#include <jansson.h>

#include "proto/error.h"

/* Uses up value. */
void engine_send_json(uint32_t type, uint32_t id, json_t *value);

/* A CLUSTER_DONE: for success if error is NULL, and otherwise with both. */
void engine_send_done(uint32_t id, enum error_code code, const char *error);

#endif
