#ifndef NODES_H
#define NODES_H

/* The cluster's nodes, as etcd last had them. */

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "base/text.h"

/* Never freed. */
struct node {
	TAILQ_ENTRY(node) entry;
	char name[NAME_SIZE];
	char instance[NAME_SIZE]; /* empty while it is down */
	json_t *report;		  /* NULL once it has been removed from etcd */
	int64_t revision;	  /* of the report */
	int64_t alive;		  /* the revision of that key, or 0 */
	struct {
		int64_t alive, report, since;
	} seen;		     /* node_unchanged_for()'s */
	struct link *link;   /* leg.c's */
	int64_t avoid_until; /* it did not answer */
	struct {
		int64_t sandboxes, until;
		double memory;
	} placed; /* there from here, and not yet in its report */
	int is_listed;
};

TAILQ_HEAD(nodes, node);
extern struct nodes nodes; /* by name */

/* This one, which counts as up whatever etcd says. */
struct node *node_self(void);
struct node *node_find(const char *name);
int node_is_up(const struct node *node);

/* Takes a reference to report, which may be NULL. */
void node_set_report(struct node *node, json_t *report);

/*
 * Given the revisions of a node's two keys, as just read: for at least how many
 * milliseconds it has been down, or up under one lease.
 */
int64_t node_unchanged_for(const char *name, int64_t alive, int64_t report);

/*
 * Bring the table up to date.  fn runs later, once.  From the
 * first call on, this is also done after each nodes_pause().
 */
typedef void nodes_fn(void *arg, const char *error);
void nodes_read(nodes_fn *fn, void *arg);

/* Milliseconds between a node's chores, if all nodes do 20 a second. */
int64_t nodes_interval(void);

/* For spacectl.  trouble is why this node is fenced, or NULL. */
json_t *nodes_json(const char *fence_reason);

#endif
