#ifndef NODES_H
#define NODES_H

/* The cluster's nodes, as etcd last had them. */

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/text.h"

/* A node is never freed, so pointers to it stay valid. */
struct node {
	TAILQ_ENTRY(node) entry;
	char name[NAME_SIZE];
	char instance[NAME_SIZE]; /* empty while the node is down */
	json_t *report;		  /* NULL once the node is removed from etcd */
	int64_t revision;	  /* of its key nodes/NODE */
	int64_t alive;		  /* revision of alive/NODE, or 0 */
	struct {
		int64_t alive, report, since;
	} seen;		     /* for node_unchanged_for() */
	struct link *link;   /* owned by node_conn.c */
	int64_t avoid_until; /* set when it did not answer */
	struct {
		int64_t sandboxes, until;
		double memory;
	} placed; /* what this node has placed there since its report */
	int is_listed;
};

TAILQ_HEAD(nodes, node);
extern struct nodes nodes; /* sorted by name */

/* Returns this node, which counts as up whatever etcd says. */
struct node *node_self(void);
struct node *node_find(const char *name);
int node_is_up(const struct node *node);

/* Takes a reference to report, which may be NULL. */
void node_set_report(struct node *node, json_t *report);

/*
 * Returns for at least how many milliseconds a node has been down, or up under
 * one lease.  alive and report are the revisions of its two keys, as just read.
 */
int64_t node_unchanged_for(const char *name, int64_t alive, int64_t report);

/*
 * nodes_read() brings the table up to date, and then runs fn once, from the
 * event loop.  From its first call on, the table is also read every
 * nodes_interval().
 */
typedef void nodes_fn(void *arg, const char *error);
void nodes_read(nodes_fn *fn, void *arg);

/*
 * Returns the milliseconds between a node's periodic requests to etcd.  It
 * grows with the cluster, so that all nodes together make 20 a second.
 */
int64_t nodes_interval(void);

/*
 * Returns the answer to CTL_NODES.  fence_reason is NULL unless this node is
 * fenced.
 */
json_t *nodes_json(const char *fence_reason);

#endif
