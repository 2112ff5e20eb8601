/* Limits.  Memory counts as configured, disk as used. */

#include <string.h>

#include "base/units.h"
#include "core/hostdisk.h"
#include "core/settings.h"
#include "cell/template.h"
#include "sandbox/build.h"
#include "sandbox/inspector_state.h"
#include "sandbox/quota.h"
#include "sandbox/sandbox.h"

struct usage
quota_used_by(const char *client)
{
	const struct sandbox *sb;
	struct usage used = { builds_past_builder(client),
		.memory = client == NULL ?
		    templates_memory() + inspectors_memory() :
		    0,
		.disk = layers_size(client) + inspectors_disk(client) +
		    builds_size(client) };

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (sb->state == SANDBOX_ENDED ||
		    (client != NULL && strcmp(sb->client, client) != 0))
			continue;
		used.sandboxes++;
		used.memory += sandbox_memory(sb);
		if (sb->cell != NULL)
			used.disk += sb->cell->disk_used;
	}
	return (used);
}

struct usage
quota_used(void)
{
	return (quota_used_by(NULL));
}

const struct error *
quota_lacks_memory(uint64_t more)
{
	char a[UNITS_SIZE], b[UNITS_SIZE], c[UNITS_SIZE];
	uint64_t used = quota_used().memory;

	if (used + more <= config->limits.memory)
		return (NULL);
	return (error_new(ERROR_LIMIT,
	    "limits.memory (%s) has no room for %s, with %s in use; "
	    "destroy a sandbox or raise it",
	    units_format_size(a, config->limits.memory),
	    units_format_size(b, more), units_format_size(c, used)));
}

const struct error *
quota_lacks_disk(void)
{
	char limit[UNITS_SIZE];

	if (quota_used().disk < config->limits.disk)
		return (NULL);
	return (error_new(ERROR_LIMIT,
	    "limits.disk (%s) is reached; destroy a sandbox, forget a snapshot "
	    "or raise it",
	    units_format_size(limit, config->limits.disk)));
}

const struct error *
quota_admit(const struct request *r, uint64_t count, uint64_t memory)
{
	const struct client_config *client = request_client(r);
	const struct error *error;

	if (client != NULL &&
	    quota_used_by(client->name).sandboxes + count > client->sandboxes)
		return (error_new(ERROR_LIMIT,
		    "client %s would pass its limit of %u sandboxes; destroy "
		    "one",
		    client->name, client->sandboxes));
	if (quota_used().sandboxes + count > config->limits.sandboxes)
		return (error_new(ERROR_LIMIT,
		    "limits.sandboxes (%u) would be passed; destroy a sandbox "
		    "or raise it",
		    config->limits.sandboxes));
	if ((error = quota_lacks_memory(count * memory)) != NULL ||
	    (error = quota_lacks_disk()) != NULL)
		return (error);
	return (hostdisk_lacks(0));
}

struct room
quota_room(void)
{
	struct usage used = quota_used();

	return ((struct room){ config->limits.memory - used.memory,
	    config->limits.disk - used.disk });
}
