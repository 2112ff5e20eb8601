#ifndef RESOLVE_H
#define RESOLVE_H

/*
 * The real addresses of an approved name: from upstream.hosts, the host's hosts
 * file or its nameservers.  No search domain is tried.
 */

#include <bsd/sys/queue.h>

#include "policy/policy_name.h"

#define ADDRESSES_MAX 8

struct addresses {
	struct address v[ADDRESSES_MAX]; /* IPv4 first */
	size_t n;
};

struct resolve_wait {
	/* With no addresses, error says why. */
	void (*done)(void *arg, const struct addresses *, const char *error);
	void *arg;

	LIST_ENTRY(resolve_wait) entry;
	int waiting;
};

/* wait->done is called once, perhaps before this returns, unless cancelled. */
void resolve(const struct host *host, struct resolve_wait *wait);
void resolve_cancel(struct resolve_wait *wait);

/* On trial (role.h): ask the loopback about a name, and exit. */
_Noreturn void resolve_try(void);

/* Free the resolver, unless it is at work.  The answers are kept. */
void resolve_trim(void);

/* For a new grant: forget every answer, and cancel every wait. */
void resolve_reset(void);

#endif
