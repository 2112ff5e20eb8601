#ifndef REGISTRY_H
#define REGISTRY_H

/*
 * The registry is what etcd knows about sandboxes, and this is the writing of
 * this node's part.  An entry has all that moves between nodes under one
 * sandbox's id:
 *
 *	client
 *	instance	of the node that wrote it
 *	lease		that node's term, in milliseconds; 0.1.0 wrote none
 *	sandbox		as it is shown, and more; null once it has ended
 *	snapshots	those of its snapshots that are in the store
 *	offered		true while another node may take it
 *
 * The node that takes an entry leaves a receipt in its place:
 *
 *	taken_by	that node's name
 *	snapshots	the ids of the snapshots that it took, as keys
 *	revived		true if the sandbox was lost, and goes on from the store
 */

#include <jansson.h>

/*
 * Takes a CLUSTER_ENTRY.  The engine is answered once etcd has that version, or
 * a later one.  Returns -1 if the message is malformed.
 */
int registry_set(uint32_t id, json_t *message);

/*
 * Reads this node's entries from etcd, tells the engine of those that were
 * taken, and writes those that differ.  This opens the registry for writes.
 */
void registry_reconcile(void (*done)(const char *error));

/* Whether etcd has entries from an earlier state folder of this node. */
int registry_has_orphans(void);

/* Stops writing until the next registry_reconcile(). */
void registry_suspend(void);

#endif
