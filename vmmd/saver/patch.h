#ifndef PATCH_H
#define PATCH_H

#include "proto/saver.h"
#include "sums.h"

/* SAVER_PATCH, keeping the target's sums up to date.  Returns 0 or -1. */
int patch_memory(const int files[SAVER_FILES], struct sums *sums);

#endif
