#ifndef CLUSTER_H
#define CLUSTER_H

/*
 * What cluster is told, and tells the engine.  They share two channels.  On the
 * visitors' cluster is a third control (control.h), whose connections stand for
 * clients of any node, this one too.  On the other the engine hands over its
 * own clients' requests in the same way, and the rest is said.
 */

#include <stdint.h>

#include "text.h"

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
	/* In answer to a request: text; another node may well do it. */
	CLUSTER_DECLINED,

	/* Requests, beside those of ctl.h. */
	/*
	 * {SANDBOX? or SNAPSHOT?}: OK with {"rank", "id"}.  The rank says how
	 * well the best of this node's answers to that word; 0 is not at all.
	 */
	CLUSTER_FIND = 3104,
	/*
	 * {SANDBOX: its id, SNAPSHOT?, NODE?}: take over a holding that is on
	 * offer or whose node is down, and have that snapshot's files ready.
	 * With an empty SNAPSHOT none are needed; by default it is the newest.
	 */
	CLUSTER_ADOPT,

	/* From the engine, in JSON.  An id that is not 0 asks for an answer. */
	/*
	 * {"instance"}, once each of its holdings has been sent: what tells its
	 * state folder from another's of the same node.
	 */
	CLUSTER_START = 3120,
	CLUSTER_LOAD,	 /* what there is room for; see the engine's member.c */
	CLUSTER_HOLDING, /* {"id", "holding": null once it is over, "limit"?} */
	CLUSTER_READ,	 /* {"id"}: answered with {"node", "holding", ...} */
	CLUSTER_TAKE,	 /* that answer, with the holding as it is to be */
	CLUSTER_FENCED,	 /* no sandbox has egress any more */

	/* To the engine, in JSON. */
	CLUSTER_DONE = 3136, /* {"error"?, "refused"?, ...} */
	/*
	 * {"until", "why"?}: no other node takes a holding of this one before
	 * that time of cluster_ms().  It is 0 while that cannot be promised.
	 */
	CLUSTER_LEASE,
	CLUSTER_LOST, /* {"id", "node"}: that node has taken it over */
};

/* CLUSTER_FIND's: an id or one's own name, of one that has not ended. */
#define RANK_SURE 4

/* A client, as the engine of the node that it spoke to has identified it. */
struct caller {
	uint32_t uid;
	uint32_t by_key; /* it came through the API */
	uint32_t is_relayed; /* its requests are not to be sent on again */
	char client[NAME_SIZE];
	char node[NAME_SIZE];
};

#endif
