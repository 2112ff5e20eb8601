#ifndef NARROWING_H
#define NARROWING_H

/*
 * What a sandbox's own client has taken away from its groups.  It travels as a
 * list of these attributes, and never allows anything by itself:
 *
 *	A_DENY_OUT	A network that the sandbox may not reach.  0.0.0.0/0 is
 *			everywhere, by IPv6 too.
 *	A_ALLOW_OUT	An exception to those: a network, a name, *.NAME or *.
 */

#include "ipc/attr.h"
#include "policy/policy_name.h"

#define NARROWING_RULES_MAX 1000 /* of each kind */
#define EVERYWHERE	    "0.0.0.0/0"

/* All zeros takes nothing away. */
struct narrowing {
	char **names; /* for host_matches() */
	size_t nnames;
	struct networks allowed, denied;
	int denies_all;
};

/* What it leaves of a host, before any address is known. */
enum reach { REACH_NONE, REACH_BY_ADDRESS, REACH_ALL };

int narrowing_is_network(const char *text);
int narrowing_is_exception(const char *text);

/* A denial that cannot be read denies everything. */
void narrowing_read(struct narrowing *n, const struct attrs *list);
void narrowing_clear(struct narrowing *n);

enum reach narrowing_reach(const struct narrowing *n, const struct host *host);
int narrowing_allows(const struct narrowing *n, const struct address *address);

#endif
