#ifndef LISTENER_H
#define LISTENER_H

/* A listening socket in the event loop. */

#include <sys/socket.h>

/* Owns sock, which does not block. */
typedef void accept_fn(int sock, const struct sockaddr *from, socklen_t len);

/*
 * From now on give fn the connections of listener, which does not block: up to
 * burst in one turn of the loop.
 */
void listener_start(int listener, int burst, accept_fn *fn);

#endif
