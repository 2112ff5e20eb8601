#ifndef QUOTA_H
#define QUOTA_H

/* The config's limits. */

#include "core/request.h"
#include "cell/pool.h"

/* What a sandbox may still write once limits.disk is reached, to clean up. */
#define DISK_GRACE ((uint64_t)16 << 20)

struct usage {
	uint64_t sandboxes, memory, disk;
};

/* What one client's sandboxes use, or with NULL all. */
struct usage quota_used_by(const char *client);
struct usage quota_used(void);

/* Each returns an ERROR_LIMIT, or NULL if there is room. */
const struct error *quota_admit(
    const struct request *request, uint64_t count, uint64_t memory_each);
const struct error *quota_lacks_memory(uint64_t more);
const struct error *quota_lacks_disk(void);

/* What is left for pools' standbys. */
struct room quota_room(void);

#endif
