#ifndef BRIDGE_H
#define BRIDGE_H

#include "cell/cell.h"

/*
 * Hand a stream to the cell's bridge, which is started if need be.  Returns the
 * channel of that job, or -1 if there are too many.  The caller keeps sock.
 */
int bridge_job(struct cell *cell, int sock);

#endif
