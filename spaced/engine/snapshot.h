#ifndef SNAPSHOT_H
#define SNAPSHOT_H

/*
 * Snapshots.  One exists before its files do, as the description of a machine,
 * and for as long as anything holds it.
 */

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "machine.h"
#include "text.h"

struct snapshot {
	TAILQ_ENTRY(snapshot) entry;
	char id[ID_SIZE];
	char template[NAME_SIZE];
	struct machine machine;
	json_t *mounts; /* each volume's path */
	json_t *origin; /* the VMM and CPU that it needs */
	json_t *recipe; /* all that went into a template's */
	uint64_t ca;	/* the hash of the one that its guest trusts */
	int64_t created;
	int published;
	unsigned int holds;
	struct pool *pool;
};

TAILQ_HEAD(snapshots, snapshot);
extern struct snapshots snapshots;

/* Each is held once, until snapshots_settle() lets go and sweeps the folder. */
void snapshots_load(void);
void snapshots_settle(void);

/* Remove the pins that nothing needs; not while the parent is adding some. */
void snapshots_sweep_pins(void);
void snapshots_spare_pins(int spare);

/* Keep them all, held or not: the daemon is stopping. */
void snapshots_keep(void);

/* Held once, by the caller. */
struct snapshot *snapshot_new(
    const char *template, const struct machine *machine, json_t *mounts);
struct snapshot *snapshot_find(const char *id);
struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

/* Open a file in its folder, which O_CREAT makes; "." is the folder itself. */
int snapshot_open(const struct snapshot *snapshot, const char *file, int flags);
const char *snapshot_publish(struct snapshot *snapshot);

#endif
