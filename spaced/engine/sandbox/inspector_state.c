/* The list of inspectors, which limits count and which depends on no limit. */

#include <string.h>

#include "base/util.h"
#include "sandbox/inspector_state.h"

struct inspectors inspectors = TAILQ_HEAD_INITIALIZER(inspectors);

int
inspector_is_changing(const struct inspector *in)
{
	const struct look *l;

	LIST_FOREACH(l, &in->looks, entry)
		if (l->is_change)
			return (1);
	return (in->is_unsaved || in->saving != NULL);
}

int
inspector_is_idle(const struct inspector *in)
{
	return (LIST_EMPTY(&in->looks) && !inspector_is_changing(in));
}

uint64_t
inspectors_memory(void)
{
	const struct inspector *in;
	uint64_t memory = 0;

	TAILQ_FOREACH(in, &inspectors, entry)
		if (in->cell != NULL && in->end == NULL &&
		    !inspector_is_idle(in))
			memory += INSPECTOR_MEMORY;
	return (memory);
}

uint64_t
inspectors_disk(const char *client)
{
	const struct inspector *in;
	uint64_t disk = 0;

	TAILQ_FOREACH(in, &inspectors, entry)
		if (in->cell != NULL &&
		    (client == NULL || strcmp(in->plan->client, client) == 0))
			disk += in->cell->disk_used;
	return (disk);
}
