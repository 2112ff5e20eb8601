#ifndef INSPECTOR_H
#define INSPECTOR_H

/*
 * An inspector is a cell that looks into stored disks for a client.  It boots
 * from the node's own kernel and initramfs, has copies of those disks as its
 * attachments, runs nothing from them, and has no egress.  It stays for a
 * while, and serves further requests about the very same disks.
 *
 * A plan is a snapshot that only describes such a machine.  A look is one
 * request's stream to an inspector.
 */

#include "sandbox/sandbox.h"

struct volume;

/* A plan with no disks yet, which is held for the caller. */
const struct error *inspector_plan(const char *client, struct snapshot **plan);

/*
 * Add a disk, in the order of AGENT_INSPECT.  attachment is as in attachment.h,
 * and is used up.  contents is any snapshot, or NULL for a blank disk.
 */
const struct error *inspector_add_disk(
    struct snapshot *plan, json_t *attachment, struct snapshot *contents);

struct look_order {
	unsigned int sides; /* the COUNT of AGENT_INSPECT */
	uint32_t operation;
	int is_change; /* it may change the volume that the inspector has */

	/* Its line in the audit log.  sandbox may be NULL; details is used up.
	 */
	const char *event, *sandbox;
	json_t *details;

	json_t *left_out; /* the paths of volumes that it lacks, or NULL */
};

/* Answer the request with a stream, on which its attributes have been sent. */
void inspector_look(struct request *request, struct snapshot *plan,
    const struct look_order *order);

/*
 * Have the volume take what the connection's look has changed, and then run fn
 * with the request.  Returns 0, and does nothing, if it has no such look.
 */
int inspector_commit(
    struct request *request, const struct volume *volume, done_fn *fn);

/*
 * Put the request off if an inspector is changing the volume, and return
 * whether it was.  One that is a change itself waits only behind others.
 */
int inspector_await(
    struct request *request, const struct volume *volume, int is_change);

/* The client has closed the stream with that token, or with 0 all. */
void inspectors_release(const struct conn *conn, uint64_t token);

/* Soon, end the looks that their clients may no longer have. */
void inspectors_review(void);

#endif
