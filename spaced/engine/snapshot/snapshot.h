#ifndef SNAPSHOT_H
#define SNAPSHOT_H

/*
 * Snapshots.  One exists before its files do, as the description of a machine,
 * and for as long as anything holds it.  Its files need no other snapshot's.
 */

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/buf.h"
#include "base/text.h"
#include "proto/machine.h"
#include "core/error.h"

enum snapshot_kind {
	SNAPSHOT_TEMPLATE,
	SNAPSHOT_MANUAL,
	SNAPSHOT_CHECKPOINT, /* the supervisor's */
	SNAPSHOT_SAVED,
	SNAPSHOT_TEMPORARY, /* of a trial or a branch: not listed or synced */
	SNAPSHOT_DISK,	    /* what a VM left when it ended; see salvage.h */
};

struct snapshot {
	TAILQ_ENTRY(snapshot) entry;
	char id[ID_SIZE];
	enum snapshot_kind kind;
	char template[NAME_SIZE];
	struct machine machine;
	json_t *mounts;	  /* each volume's path */
	json_t *origin;	  /* the VMM and CPU that it needs */
	json_t *recipe;	  /* all that went into a template's */
	uint64_t ca;	  /* the hash of the one that its guest trusts */
	int frozen;	  /* so none of its workload runs before a claim */
	int is_disk_only; /* it has no memory, state or hashes, so boots cold */
	int64_t created;
	uint64_t disk_size, size; /* that its disk, and all its files, occupy */
	uint64_t state_hash;

	/* Of a sandbox's.  Being listed holds it. */
	int listed;
	char name[NAME_SIZE]; /* or empty, as parent may be */
	char client[NAME_SIZE];
	char sandbox[ID_SIZE], parent[ID_SIZE];
	struct buf env;

	uint64_t cell; /* the serial of its source, if taken in this run */
	int has_folder, published;
	int is_settling;     /* snapshots_load() holds it */
	int verified[PARTS]; /* against its sums, this run */
	unsigned int holds;
	struct pool *pool;

	/* In a cluster. */
	int sent, stored; /* the store may have it; and has it whole */
	int recorded;	  /* etcd says so, too */
	int borrowed;	  /* it is another node's to remove from there */
	int absent;	  /* its files and env are still to be fetched */
	int check_due;	  /* the store's copy is to be checked */
	int damaged;	  /* it has been, and is not whole */
	int read_backs;	  /* it is to be read back: 1, and 1 for each failure */
	char before[ID_SIZE], loaded[ID_SIZE]; /* two that are much like it */
	char *store_error;
	int64_t store_after; /* when to try again */
};

TAILQ_HEAD(snapshots, snapshot);
extern struct snapshots snapshots; /* oldest first */

/* For the store.  These are called as a record is written, and as it goes. */
extern struct snapshot_observer {
	void (*published)(struct snapshot *snapshot);
	void (*released)(const struct snapshot *snapshot);
} snapshot_observer;

/* How work that yields a snapshot ends.  Hold it, or it may go afterwards. */
typedef void snapshot_fn(
    void *arg, struct snapshot *snapshot, const struct error *error);

/*
 * Each is held once, until snapshots_settle() lets go.  That also removes the
 * folders that have no record by then.
 */
void snapshots_load(void);
void snapshots_settle(void);

/* Held once, by the caller. */
struct snapshot *snapshot_new(
    const char *template, const struct machine *machine, json_t *mounts);
struct snapshot *snapshot_find(const char *id);
struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

/* Hold snapshot, which may be NULL, in place of *holder. */
void snapshot_replace(struct snapshot **holder, struct snapshot *snapshot);

/* Write its record. */
const struct error *snapshot_publish(struct snapshot *snapshot);

/* Its record, and the two halves of reading one.  Those return 0 or -1. */
json_t *snapshot_record(const struct snapshot *snapshot);
int snapshot_read_contents(struct snapshot *snapshot, json_t *record);
int snapshot_read_lineage(struct snapshot *snapshot, json_t *record);

/* Hold the one of that id, which if it is new here is absent and borrowed. */
struct snapshot *snapshot_elsewhere(const char *id);
void snapshot_set_absent(struct snapshot *snapshot);

/* Move it to its place by age. */
void snapshot_sort(struct snapshot *snapshot);

const char *snapshot_title(const struct snapshot *snapshot);
const char *snapshot_kind_name(const struct snapshot *snapshot);

/* Whether it is listed, here or by the node that it is borrowed from. */
int snapshot_is_public(const struct snapshot *snapshot);

/* What a snapshot that was taken now would need. */
json_t *snapshot_origin(enum vmm_accel accel);
enum vmm_accel snapshot_origin_accel(const json_t *origin);

#endif
