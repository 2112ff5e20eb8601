#ifndef EGRESS_FUZZ_H
#define EGRESS_FUZZ_H

/* What the fuzzers of the policy and the filters share. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "policy/policy.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* Parsed once, and kept. */
static inline const struct egress *
egress_of(const char *text)
{
	static struct config *config;
	char error[CONFIG_ERROR_SIZE];

	if (config == NULL)
		config = config_parse("f", text, strlen(text), error);
	REQUIRE(config != NULL);
	return (config->egress);
}

#endif
