#ifndef QUOTA_H
#define QUOTA_H

/* The config's limits. */

#include "core/request.h"

/* What a sandbox may add once limits.disk is reached, as to clean up. */
#define DISK_GRACE ((uint64_t)16 << 20)

struct usage {
	uint64_t sandboxes, memory, disk;
};

/* By one client's sandboxes, or with NULL by all. */
struct usage quota_used_by(const char *client);
struct usage quota_used(void);

/* Whether more sandboxes fit.  If not, the request has been refused. */
int quota_admit(struct request *request, uint64_t count, uint64_t memory_each);

/* NULL if there is room, or else a reason that lasts until the next call. */
const char *quota_lacks_memory(uint64_t more);
const char *quota_lacks_disk(void);

#endif
