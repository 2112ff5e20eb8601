#ifndef SUMS_H
#define SUMS_H

#include "layer/top.h"

/*
 * Check a whole file of format 1 against its sums: 64 bits of XXH3 for each
 * 64 KiB, or 0 for zeros.  Returns 0, or -1 with EBADMSG for damage.
 */
int sums_check(const struct top *file, int sums);

#endif
