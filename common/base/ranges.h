#ifndef RANGES_H
#define RANGES_H

/* A set of numbers, as ranges.  All zeros is empty. */

#include <stddef.h>
#include <stdint.h>

struct range {
	uint64_t first, end; /* up to but without end */
};

struct ranges {
	struct range *v;
	size_t n, room;
};

void ranges_add(struct ranges *set, uint64_t first, uint64_t end);

/* Sort them, and join those that are no more than gap apart. */
void ranges_join(struct ranges *set, uint64_t gap);

/* Whether a set that has been joined has any number from first up to end. */
int ranges_overlap(const struct ranges *set, uint64_t first, uint64_t end);

void ranges_free(struct ranges *set);

#endif
