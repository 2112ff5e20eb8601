#ifndef HOSTFILES_H
#define HOSTFILES_H

/*
 * The host's resolv.conf(5) and hosts(5).  Both add to list while it has room.
 */

#include "resolve.h"

void hostfiles_nameservers(
    const char *text, size_t len, struct addresses *list);
void hostfiles_lookup(
    const char *text, size_t len, const char *name, struct addresses *list);

void addresses_add(struct addresses *list, const struct address *address);

#endif
