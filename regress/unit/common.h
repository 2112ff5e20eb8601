#ifndef UNIT_COMMON_H
#define UNIT_COMMON_H

/* cmocka, what it needs first, and what the tests of common/ share. */

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"

/* The same sequence on every run. */
static inline uint32_t
random_below(uint32_t limit)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return ((state >> 33) % limit);
}

static inline int
open_descriptors(void)
{
	int n = 0;

	for (int fd = 0; fd < 1024; fd++)
		n += fcntl(fd, F_GETFD) != -1;
	return (n);
}

#endif
