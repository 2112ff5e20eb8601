#ifndef INSPECTOR_STATE_H
#define INSPECTOR_STATE_H

/* The inspectors that there are, and what they use.  inspector.c changes them.
 */

#include "sandbox/sandbox.h"

#define INSPECTOR_MEMORY (256 * MIB)

struct look {
	LIST_ENTRY(look) entry;
	struct inspector *inspector;
	enum { LOOK_AUDITING, LOOK_WAITING, LOOK_DIALLING, LOOK_OPEN } state;
	struct request *request; /* until it is open */
	struct conn *conn;	 /* from then on */
	uint64_t token;
	uint32_t operation, call;
	int is_change; /* until its commit is asked for */
};

struct commit {
	STAILQ_ENTRY(commit) entry;
	done_fn *fn;
	void *arg;
};
STAILQ_HEAD(commits, commit);

struct inspector {
	TAILQ_ENTRY(inspector) entry;
	struct snapshot *plan;
	unsigned int sides;
	json_t *left_out; /* as in its first look_order */
	struct cell *cell;
	int has_booted, is_ready;
	struct error *end;  /* why it has ended, or NULL */
	int64_t used_at;    /* monotonic */
	uint64_t disk_mark; /* its cell's disk_used before space grew short */
	LIST_HEAD(, look) looks;

	/* For a volume. */
	int is_unsaved;
	struct snapshot *saving;
	struct commits due, under_way;
	struct requests parked;
};

TAILQ_HEAD(inspectors, inspector);
extern struct inspectors inspectors; /* by their last use, earliest first */

int inspector_is_changing(const struct inspector *in);
int inspector_is_idle(const struct inspector *in);

/* The memory of those that are in use; the disk of one client's, or of all. */
uint64_t inspectors_memory(void);
uint64_t inspectors_disk(const char *client);

#endif
