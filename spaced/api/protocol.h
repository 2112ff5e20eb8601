#ifndef PROTOCOL_H
#define PROTOCOL_H

/*
 * Between api and a bridge.  A job is one request that a guest answers: api has
 * the engine open the operation, which hands the bridge its stream (api.h).
 * Each job has a channel of its own, whose closing cancels it.
 */

#include <stdint.h>

#define JOB_INPUT_MAX	 (64 << 10)
#define JOB_OUTPUT_MAX	 (4 << 20)
#define JOB_QUEUE_HIGH	 (256 << 10) /* unsent bytes that stop their source */
#define JOB_BOUNDARY_MAX 70
#define JOB_PATH_SIZE	 4096

enum bridge_msg {
	/* To the bridge. */
	JOB_START = 2, /* struct job_start */
	JOB_INPUT,     /* raw; empty ends it */

	/*
	 * From the bridge: part of the body, which in a stream is whole frames.
	 * The id is the answer's status.
	 */
	JOB_OUTPUT,
	JOB_END, /* the same, and the last */

	/*
	 * A port's job takes an HTTP request as its input.  Its answer begins
	 * with a head, after which parts have status 200.  It may end with KEPT
	 * in place of END, and then AGAIN starts another request on the same
	 * connection to the guest.
	 */
	JOB_HEAD, /* the body's length as an int64_t, or -1; then fields */
	JOB_KEPT,
	JOB_AGAIN, /* to the bridge; the id is a new is_head */
};

enum job_kind {
	JOB_PROCESS,
	JOB_PROCESSES,
	JOB_DONE, /* has nothing to tell but success */
	JOB_FEED,
	JOB_CLOSE_INPUT,
	JOB_RESIZE,
	JOB_ENTRY,
	JOB_ENTRIES,
	JOB_DOWNLOAD,
	JOB_UPLOAD,
	JOB_WATCH,
	JOB_WATCHER,
	JOB_CHANGES,
	JOB_VOLUME_ENTRY, /* which sends its input on, if it has any */
	JOB_INTERPRET,
	JOB_PORT,
	JOB_VOLUME_ENTRIES,
	JOB_DIFFERENCES,
	JOB_PATCH,
	JOB_SUGGEST, /* reads the audit log; path names the new group */
	JOB_KINDS,
};

struct job_start {
	uint32_t kind, dialect;
	uint32_t keepalive; /* seconds, for a stream */
	uint32_t rows, cols;
	uint32_t gzip;
	uint32_t is_head; /* the method of a port's request is HEAD */
	char boundary[JOB_BOUNDARY_MAX + 2]; /* empty unless multipart */
	char path[JOB_PATH_SIZE];	     /* of an upload, or empty */
};

#endif
