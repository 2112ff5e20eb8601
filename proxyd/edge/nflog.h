#ifndef NFLOG_H
#define NFLOG_H

/* The packets that the cell's rules rejected, as NFLOG samples them. */

#include "../link.h"

/* Call fn for each packet in a netlink datagram; one of IPv6 has no place. */
void nflog_parse(const void *data, size_t len,
    void (*fn)(const struct link_place *, int protocol, const char *why));

#endif
