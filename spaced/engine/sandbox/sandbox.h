#ifndef SANDBOX_H
#define SANDBOX_H

/* A sandbox: a name, an owner, a policy, and a cell or a snapshot to be in. */

#include "proto/api.h"
#include "core/request.h"
#include "cell/call.h"

/* The latest snapshot, the one last rolled back to, a rewind's and a step's. */
#define WAYS_BACK 4

#define VISITS_LOGGED 8

/* states.c says what holds in each, and what leads from one to another. */
enum sandbox_state {
	SANDBOX_STARTING,
	SANDBOX_RUNNING,
	SANDBOX_PAUSED,
	SANDBOX_SAVED,
	SANDBOX_FAILED,
	SANDBOX_ENDED,
	SANDBOX_STATES
};

/* What resumes a sandbox without being asked to. */
enum sandbox_wake {
	WAKE_NEVER,
	WAKE_ON_USE,   /* a saved one */
	WAKE_AT_START, /* a saved one; or a failed one, which is restarting */
	WAKE_ON_ROOM,  /* a paused one, when disk space is no longer short */
};

struct sandbox {
	/* The members up to entry are in its record. */
	char id[ID_SIZE];
	char name[NAME_SIZE]; /* or empty */
	char client[NAME_SIZE];
	char template[NAME_SIZE];
	char image[NAME_SIZE]; /* empty if 0.1.0 made it */
	enum sandbox_state state;
	char *reason;
	uid_t uid; /* of whoever made it */
	json_t *labels;
	json_t *given, *groups; /* the second are in force; see grants.c */
	json_t *network;	/* what narrows those; see network.h */
	struct buf env;
	int64_t created; /* wall time; 0 while clients are not to know of it */
	int64_t expires, ended; /* wall time, or 0 */
	uint64_t idle;		/* milliseconds, or 0 */
	enum expiry_action expiry_action;
	uint32_t cpus;
	uint64_t memory, disk;
	uint64_t resize[SIZES]; /* each from the next restart; or 0 */
	json_t *volumes;	/* its attachments (attachment.h); or NULL */
	int is_writer;		/* of those that name a writer; see volume.h */
	int is_flushing;	/* for the last time */
	json_t *port_tokens;	/* by port; or NULL.  See ports.h. */
	int is_public;		/* as its creator asked */
	char source[ID_SIZE];	/* of a branch; or empty */
	int has_history;	/* so that each command is a step */
	json_t *steps;		/* or NULL; see steps.h */
	struct cell *cell;
	struct cell *dead_cell; /* whose disk is being salvaged */
	struct snapshot *saved; /* that holds its state while it has no cell */
	struct snapshot *start; /* that it was made from, for a diff; or NULL */
	enum sandbox_wake wake;
	char head[ID_SIZE]; /* the listed snapshot that it goes on from */
	struct snapshot *checkpoint; /* of the exec --rewind that is open */
	int64_t epoch; /* the supervisor ignores checkpoints from before this */
	unsigned int revivals;	   /* how often it was taken from a lost node */
	struct snapshot *fallback; /* the supervisor's, until it has one */
	const struct conn *tie;	   /* it ends with this connection */
	int tie_is_renewable;
	TAILQ_ENTRY(sandbox) entry;

	/* op.c's and record.c's. */
	TAILQ_HEAD(ops, op) running, queue;
	struct event *advance;
	int is_unwritten; /* its record is out of date, after a failed write */

	/* writes.c's.  The first is in its record too, and grows in place. */
	json_t *writes;
	struct event *writes_due;
	int64_t writes_due_at; /* monotonic */
	size_t writes_open;    /* the first that may still grow */
	uint64_t writes_era[3];

