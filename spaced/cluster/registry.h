#ifndef REGISTRY_H
#define REGISTRY_H

/*
 * This node's holdings in etcd.  A holding is all that moves between nodes
 * under one sandbox's id:
 *
 *	client
 *	instance	of the node
 *	lease		its term, in milliseconds; absent in those of 0.1.0
 *	sandbox		as it is shown, and more; null once it has ended
 *	snapshots	those of its snapshots that are in the store
 *	offered		true while another node may take it
 *
 * The node that takes one leaves a receipt in its place:
 *
 *	taken_by	its name
 *	snapshots	their ids, as keys
 *	revived		true if the sandbox was lost, and goes on from the store
 */

#include <jansson.h>

/* A CLUSTER_ENTRY.  The answer comes once etcd has that, or a later one. */
int registry_set(uint32_t id, json_t *message);

/* Read what etcd has, and bring it and the engine into line. */
void registry_reconcile(void (*done)(const char *error));

/* Whether that found holdings of an earlier state folder of this node. */
int registry_has_orphans(void);

/* Write nothing until that has been done again. */
void registry_suspend(void);

#endif
