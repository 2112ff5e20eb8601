#ifndef SPREAD_H
#define SPREAD_H

/* Making sandboxes from a snapshot that is on another node than they will be.
 */

#include "sandbox/op.h"

/* Serves every create from a snapshot, where there is a store. */
void spread_create(struct request *request);

/* Returns whether it has taken an OP_BRANCH on, and will end it. */
int spread_branches(struct op *op);

#endif
