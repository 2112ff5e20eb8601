#ifndef STREAM_H
#define STREAM_H

/* A stream between another node and a socket of this one. */

#include "ipc/wire.h"
#include "nodes.h"

/* Fetch the stream with that ticket.  Returns the client's end, or -1. */
int stream_fetch(const struct node *node, uint64_t ticket);

/* End all that were fetched from that node. */
void streams_cut(const struct node *node);

/*
 * Serve one, on a wire that has shown its ticket.  The splice owns far and
 * sock.  delivered runs later, once nothing more will be written to sock.
 */
void stream_serve(
    struct wire *remote, int sock, void (*delivered)(void *), void *arg);

#endif
