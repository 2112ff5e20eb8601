#ifndef RATE_H
#define RATE_H

#include <stdint.h>

#include "base/util.h"

/* A token bucket.  Set the first two; it starts full. */
struct rate {
	int64_t burst, per_second;
	int64_t full_at; /* in microseconds */
};

/* Take a token, if there is one. */
static inline int
rate_take(struct rate *rate)
{
	int64_t now = monotonic_ms() * 1000, cost = 1000000 / rate->per_second;

	if (rate->full_at < now)
		rate->full_at = now;
	if (rate->full_at - now > (rate->burst - 1) * cost)
		return (0);
	rate->full_at += cost;
	return (1);
}

#endif
