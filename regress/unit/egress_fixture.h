#ifndef EGRESS_FIXTURE_H
#define EGRESS_FIXTURE_H

/* What the unit tests of the policy and the filters share. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/util.h"
#include "config/config.h"
#include "policy/policy.h"

static inline struct config *
config_of(const char *text)
{
	char error[CONFIG_ERROR_SIZE];
	struct config *config = config_parse("f", text, strlen(text), error);

	if (config == NULL)
		fail_msg("%s", error);
	return (config);
}

/* Seeded, so that a failure comes again. */
static inline uint32_t
pick(uint32_t below)
{
	static uint64_t state = 0x5eed;

	state = state * 6364136223846793005 + 1442695040888963407;
	return ((state >> 33) % below);
}

#endif
