#ifndef CLUSTER_H
#define CLUSTER_H

/*
 * The cluster process's messages with the parent and the engine.  It has two
 * channels to the engine.
 *
 * On the inbound channel it acts as control does (control.h), for clients of
 * any node, this one too.  On the other channel the roles are reversed: the
 * engine passes on those of its own clients' requests that need routing.  That
 * channel also carries the JSON messages below.
 */

#include <stdint.h>

#include "base/text.h"

/* Some of these pass between nodes, so their numbers are never reused. */
enum cluster_msg {
	/*
	 * From the parent, first and at each reload: {NODE, NAME, ADDRESS, TTL,
	 * URL*, CERTIFICATE: the CA's, CERTIFICATE: the node's, SEED: its key}.
	 */
	CLUSTER_SETUP = 3072,
	CLUSTER_TRY, /* checks a SETUP, as API_TRY_TLS does */
	CLUSTER_ENGINE,
	CLUSTER_INBOUND,
	CLUSTER_LISTENER,

	CLUSTER_OPENED = 3088, /* struct caller, in place of CONTROL_OPENED */
	/*
	 * An answer, with a text: this node will not take the request, but
	 * another may.  If none does, the client gets that text as an
	 * ERROR_LIMIT.
	 */
	CLUSTER_DECLINED,

	/* Requests, beside those of ctl.h. */
	/*
	 * {SANDBOX or SNAPSHOT, ALL?}: OK with an array of everything that the
	 * word matches.  ALL adds the snapshots that are being taken.
	 */
	CLUSTER_FIND = 3104,
	/*
	 * {SANDBOX: its id, SIZE?, SNAPSHOT?, COLD?}: take over a registry
	 * entry that is on offer, or whose node is gone.  OK with {"node"}.
	 * SIZE is the sandbox's memory, and means that it is to run, by default
	 * from its newest snapshot.
	 */
	CLUSTER_TAKE_OVER,

	/*
	 * From the engine, in JSON.  One whose id is not 0 is answered with a
	 * CLUSTER_DONE.
	 */
	/*
	 * {"instance"}, once the engine has sent all its entries.  The instance
	 * tells its state folder from any other of the same node.
	 */
	CLUSTER_START = 3120,
	/* {"used", "limits", "templates", "draining", "gateway"} */
	CLUSTER_LOAD,
	/*
	 * Write a registry entry:
	 *
	 *	id		the sandbox's
	 *	holding		the entry, or null to delete it
	 *	claim?		its name is new, and may be refused
	 *	limit?		on its client's sandboxes
	 *	from?		what a READ answered, to take it over
	 *	adopted?	etcd has yet to confirm its takeover
	 */
	CLUSTER_ENTRY,
	CLUSTER_READ,	/* {"id"}: read another node's entry */
	CLUSTER_FENCED, /* {"until"}: that lease is over, and egress is cut */

	/* To the engine, in JSON. */
	/* The result, or {"error": a text, "code": from error.h}. */
	CLUSTER_DONE = 3136,
	/*
	 * {"until", "deadline", "why"?}: no other node takes an entry of this
	 * one before until, a time of monotonic_ms().  until is 0 while that
	 * cannot be promised.  deadline is a little later, for UPLINK_DEADLINE.
	 */
	CLUSTER_LEASE,
	/*
	 * {"id", "node", "snapshots"?, "revived"}: that node has taken over the
	 * entry.
	 */
	CLUSTER_LOST,
};

#define BY_SESSION 2 /* through the API, in a session that its node checks */

/* A client, as identified by the engine of the node that it connected to. */
struct caller {
	uint32_t uid;
	uint32_t by_key;     /* 1 if it came through the API, or BY_SESSION */
	uint32_t is_relayed; /* an engine's own; not to be sent on again */
	char client[NAME_SIZE];
	/*
	 * Towards a node's engine, the node that the client is on.  From the
	 * engine, the node that its requests are to go to, or empty.
	 */
	char node[NAME_SIZE];
};

#endif
