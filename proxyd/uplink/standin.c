/* The names behind stand-in addresses.  A guest chose them, so few are kept. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "grant.h"
#include "standin.h"

#define KEPT 256

/* Each address has one slot, which holds the latest name that came to it. */
static char *answered[KEPT];

static char **
slot_of(const struct address *address)
{
	return (&answered[address->bytes[15] % KEPT]);
}

void
standin_note(const struct host *host, const struct address *address)
{
	char **slot = slot_of(address);

	if (host->is_address)
		return;
	free(*slot);
	*slot = xstrdup(host->name);
}

static int
take_name(const char *name, const struct address *address, struct host *host)
{
	struct address own;
	struct host found;

	if (name == NULL || name[0] == '*')
		return (0);
	own = address_synthetic(&grant->egress->upstream.dns_pool, name);
	if (!address_equal(&own, address) ||
	    host_parse(&found, name, strlen(name)) == -1)
		return (0);
	*host = found;
	return (1);
}

/* A restored guest may have had its answer from an earlier uplink. */
int
standin_find(const struct address *address, struct host *host)
{
	const struct rule *const *rule = policy_rules(grant->policy);

	if (!network_contains(&grant->egress->upstream.dns_pool, address))
		return (0);
	if (take_name(*slot_of(address), address, host))
		return (1);
	for (; *rule != NULL; rule++)
		if (take_name((*rule)->host, address, host))
			return (1);
	return (0);
}
