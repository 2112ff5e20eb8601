/* The seed's random numbers, and the faults that they bring. */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#include "model.h"

/* How long the news of a fault may take to reach every operation. */
#define AFTERMATH	  500 /* milliseconds */
#define AFTERMATH_MONITOR 2500
#define AFTERMATH_HANG	  70000

struct world world;
static uint64_t state;

const char *const fault_names[FAULTS] = { "failed write", "failed sync",
	"VM death", "guest reboot", "lost monitor", "failed saver",
	"failed VM start", "unreadable snapshot", "refused call", "hung agent",
	"full disk", "limits.disk reached", "sick guest", "crash" };

/* The high bits of a linear congruential generator. */
static uint32_t
next(void)
{
	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return ((state ^ state >> 29) >> 27);
}

void
chance_seed(uint64_t seed)
{
	state = seed * 0x9e3779b97f4a7c15ULL;
	state ^= state >> 31;
	world = (struct world){ .now = EPOCH };
}

unsigned int
below(unsigned int n)
{
	return ((uint64_t)next() * n >> 32);
}

WRAPPED(arc4random_buf);
void
__wrap_arc4random_buf(void *buf, size_t len)
{
	uint32_t word;

	for (size_t at = 0; at < len; at += sizeof(word)) {
		word = next();
		memcpy((char *)buf + at, &word, MIN(sizeof(word), len - at));
	}
}

void
fault_note(enum fault fault)
{
	int64_t aftermath = fault == FAULT_HANG ? AFTERMATH_HANG :
	    fault == FAULT_MONITOR		? AFTERMATH_MONITOR :
						  AFTERMATH;

	TRACE("FAULT: %s", fault_names[fault]);
	totals.faults[fault]++;
	world.has_struck[fault] = 1;
	world.troubled_until = MAX(world.troubled_until, world.now + aftermath);
}

int
strikes(enum fault fault)
{
	if (world.rate[fault] == 0 || below(1000) >= world.rate[fault])
		return (0);
	fault_note(fault);
	return (1);
}

int
is_troubled_since(int64_t time)
{
	return (world.is_disk_full || world.troubled_until >= time);
}
