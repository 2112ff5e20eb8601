#ifndef REMOTE_H
#define REMOTE_H

/* Requests that concern other nodes. */

#include "cluster/member.h"

/* The handler of another node's reply, for the table in member.c. */
int remote_reply(void *arg, struct msg *msg);

/* Forward a request and return 1, unless it is certainly for this node. */
int remote_route(struct request *request);

/* Pass a CTL_RELEASE, or the connection's end, to any sessions that it has. */
void remote_release(struct conn *conn, const struct msg *msg);
void remote_close(struct conn *conn);

/* After a reload, close the sessions of callers who have lost their access. */
void remote_review(void);

/* Answer CLUSTER_FIND with the sandboxes and snapshots here that match. */
void remote_find(struct request *request);

/* Fail a request that is about nodes, since there is no cluster. */
void remote_fail_alone(struct request *request);

/*
 * Make a request as this request's client, on node or, if that is NULL, on any
 * other with room.  Frees body.  A_TIED ties to this request's connection.
 */
void remote_ask(struct request *request, const char *node, uint32_t type,
    struct buf *body, member_fn *fn, void *arg);

/*
 * Whether a request must not be forwarded again: remote_ask() sent it here, or
 * it is a create from a snapshot whose node is gone.
 */
int remote_is_final(const struct request *request);

/* Refuse a request in such a way that the sender tries another node. */
void remote_decline(struct request *request, const struct error *error);

#endif
