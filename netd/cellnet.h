#ifndef CELLNET_H
#define CELLNET_H

/*
 * The parts of a cell's network, made in the current namespace.  Each returns
 * -1 with the reason in error.
 */

#include <sys/types.h>

#define TUN_PATH   "tun"
#define ERROR_SIZE 512

/* The tap, which only owner may open, with its address and routes. */
int link_create(uid_t owner, char error[ERROR_SIZE]);

/* The packet filter. */
int filter_create(char error[ERROR_SIZE]);

/*
 * edge's sockets, in the order of NETD_TCP and those after it.  errno is
 * EADDRINUSE while an earlier edge has one.
 */
#define LISTEN_SOCKETS 3
int listen_create(int socks[LISTEN_SOCKETS], char error[ERROR_SIZE]);

#endif
