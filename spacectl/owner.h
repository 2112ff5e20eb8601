#ifndef OWNER_H
#define OWNER_H

#include <sys/types.h>

/*
 * The uid that owns the other end of an IPv4 connection accepted on the
 * loopback, as SO_PEERCRED gives it for a Unix socket.  Fails with ENOENT if no
 * process of this host has that end open.
 */
int owner_of_peer(int connection, uid_t *uid);

#endif
