#ifndef SCHEMA_H
#define SCHEMA_H

#include <stddef.h>
#include <stdint.h>

/* Step through the types of request: 0 after the last. */
uint32_t schema_type(size_t index);

/* What is wrong with a request, for its sender, or NULL. */
const char *schema_check(uint32_t type, const void *body, size_t len);

#endif
