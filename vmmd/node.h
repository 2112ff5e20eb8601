#ifndef NODE_H
#define NODE_H

#include "confine/uids.h"

/* Start a saver or a bridge of no cell's.  On failure its channel closes. */
void node_start(const char *libexec, enum cell_uid who, uid_t uid_base,
    int channel, int log);

#endif
