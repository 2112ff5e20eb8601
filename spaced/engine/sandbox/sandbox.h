#ifndef SANDBOX_H
#define SANDBOX_H

/* A sandbox: a name, an owner, a policy, and a cell or a snapshot to be in. */

#include "proto/api.h"
#include "core/request.h"
#include "cell/call.h"

enum sandbox_state {
	SANDBOX_STARTING, /* nobody has been told of it yet */
	SANDBOX_RUNNING,
	SANDBOX_PAUSED,
	SANDBOX_SAVED,
	SANDBOX_FAILED,
	SANDBOX_ENDED,
	SANDBOX_STATES
};

/* What resumes a sandbox, besides being told to. */
enum sandbox_wake {
	WAKE_NEVER,
	WAKE_ON_USE,   /* a saved one */
	WAKE_AT_START, /* a saved one, or a failed one that is being restarted
			*/
	WAKE_ON_ROOM,  /* a paused one, when disk space is no longer short */
};

struct sandbox {
	TAILQ_ENTRY(sandbox) entry;
	char id[ID_SIZE];
	char name[NAME_SIZE]; /* or empty */
	char client[NAME_SIZE];
	char template[NAME_SIZE];
	enum sandbox_state state;
	char *reason;
	uid_t uid; /* of whoever made it */
	json_t *labels;
	json_t *given, *groups; /* the second are in force; see grants.c */
	struct buf env;
	int64_t created, expires, ended; /* wall time, or 0 */
	uint64_t idle;			 /* milliseconds, or 0 */
	enum expiry_action expiry_action;
	uint32_t cpus;
	uint64_t memory, disk;

	char head[ID_SIZE];	/* the listed snapshot that it goes on from */
	struct snapshot *saved; /* that holds its state while it has no cell */
	enum sandbox_wake wake;

	/* Since when its checkpoints count, and a healthy state before them. */
	int64_t epoch;
	struct snapshot *fallback;

	struct cell *cell;
	struct cell *dead_cell;	  /* whose disk is being salvaged */
	struct cell *incoming;	  /* being claimed, to take its place */
	uint64_t incoming_memory; /* from when that is asked for */
	struct snapshot *standby; /* that has one for its sake */
	uint64_t disk_allowed; /* over limits.disk, what it was resumed with */
	LIST_HEAD(, stream) streams;
	uint64_t uses, operations; /* counted, to tell whether there were any */

	const struct conn *tie; /* it ends with this connection */
	int tie_is_renewable;
	int64_t tie_deadline; /* monotonic, while it awaits a renewal */

	int busy; /* with this many operations; requests are parked */
	struct requests parked;
	struct requests destroy_waiters; /* answered when its cells have gone */
	unsigned int ncells; /* the current one, and those still going */
	struct event *expiry;
	struct idler *idler;
	struct supervisor *supervisor;
	struct restoring *restoring;
	struct request *restart;
	unsigned int reboots; /* in a row */
	uint64_t uses_at_boot;
	struct trial *trial;
	struct snapshot *checkpoint; /* a trial's, to return to after a crash */

	/* In a cluster. */
	const char *next_name;	    /* while etcd is asked for it */
	const char *snapshot_name;  /* while other nodes are */
	int is_offered;		    /* another node may take it */
	int is_disputed;	    /* or may have, as far as this one knows */
	int is_moving;		    /* so that even a destroy must wait */
	struct snapshot *set_aside; /* see salvage.h */
};

TAILQ_HEAD(sandboxes, sandbox);
extern struct sandboxes sandboxes; /* oldest first */
extern const char *const sandbox_state_names[SANDBOX_STATES];

/* How an operation on a busy sandbox ends: later, and once. */
typedef void done_fn(void *arg, const char *error);

/* All zeros, and in the list. */
struct sandbox *sandbox_new(void);
void sandbox_take_shape(struct sandbox *sandbox, const struct snapshot *from);

/* The one that the request names, or NULL with the request answered. */
struct sandbox *sandbox_named(struct request *request);
struct sandbox *sandbox_find(const char *id);

/* That client's sandbox of that name, unless it has ended. */
struct sandbox *sandbox_by_name(const char *client, const char *name);

const char *sandbox_title(const struct sandbox *sandbox);
json_t *sandbox_json(const struct sandbox *sandbox);

/* What it has of limits.memory. */
uint64_t sandbox_memory(const struct sandbox *sandbox);

/* Say that the request does not suit the sandbox's state. */
void sandbox_fail_request(
    const struct sandbox *sandbox, struct request *request);
void sandbox_audit(const struct sandbox *sandbox, const char *event, uid_t uid,
    const char *reason, json_t *details);

/* Answer for a cell, until it has gone; and end the current one. */
void sandbox_own_cell(struct sandbox *sandbox, struct cell *cell);
void sandbox_drop_cell(struct sandbox *sandbox, const char *reason);

/* Tell a cell's gateway, or as a call (call.h) its guest, whose it is. */
void sandbox_claim_gateway(const struct sandbox *sandbox, struct cell *cell);
void sandbox_claim_guest(
    const struct sandbox *sandbox, struct cell *cell, reply_fn *fn, void *arg);

void sandbox_set_expiry(struct sandbox *sandbox, int64_t expires);

/* Read every record, and adopt their cells. */
void sandboxes_load(void);

/* Its record; and a sandbox from one, or NULL if that is damaged. */
json_t *sandbox_record(const struct sandbox *sandbox);
struct sandbox *sandbox_import(
    const char *id, json_t *record, const struct buf *env);

/* Both write its record, and return NULL or why that failed. */
const char *sandbox_write(const struct sandbox *sandbox);
const char *sandbox_set_state(
    struct sandbox *sandbox, enum sandbox_state state, const char *reason);

/* Whether it is meant to outlast a power cut. */
int sandbox_is_durable(const struct sandbox *sandbox);

/*
 * Keep it busy until its record would outlast a power cut, if it is durable.
 * fn is optional, and may run before this returns.
 */
void sandbox_persist(struct sandbox *sandbox, done_fn *fn, void *arg);

/* Around each operation.  A sandbox is never freed while it is busy. */
void sandbox_begin(struct sandbox *sandbox);
void sandbox_finish(struct sandbox *sandbox);

/* Finish, and answer with request->sandbox or "cannot VERB". */
void sandbox_conclude(
    struct request *request, const char *verb, const char *error);

/* Have whatever looks after it look again. */
void sandbox_review(struct sandbox *sandbox);

/* The sandbox stays for a while, to be shown, if anyone has been told of it. */
void sandbox_destroy(struct sandbox *sandbox, uid_t uid, const char *reason);

#endif
