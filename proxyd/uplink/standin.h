#ifndef STANDIN_H
#define STANDIN_H

/*
 * From an address of dns_pool back to the name that it stands for.  Two names
 * can share one, so this only words denials, and nothing is allowed by it.
 */

#include "policy/policy_name.h"

/* The guest has been given this address for host. */
void standin_note(const struct host *host, const struct address *address);

/* Returns 0, and leaves *host alone, if no name is known. */
int standin_find(const struct address *address, struct host *host);

#endif
