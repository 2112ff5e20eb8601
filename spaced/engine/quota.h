#ifndef QUOTA_H
#define QUOTA_H

/* The config's limits. */

#include "request.h"

struct usage {
	uint64_t sandboxes, memory, disk;
};

/* By one client's sandboxes, or with NULL by all. */
struct usage quota_used_by(const char *client);
struct usage quota_used(void);

/* Whether one more sandbox fits.  If not, the request has been refused. */
int quota_admit(struct request *request, uint64_t memory);

/* Start watching the disk. */
void quota_start(void);

#endif
