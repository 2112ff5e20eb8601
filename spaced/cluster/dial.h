#ifndef DIAL_H
#define DIAL_H

/* Opening TLS connections to other nodes. */

#include "ipc/wire.h"
#include "nodes.h"

/*
 * Dials a link (frame.h) or, given a ticket, a stream.  Returns NULL, with
 * errno set, if that fails at once.
 */
struct wire *dial(
    const struct node *node, uint64_t ticket, void (*run)(void *), void *arg);

/* Has the kernel probe the socket, so that a vanished node is noticed. */
void dial_set_keepalive(int sock, int is_link);

/* Says why a wire has ended.  The text lasts until the next call. */
const char *dial_strerror(const struct wire *wire);

#endif
