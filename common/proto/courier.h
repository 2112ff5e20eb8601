#ifndef COURIER_H
#define COURIER_H

/*
 * The couriers' protocol.  A courier carries snapshots to or from the store,
 * one job at a time, and answers each job with DONE or a failure.
 */

#include "proto/machine.h"

#define COURIER_BASES	   3
#define COURIER_RECORD_MAX ((size_t)4 << 20)
#define COURIER_FILE_MAX   ((uint64_t)1 << 43)

/* The files of a stored snapshot.  The order is part of the format. */
enum cargo {
	CARGO_DISK,
	CARGO_MEMORY,
	CARGO_STATE,
	CARGO_DISK_SUMS, /* these two were stored with format 1, and are unused
			  */
	CARGO_MEMORY_SUMS,
	CARGO_IMAGE, /* this and the rest are pins */
	CARGO_KERNEL,
	CARGO_INITRAMFS,
	CARGO_VOLUMES,
	CARGO_FILES = CARGO_VOLUMES + VOLUMES_MAX
};

enum courier_msg {
	/* From the parent.  It starts in a root with the resolver's files. */
	COURIER_SETUP =
	    1,	     /* attributes, below, and the channel to the engine */
	COURIER_KEY, /* at a reload: SETUP_STORE_KEY and SETUP_TOKEN alone */

	/* From the engine: descriptors for the next job, which closes them. */
	COURIER_FILE = 16, /* id: enum cargo */
	COURIER_PIN,	   /* uint64_t, its number: one that this node has */
	COURIER_FOLDER,	   /* to sync after a fetch */
	COURIER_LAYER, /* id: CARGO_DISK or _MEMORY, to send; see stack_add() */
	COURIER_CANCEL, /* close them: there will be no such job */

	/* Jobs.  The body is a struct courier_job. */
	COURIER_SEND = 32, /* then the record, which a courier never reads */
	COURIER_DESCRIBE,  /* DONE has struct courier_found, then the record */
	COURIER_RECEIVE,   /* fill the empty files that were given */
	COURIER_REMOVE,
	COURIER_SWEEP,	/* DONE has a uint64_t: how many claims it read */
	COURIER_SURVEY, /* DONE has a uint64_t that changes with the marks */
	COURIER_CHECK,	/* DONE if nothing is known against it, or DAMAGED */

	COURIER_DONE = 64,
	COURIER_FAILED,	 /* text */
	COURIER_OUTAGE,	 /* likewise, if the store is down */
	COURIER_DAMAGED, /* likewise, if it does not have the snapshot whole */
};

struct courier_job {
	char id[ID_SIZE];
	/* Snapshots that may be stored and have much of it; or empty. */
	char bases[COURIER_BASES][ID_SIZE];
	char is_template;
	/* So many of each stack's layers, the lowest, are those of bases[0]. */
	uint8_t shared[LAYERED];
	/*
	 * Unless this is 0, CHECK also reads each chunk that no check of the
	 * same round has read.
	 */
	uint64_t round;
};

struct courier_found {
	uint64_t pins[CARGO_FILES]; /* this node's with those contents, or 0 */
};

/* What COURIER_SETUP has. */
#define SETUP_URL	   A_URL
#define SETUP_REGION	   A_NAME
#define SETUP_STORE_KEY	   A_USER /* ID:SECRET */
#define SETUP_TOKEN	   A_TAG  /* the session's, if it has one */
#define SETUP_VIRTUAL	   A_MODE /* 1 if the bucket is in the URL's host */
#define SETUP_SNAPSHOT_KEY A_SEED
#define SETUP_ROOTS	   A_CERTIFICATE

#endif
