#ifndef PLACE_H
#define PLACE_H

/* Choosing a node for a sandbox.  That node may still decline. */

#include "nodes.h"

struct place_needs {
	const char *template; /* to be started from, or NULL for a snapshot */
	int64_t memory;	      /* of a snapshot, if that is known */
	const json_t
	    *excluded; /* an object, whose keys are nodes to leave out */
};

/*
 * NULL if none has room.  The sandbox counts until that node's next report, or
 * until one is overdue.
 */
struct node *place(const struct place_needs *needs);

#endif
