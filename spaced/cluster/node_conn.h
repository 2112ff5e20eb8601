#ifndef NODE_CONN_H
#define NODE_CONN_H

/*
 * A leg is a client's connection to the engine of some node, this one too.  It
 * has one request outstanding at a time.  No call here runs a callback.
 */

#include "ipc/msg.h"
#include "proto/cluster.h"
#include "proto/error.h"
#include "nodes.h"

/* Types of answer beside the engine's.  Each has a text, and ends the leg. */
enum node_conn_failure {
	NODE_CONN_UNSENT = 1, /* the node has not had the request */
	NODE_CONN_BROKEN,
};

/* It may keep msg->fd, by setting that to -1, and may close any leg. */
typedef void node_conn_fn(void *arg, struct msg *msg);

/* ended, which may be NULL, gets each CTL_STREAM_END. */
struct node_conn *node_conn_open(struct node *node, const struct caller *caller,
    node_conn_fn *ended, void *arg);
void node_conn_ask(struct node_conn *conn, uint32_t type,
    const struct buf *body, node_conn_fn *fn, void *arg);
void node_conn_release(struct node_conn *conn, uint64_t token);
int node_conn_is_broken(const struct node_conn *conn);
struct node *node_conn_node(const struct node_conn *conn);

/*
 * What a client is told of an answer that is any kind of failure: 0 and "" for
 * one that is not.  The caller frees the text.
 */
enum error_code node_conn_error_code(const struct msg *msg);
char *node_conn_error_text(const struct msg *msg);

/* Also for a broken one, and for NULL. */
void node_conn_close(struct node_conn *conn);

/* Break all that lead to that node. */
void node_conns_cut(struct node *node, const char *why);

#endif
