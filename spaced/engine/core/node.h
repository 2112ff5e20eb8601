#ifndef NODE_H
#define NODE_H

/* What every layer may need to know of this daemon as a whole. */

#include "core/error.h"

extern struct node {
	int is_stopping;      /* no new work may begin */
	unsigned int unsaved; /* sandboxes of which the stop kept only disks */

	/* cluster/member.c sets the rest. */
	int is_clustered;
	int is_fenced; /* the lease has run out, so no sandbox has egress */
	int is_draining;
	char lease_error[1024];	 /* why the last renewal failed, or empty */
	int64_t egress_deadline; /* each uplink's UPLINK_DEADLINE, or 0 */
} this_node;

/* The channels to the other processes that several modules write to. */
extern struct peers {
	struct peer *keyd, *netd, *vmmd, *cluster;
} peers;

/* Why this node of a cluster can make or move no sandbox now, or NULL. */
const struct error *node_trouble(void);

#endif
