#ifndef SANDBOX_H
#define SANDBOX_H

/* A sandbox: a name, an owner and a current cell. */

#include "call.h"
#include "request.h"

#define LABELS_MAX 64

enum sandbox_state {
	SANDBOX_STARTING, /* nobody has been told of it yet */
	SANDBOX_RUNNING,
	SANDBOX_PAUSED,
	SANDBOX_FAILED,
	SANDBOX_ENDED,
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
	json_t *labels, *groups;
	struct buf env;
	int64_t created, expires, ended; /* wall time, or 0 */
	uint32_t cpus;
	uint64_t memory, disk;

	struct cell *cell;
	struct cell *incoming;	/* being claimed, to take its place */
	const struct conn *tie; /* it ends with this connection */
	uint64_t disk_allowed;	/* over limits.disk, what it was resumed with */
	LIST_HEAD(, stream) streams;

	int busy; /* with an operation; requests are parked */
	struct requests parked;
	struct requests mourners; /* answered when its cells have gone */
	unsigned int ncells;	  /* the current one, and those still going */
	struct event *expiry;
};

TAILQ_HEAD(sandboxes, sandbox);
extern struct sandboxes sandboxes; /* oldest first */

/* Read them from the database and adopt their cells. */
void sandboxes_load(void);
void sandboxes_untie(const struct conn *conn);

struct sandbox *sandbox_new(const char *client, const struct snapshot *from);

/* The one that the request names, or NULL with the request answered. */
struct sandbox *sandbox_named(struct request *request);

/* That client's sandbox of that name, unless it has ended. */
struct sandbox *sandbox_holding(const char *client, const char *name);

const char *sandbox_title(const struct sandbox *sandbox);
json_t *sandbox_json(const struct sandbox *sandbox);

/* Say that the request does not suit the sandbox's state. */
void sandbox_fail_request(
    const struct sandbox *sandbox, struct request *request);
void sandbox_audit(const struct sandbox *sandbox, const char *event, uid_t uid,
    const char *reason, json_t *details);

void sandbox_take_cell(struct sandbox *sandbox, struct cell *cell);

/* Tell a cell's gateway, or as a call (call.h) its guest, whose it is. */
void sandbox_claim_gateway(const struct sandbox *sandbox, struct cell *cell);
void sandbox_claim_guest(
    const struct sandbox *sandbox, struct cell *cell, reply_fn *fn, void *arg);

void sandbox_set_expiry(struct sandbox *sandbox, int64_t expires);

/* These store the sandbox, and return NULL or why that failed. */
const char *sandbox_store(const struct sandbox *sandbox);
const char *sandbox_set_state(
    struct sandbox *sandbox, enum sandbox_state state, const char *reason);

/* An operation is over.  A sandbox is never freed while it is busy. */
void sandbox_set_idle(struct sandbox *sandbox);

/* The sandbox stays for a while, to be shown, if anyone has been told of it. */
void sandbox_destroy(struct sandbox *sandbox, uid_t uid, const char *reason);

#endif
