#ifndef MERGE_H
#define MERGE_H

#include "sums.h"

/* SAVER_MERGE, keeping the target's sums up to date.  Returns 0 or -1. */
int merge_diff(int diff, int target, struct sums *sums);

#endif
