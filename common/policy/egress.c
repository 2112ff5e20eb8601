/* Looking things up in the gateway's config.  This holds no privilege. */

#include <string.h>

#include "policy/egress.h"

const struct egress_group *
egress_group(const struct egress *egress, const char *name)
{
	for (size_t i = 0; i < egress->ngroups; i++)
		if (strcmp(egress->groups[i].name, name) == 0)
			return (&egress->groups[i]);
	return (NULL);
}

const struct credential *
egress_credential(const struct egress *egress, const char *name)
{
	for (size_t i = 0; i < egress->ncredentials; i++)
		if (strcmp(egress->credentials[i].name, name) == 0)
			return (&egress->credentials[i]);
	return (NULL);
}

const char *
protocol_name(enum protocol protocol)
{
	static const char *const names[] = {
		[PROTOCOL_HTTP] = "http",
		[PROTOCOL_TLS] = "tls",
		[PROTOCOL_TCP] = "tcp",
		[PROTOCOL_POSTGRES] = "postgres",
	};

	return (names[protocol]);
}
