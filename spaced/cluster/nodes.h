#ifndef NODES_H
#define NODES_H

/* The cluster's nodes, as etcd last had them. */

#include <bsd/sys/queue.h>

#include <jansson.h>

#include "text.h"

/* Never freed. */
struct node {
	TAILQ_ENTRY(node) entry;
	char name[NAME_SIZE];
	char instance[NAME_SIZE]; /* empty while it is down */
	json_t *report;		  /* NULL once it has been removed from etcd */
	int64_t revision;	  /* of the report */
	struct link *link;	  /* leg.c's */
	int64_t shunned_until;	  /* it did not answer */
	int is_listed;
};

TAILQ_HEAD(nodes, node);
extern struct nodes nodes; /* by name */
extern size_t nodes_count;

/* This one, which counts as up whatever etcd says. */
struct node *node_self(void);
struct node *node_find(const char *name);
int node_is_up(const struct node *node);

/* Two operations that read them all; and the reply, which begins with those. */
json_t *nodes_query(void);
void nodes_update(const json_t *reply);

/* For spacectl.  trouble is why this node is fenced, or NULL. */
json_t *nodes_json(const char *trouble);

#endif
