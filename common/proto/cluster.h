#ifndef CLUSTER_H
#define CLUSTER_H

/*
 * What cluster is told, and tells the engine.  They share two channels.  On the
 * visitors' cluster is a third control (control.h), whose connections stand for
 * clients of any node, this one too.  On the other the engine hands over its
 * own clients' requests in the same way, and the rest is said.
 */

#include <stdint.h>

#include "base/text.h"

/* Some of these pass between nodes, so their numbers are never reused. */
enum cluster_msg {
	/*
	 * From the parent, first, and at each reload: {NODE, NAME, ADDRESS,
	 * TTL, URL*, CERTIFICATE: the CA's, CERTIFICATE: the node's, SEED: its
	 * key}.
	 */
	CLUSTER_SETUP = 3072,
	CLUSTER_TRY, /* as API_TRY_TLS */
	CLUSTER_ENGINE,
	CLUSTER_VISITORS,
	CLUSTER_LISTENER,

	CLUSTER_OPENED = 3088, /* struct caller, in place of CONTROL_OPENED */
	/*
	 * In answer to a request: text; another node may well do it.  If none
	 * does, the client gets that text as an ERROR_LIMIT.
	 */
	CLUSTER_DECLINED,

	/* Requests, beside those of ctl.h. */
	/*
	 * {SANDBOX or SNAPSHOT, ALL?}: OK with an array of all that it may
	 * mean; with ALL, also of snapshots that are being taken.
	 */
	CLUSTER_FIND = 3104,
	/*
	 * {SANDBOX: its id, SIZE?, SNAPSHOT?, COLD?}: take over a holding that
	 * is on offer, or whose node is gone.  OK with {"node"}.  With SIZE,
	 * its memory, the sandbox is to run, by default from its newest
	 * snapshot.
	 */
	CLUSTER_TAKE_OVER,

	/* From the engine, in JSON.  An id that is not 0 asks for a DONE. */
	/*
	 * {"instance"}, after each of its holdings: what tells its state folder
	 * from any other of the same node.
	 */
	CLUSTER_START = 3120,
	/* {"used", "limits", "templates", "draining", "gateway"} */
	CLUSTER_LOAD,
	/*
	 * {"id", "holding": null once it is over, "claim"?: its name is new,
	 * "limit"?: of its client, "from"?: what a READ said, to take it over,
	 * "adopted"?: etcd has yet to agree to that}
	 */
	CLUSTER_ENTRY,
	CLUSTER_READ,	/* {"id"}: another node's holding */
	CLUSTER_FENCED, /* {"until"}: that lease is over, and egress is cut */

	/* To the engine, in JSON. */
	/* What was asked for; or {"error": its text, "code": of error.h}. */
	CLUSTER_DONE = 3136,
	/*
	 * {"until", "deadline", "why"?}: no other node takes a holding of this
	 * one before until, a time of monotonic_ms().  It is 0 while that
	 * cannot be promised.  deadline is a little later, for UPLINK_DEADLINE.
	 */
	CLUSTER_LEASE,
	CLUSTER_LOST, /* {"id", "node", "snapshots"?, "revived"}: taken over */
};

/* A client, as the engine of the node that it spoke to has identified it. */
struct caller {
	uint32_t uid;
	uint32_t by_key;     /* it came through the API */
	uint32_t is_relayed; /* its requests are not to be sent on again */
	char client[NAME_SIZE];
	char node[NAME_SIZE]; /* where it is from; or is to go, if anywhere */
};

#endif
