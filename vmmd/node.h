#ifndef NODE_H
#define NODE_H

#include <sys/types.h>

/* Start a saver that belongs to no cell.  On failure its channel closes. */
void node_start_saver(const char *libexec, uid_t uid, int channel, int log);

#endif
