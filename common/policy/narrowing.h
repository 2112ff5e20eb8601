#ifndef NARROWING_H
#define NARROWING_H

/*
 * What a sandbox's own client has taken away from its groups.  It travels as a
 * list of these attributes, and never allows anything by itself:
 *
 *	A_DENY_OUT	A network that the sandbox may not reach.  0.0.0.0/0 is
 *			everywhere, by IPv6 too.
 *	A_ALLOW_OUT	An exception to those: a network, a name, *.NAME or *.
 *	A_NO_WRITES	Nothing may leave that could change something outside.
 *
 * The same list has the headers that the client wants on allowed requests:
 *
 *	A_HEADER	A host's name, a space and a header's name.
 *	A_SECRET	The value of each, in the same order.  The engine has
 *			keyd seal these before it does anything else.
 *	A_SEALED	What keyd made of them, which only keyd can open.
 */

#include "ipc/attr.h"
#include "policy/policy_name.h"

#define NARROWING_RULES_MAX 1000 /* of each kind */
#define HEADERS_MAX	    200
#define HEADER_NAME_MAX	    256
#define HEADER_VALUE_MAX    2048
#define HEADER_VALUES_MAX   (64 << 10) /* bytes in all */
#define EVERYWHERE	    "0.0.0.0/0"

/* All zeros takes nothing away. */
struct narrowing {
	char **names; /* for host_matches() */
	size_t nnames;
	struct networks allowed, denied;
	int denies_all, no_writes;
	char **header_hosts;
	size_t nheader_hosts;
};

/* What it leaves of a host, before any address is known. */
enum reach { REACH_NONE, REACH_BY_ADDRESS, REACH_ALL };

int narrowing_is_network(const char *text);
int narrowing_is_exception(const char *text);
int narrowing_is_header(const char *text);
int narrowing_is_value(const char *text);

/* Whether a client may set it: not if the gateway judges or filters by it. */
int narrowing_is_header_name(const char *name);

/* The name in an A_HEADER, if that is for this host; or NULL. */
const char *narrowing_header_for(const char *text, const struct host *host);

/* A denial that cannot be read denies everything. */
void narrowing_read(struct narrowing *n, const struct attrs *list);
void narrowing_clear(struct narrowing *n);

enum reach narrowing_reach(const struct narrowing *n, const struct host *host);
int narrowing_allows(const struct narrowing *n, const struct address *address);
int narrowing_has_headers(const struct narrowing *n, const struct host *host);

#endif
