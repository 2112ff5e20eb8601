#ifndef COMPAT_STDLIB_H
#define COMPAT_STDLIB_H

/*
 * This folder adds what glibc gained in 2.36.  The Makefile uses it only with
 * an older one, such as RHEL 9's.
 */

#include_next <stdlib.h>

#include <stdint.h>

/* libbsd has these. */
uint32_t arc4random(void);
uint32_t arc4random_uniform(uint32_t bound);
void arc4random_buf(void *buf, size_t len);

#endif
