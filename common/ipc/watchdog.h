#ifndef WATCHDOG_H
#define WATCHDOG_H

/*
 * A time at which the kernel kills this process, even if it is stopped or
 * blocked.  Its clock, unlike monotonic_ms(), runs while the host is suspended.
 */

#include <stdint.h>

/* In milliseconds of CLOCK_BOOTTIME. */
int64_t watchdog_now(void);

/*
 * Replaces any earlier time; 0 is never.  This calls timer_settime(2), and the
 * first time timer_create(2).
 */
void watchdog_set(int64_t time);

#endif
