#ifndef LEG_H
#define LEG_H

/*
 * A leg is a client's connection to the engine of some node, this one too.  It
 * has one request outstanding at a time.  No call here runs a callback.
 */

#include "ipc/msg.h"
#include "proto/cluster.h"
#include "proto/error.h"
#include "nodes.h"

/* Types of answer beside the engine's.  Each has a text, and ends the leg. */
enum leg_failure {
	LEG_UNSENT = 1, /* the node has not had the request */
	LEG_BROKEN,
};

/* It may keep msg->fd, by setting that to -1, and may close any leg. */
typedef void leg_fn(void *arg, struct msg *msg);

/* ended, which may be NULL, gets each CTL_STREAM_END. */
struct leg *leg_open(
    struct node *node, const struct caller *caller, leg_fn *ended, void *arg);
void leg_ask(struct leg *leg, uint32_t type, const struct buf *body, leg_fn *fn,
    void *arg);
void leg_release(struct leg *leg, uint64_t token);
int leg_is_broken(const struct leg *leg);
struct node *leg_node(const struct leg *leg);

/*
 * What a client is told of an answer that is any kind of failure: 0 and "" for
 * one that is not.  The caller frees the text.
 */
enum error_code leg_error_code(const struct msg *msg);
char *leg_error_text(const struct msg *msg);

/* Also for a broken one, and for NULL. */
void leg_close(struct leg *leg);

/* Break all that lead to that node. */
void legs_cut(struct node *node, const char *why);

#endif
