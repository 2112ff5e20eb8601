#ifndef STREAM_H
#define STREAM_H

/* A stream joins a connection with another node to a socket on this one. */

#include "ipc/wire.h"
#include "nodes.h"

/* Fetches the stream that has this ticket.  Returns the client's end, or -1. */
int stream_fetch(const struct node *node, uint64_t ticket);

/* Ends every stream that was fetched from that node. */
void streams_cut(const struct node *node);

/*
 * Serves a stream on a wire that has shown its ticket.  The stream owns remote
 * and sock.  delivered runs later, once nothing more will be written to sock.
 */
void stream_serve(
    struct wire *remote, int sock, void (*delivered)(void *), void *arg);

#endif