	unsigned int ncells; /* the current one, and those still going */
	struct restoring *restoring;
	struct cell *incoming;	  /* that a restore is claiming */
	uint64_t incoming_memory; /* from when the restore asks for it */
	struct snapshot *ways_back[WAYS_BACK]; /* which have standbys */
	struct snapshot *still;	    /* its disks, while it is paused; or NULL */
	struct snapshot *set_aside; /* see salvage.h */
	uint64_t disk_allowed; /* over limits.disk, what it was resumed with */
	LIST_HEAD(, stream) streams;
	struct {
		uint16_t port;
		int64_t until;	 /* monotonic */
	} visits[VISITS_LOGGED]; /* that the audit log has had lately */
	uint64_t uses; /* counted, to tell whether commands may have run */
	uint64_t uses_at_boot;
	int64_t warned;		/* monotonic; see stream_warn_commands() */
	unsigned int reboots;	/* in a row */
	uid_t rewinder;		/* who opened the rewind */
	int64_t tie_deadline;	/* monotonic, while it awaits a renewal */
	int is_offered;		/* another node may take it */
	int is_disputed;	/* or may have, as far as this one knows */
	struct event *settling; /* pending while a step is under way */
	struct event *expiry;
	struct idler *idler;
	struct sampler *sampler;
	struct supervisor *supervisor;
	struct building *building; /* if it is a builder; see ops/building.h */
};
TAILQ_HEAD(sandboxes, sandbox);

extern struct sandboxes sandboxes; /* oldest first */
extern const char *const sandbox_state_names[SANDBOX_STATES];
extern const char *const expiry_action_names[EXPIRY_ACTIONS];

/* How the layers above hear of sandboxes.  main.c sets it. */
extern const struct sandbox_observer {
	/* It may only set timers and submit operations. */
	void (*changed)(struct sandbox *sandbox);
	void (*written)(const char *id);
	void (*stalled)(struct sandbox *sandbox); /* on the host's full disk */
	void (*freed)(struct sandbox *sandbox);
} * sandbox_observer;

/* A sandbox that is all zeros, and in the list. */
struct sandbox *sandbox_new(void);
void sandbox_free(struct sandbox *sandbox);
void sandbox_take_shape(struct sandbox *sandbox, const struct snapshot *from);

/* Clear each size in resize that it has already.  A disk only grows. */
void sandbox_settle_resize(struct sandbox *sandbox);
int sandbox_awaits_resize(const struct sandbox *sandbox);

/* Soon, free the ended sandboxes that need not be shown any longer. */
void sandboxes_prune(void);

/* The sandbox that the request names. */
const struct error *sandbox_lookup(
    const struct request *request, struct sandbox **found);
struct sandbox *sandbox_find(const char *id);

/* That client's sandbox of that name, unless it has ended. */
struct sandbox *sandbox_by_name(const char *client, const char *name);

const char *sandbox_title(const struct sandbox *sandbox);
json_t *sandbox_json(const struct sandbox *sandbox);

/* A sandbox's share of limits.memory. */
uint64_t sandbox_memory(const struct sandbox *sandbox);

/* Bytes: its VM's files, and its layers that no listed snapshot has. */
uint64_t sandbox_disk_used(const struct sandbox *sandbox);

/* A sandbox between two VMs is failed, but is shown as starting. */
int sandbox_is_restarting(const struct sandbox *sandbox);

/* A fenced sandbox has no egress, since it may be running on another node. */
int sandbox_is_fenced(const struct sandbox *sandbox);

/* Those of its present uplink (reports.h), or NULL. */
struct reports *sandbox_reports(const struct sandbox *sandbox);

/* Whether only reads may leave it. */
int sandbox_has_no_writes(const struct sandbox *sandbox);

/* A durable sandbox is meant to outlast a power cut. */
int sandbox_is_durable(const struct sandbox *sandbox);

/* The errors of a request that the state refuses, or has cut short. */
const struct error *sandbox_wrong_state(const struct sandbox *sandbox);
const struct error *sandbox_interruption(const struct sandbox *sandbox);

void sandbox_audit(const struct sandbox *sandbox, const char *event, uid_t uid,
    const char *reason, json_t *details);

#endif
