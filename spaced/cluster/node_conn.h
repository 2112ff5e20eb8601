#ifndef NODE_CONN_H
#define NODE_CONN_H

/*
 * A node_conn is one client's connection to the engine of some node, which may
 * be this one.  It has one request outstanding at a time.  No call here runs a
 * callback.
 */

#include "ipc/msg.h"
#include "proto/cluster.h"
#include "proto/error.h"
#include "nodes.h"

/*
 * A callback may get these types in place of the engine's answer.  Each has a
 * text as its body, and means that the connection is broken.
 */
enum node_conn_failure {
	NODE_CONN_UNSENT = 1, /* the node never got the request */
	NODE_CONN_BROKEN,
};

/*
 * A callback may keep msg->fd, by setting it to -1, and may close any
 * node_conn.
 */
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
 * These give the error that a client gets for an answer, or 0 and "" if the
 * answer is no failure.  The caller frees the text.
 */
enum error_code node_conn_error_code(const struct msg *msg);
char *node_conn_error_text(const struct msg *msg);

/* conn may be broken, or NULL. */
void node_conn_close(struct node_conn *conn);

/* Breaks every connection to that node, in the loop's next turn. */
void node_conns_cut(struct node *node, const char *why);

#endif
