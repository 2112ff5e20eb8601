#ifndef REMOTE_H
#define REMOTE_H

/* Requests that concern other nodes. */

#include "cluster/member.h"

/* The handler of another node's reply, for the table in member.c. */
int remote_reply(void *arg, struct msg *msg);

/* Send a request on, and return 1, unless it is surely for this node. */
int remote_route(struct request *request);

/* For a connection that has sessions. */
void remote_release(struct conn *conn, const struct msg *msg);
void remote_close(struct conn *conn);

/* After a reload: close the sessions of those who are no longer their client.
 */
void remote_review(void);

/* CLUSTER_FIND. */
void remote_find(struct request *request);

/* Fail a request that is about nodes, since there is no cluster. */
void remote_fail_alone(struct request *request);

/*
 * Ask as the request's client, on that node or with NULL on any other that has
 * room.  Uses up body.  What it ties is tied to the request's connection.
 */
void remote_ask(struct request *request, const char *node, uint32_t type,
    struct buf *body, member_fn *fn, void *arg);

/*
 * Whether it is not to be sent on: remote_ask() has sent it here, or it is a
 * create from a snapshot whose node is gone.
 */
int remote_is_final(const struct request *request);

/* Refuse it, in a way that has another node tried if there is one. */
void remote_decline(struct request *request, const struct error *error);

#endif
