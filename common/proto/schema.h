#ifndef SCHEMA_H
#define SCHEMA_H

#include <stddef.h>
#include <stdint.h>

#include "proto/error.h"

/* Step through the types of request: 0 after the last. */
uint32_t schema_type(size_t index);

/* Returns NULL, or what is wrong with a request, with its code in *code. */
const char *schema_check(
    uint32_t type, const void *data, size_t len, enum error_code *code);

#endif
