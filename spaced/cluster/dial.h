#ifndef DIAL_H
#define DIAL_H

/* Connections between nodes. */

#include "ipc/wire.h"
#include "nodes.h"

/*
 * Begin a link or, with a ticket, a stream.  Returns NULL, with errno set, if
 * that fails at once.
 */
struct wire *dial(
    const struct node *node, uint64_t ticket, void (*run)(void *), void *arg);

/* Have the kernel notice that the far end has vanished. */
void dial_set_keepalive(int sock, int is_link);

/* Why a wire has ended.  The text lasts until the next call. */
const char *dial_strerror(const struct wire *wire);

#endif
