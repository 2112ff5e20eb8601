/* Sets of numbers, such as those of a disk's blocks. */

#include <sys/param.h>

#include <stdlib.h>

#include "base/ranges.h"
#include "base/util.h"

void
ranges_add(struct ranges *r, uint64_t first, uint64_t end)
{
	if (r->n == r->room)
		r->v = xreallocarray(
		    r->v, r->room = 2 * r->room + 16, sizeof(*r->v));
	r->v[r->n++] = (struct range){ first, end };
}

static int
by_first(const void *a, const void *b)
{
	const struct range *x = a, *y = b;

	return ((x->first > y->first) - (x->first < y->first));
}

void
ranges_join(struct ranges *r, uint64_t gap)
{
	size_t n = 0;

	if (r->n > 0)
		qsort(r->v, r->n, sizeof(*r->v), by_first);
	for (size_t i = 0; i < r->n; i++) {
		if (n > 0 && r->v[i].first <= r->v[n - 1].end + gap)
			r->v[n - 1].end = MAX(r->v[n - 1].end, r->v[i].end);
		else
			r->v[n++] = r->v[i];
	}
	r->n = n;
}

int
ranges_overlap(const struct ranges *r, uint64_t first, uint64_t end)
{
	size_t low = 0, high = r->n, middle;

	while (low < high) {
		middle = low + (high - low) / 2;
		if (r->v[middle].end <= first)
			low = middle + 1;
		else
			high = middle;
	}
	return (low < r->n && r->v[low].first < end);
}

void
ranges_free(struct ranges *r)
{
	free(r->v);
	*r = (struct ranges){ 0 };
}
