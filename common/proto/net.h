#ifndef NET_H
#define NET_H

/*
 * Every cell's network is the same, so that any snapshot fits any cell.  The
 * prefix is one that never leaves a host (RFC 7335).
 */
#define NET_TAP	       "tap0"
#define NET_PREFIX_LEN 30
#define NET_HOST_ADDR  "192.0.0.1"
#define NET_HOST_MAC   "02:00:c0:00:00:01"
#define NET_GUEST_ADDR "192.0.0.2"
#define NET_GUEST_MAC  "02:00:c0:00:00:02"
#define NET_AGENT_PORT 1019

#endif
