#ifndef SNAPSHOT_H
#define SNAPSHOT_H

/*
 * A struct snapshot exists before its files do, as the description of a
 * machine, and lives while it has holds.  Its layer may rest on those of
 * others, but it needs no other snapshot.
 */

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/buf.h"
#include "base/text.h"
#include "core/error.h"
#include "snapshot/layer.h"

enum snapshot_kind {
	SNAPSHOT_TEMPLATE,
	SNAPSHOT_MANUAL,
	SNAPSHOT_CHECKPOINT, /* the supervisor's */
	SNAPSHOT_SAVED,
	SNAPSHOT_TEMPORARY, /* of a rewind or a branch: not listed or synced */
	SNAPSHOT_DISK,	    /* what a VM left when it ended; see salvage.h */
	SNAPSHOT_VOLUME,    /* the contents of one; see attachment.h */
	SNAPSHOT_STEP,	    /* of a sandbox's history; see steps.h */
};

struct snapshot {
	TAILQ_ENTRY(snapshot) entry;
	char id[ID_SIZE];
	enum snapshot_kind kind;
	char template[NAME_SIZE];
	char image[NAME_SIZE]; /* its name; empty if 0.1.0 made the sandbox */
	struct machine machine;
	json_t *mounts;				/* each volume's path */
	json_t *attachments;			/* or NULL */
	struct snapshot *contents[VOLUMES_MAX]; /* of those; held */
	json_t *origin;	  /* the VMM and CPU that its memory needs */
	json_t *recipe;	  /* a template's inputs, to tell when to rebuild */
	uint64_t ca;	  /* the hash of the CA that its guest trusts */
	int ca_in_doubt;  /* or that it is still to be given */
	int frozen;	  /* its workload does not run until it is claimed */
	int is_disk_only; /* no memory or state, so it boots cold */
	int is_unflushed; /* its disks may lack writes that its memory has */
	int no_writes;	  /* its sandbox had that, and so has any copy */
	int has_grown;	  /* its disk is larger than its file system */
	int64_t created;
	struct layer *layer; /* NULL until it has files */
	uint64_t size; /* of the layers that no older listed snapshot has */
	uint64_t state_hash;

	/* For snapshots of sandboxes.  Being listed counts as a hold. */
	int listed;
	char name[NAME_SIZE]; /* name and parent may be empty */
	char client[NAME_SIZE];
	char sandbox[ID_SIZE], parent[ID_SIZE];
	struct buf env;

	int published;
	int is_settling; /* held until snapshots_settle() */
	unsigned int holds;
	struct pool *pool;
	struct snapshot *base; /* held for a salvage, until it is published */

	/* In a cluster. */
	int sent, stored; /* an upload has begun; it has finished */
	int recorded;	  /* etcd lists it as stored */
	int borrowed;	  /* only another node may remove the stored copy */
	int absent;	  /* its files and env are still to be fetched */
	int check_due;	  /* the stored copy is to be checked */
	int damaged;	  /* a check found the stored copy damaged */
	int read_backs;	  /* 1 if a read-back is due, plus its failures */
	char before[ID_SIZE], loaded[ID_SIZE]; /* bases for its upload */
	char *store_error;
	int64_t store_after; /* when to retry the upload */
};

TAILQ_HEAD(snapshots, snapshot);
extern struct snapshots snapshots; /* oldest first */

/* upload.c hears when a record is written, and when the last hold goes. */
extern struct snapshot_observer {
	void (*published)(struct snapshot *snapshot);
	void (*released)(const struct snapshot *snapshot);
} snapshot_observer;

/* A callback that yields a snapshot.  It must hold the snapshot to keep it. */
typedef void snapshot_fn(
    void *arg, struct snapshot *snapshot, const struct error *error);

/*
 * Each loaded snapshot is held until snapshots_settle(), so that sandboxes can
 * take their own holds first.  That call also removes folders with no record.
 */
void snapshots_load(void);
void snapshots_settle(void);

/* A new snapshot has one hold, which is the caller's. */
struct snapshot *snapshot_new(
    const char *template, const struct machine *machine, json_t *mounts);
struct snapshot *snapshot_find(const char *id);
struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);

/*
 * A volume's contents, held: new ones with no layer yet, or those that a record
 * names.  Any that have lost their own record have no layer, which is damage.
 */
struct snapshot *snapshot_new_volume(uint64_t size);
struct snapshot *snapshot_load_volume(const char *id, uint64_t size);

/* A damaged record may have named any, so have snapshots_settle() free none. */
void snapshots_spare_volumes(void);

/* Hold snapshot, which may be NULL, in place of *holder. */
void snapshot_replace(struct snapshot **holder, struct snapshot *snapshot);

/* Write the snapshot's record to the database. */
const struct error *snapshot_publish(struct snapshot *snapshot);

/* Make a record, or read either half of a record, returning 0 or -1. */
json_t *snapshot_record(const struct snapshot *snapshot);
int snapshot_read_contents(struct snapshot *snapshot, json_t *record);
int snapshot_read_lineage(struct snapshot *snapshot, json_t *record);

/* Hold the snapshot of that id.  If unknown, it is made absent and borrowed. */
struct snapshot *snapshot_elsewhere(const char *id);
void snapshot_set_absent(struct snapshot *snapshot);

uint64_t snapshot_part_size(const struct machine *machine, enum part part);

/* A layer for the snapshot, as from layer_new().  The caller attaches it. */
struct layer *snapshot_new_layer(
    const struct snapshot *snapshot, const char *id, struct layer *base);

/* Give the snapshot a layer of whole files that have no index yet. */
void snapshot_take_raw(struct snapshot *snapshot, const char *id);
void snapshot_take_format_1(struct snapshot *snapshot);

/* Attach the disk that a cell left under that id; with a base, it is a top. */
const struct error *snapshot_keep_disk(
    struct snapshot *snapshot, struct layer *base);

/* Share the layers out as the listed snapshots' sizes; see layer_claim(). */
void snapshots_apportion(void);

/* Move the snapshot to its place in the list, which is ordered by age. */
void snapshot_sort(struct snapshot *snapshot);

const char *snapshot_title(const struct snapshot *snapshot);
const char *snapshot_kind_name(const struct snapshot *snapshot);

/* Whether the snapshot is listed, here or on the node that lends it. */
int snapshot_is_public(const struct snapshot *snapshot);

/* The VMM and CPU that a snapshot would need if it were taken now. */
json_t *snapshot_origin(enum vmm_accel accel);
enum vmm_accel snapshot_origin_accel(const json_t *origin);

#endif
