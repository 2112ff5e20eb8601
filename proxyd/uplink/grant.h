#ifndef GRANT_H
#define GRANT_H

/* What keyd has given this sandbox.  A new grant replaces all of it at once. */

#include "config/config.h"
#include "policy/policy.h"
#include "../filter/scrub.h"
#include "../keys.h"

struct secret {
	char *value; /* NULL while keyd has none */
	size_t len;
	struct buf client_cert;
	char *key_id, *session_token; /* for AWS; the second may be NULL */
};

struct grant {
	struct config *config;
	const struct egress *egress;
	struct policy *policy;
	struct networks own; /* the host's addresses */
	struct secret *secrets;
	struct attrs common;
	int claimed;
};

/* Both are set before edge is listened to. */
extern struct grant *grant;
extern struct scrub *scrub; /* every secret that this process has held */

/* Returns NULL if the message is malformed. */
struct grant *grant_new(const void *body, size_t len, int common_fd);
void grant_free(struct grant *g);

/* NULL if there is none. */
const struct secret *grant_secret(const struct credential *c);
struct attr grant_common(enum common_key key);

#endif
