/* Limits.  Memory counts as configured, disk as used. */

#include <stdlib.h>
#include <string.h>

#include "lifecycle.h"
#include "loop.h"
#include "quota.h"
#include "sandbox.h"
#include "settings.h"
#include "units.h"
#include "util.h"

#define MEASURE_EVERY 500 /* milliseconds */

static struct event *measure;

struct usage
quota_used_by(const char *client)
{
	const struct sandbox *sb;
	struct usage used = { 0 };

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (sb->state == SANDBOX_ENDED ||
		    (client != NULL && strcmp(sb->client, client) != 0))
			continue;
		used.sandboxes++;
		if (sb->state != SANDBOX_FAILED)
			used.memory += sb->memory;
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

int
quota_admit(struct request *r, uint64_t memory)
{
	const struct client_config *client = request_client(r);
	struct usage used = quota_used();
	char a[UNITS_SIZE], b[UNITS_SIZE], c[UNITS_SIZE];

	if (client != NULL &&
	    quota_used_by(client->name).sandboxes >= client->sandboxes)
		request_refuse(r,
		    "client %s has reached its limit of %u sandboxes; "
		    "destroy one",
		    client->name, client->sandboxes);
	else if (used.sandboxes >= config->limits.sandboxes)
		request_refuse(r,
		    "limits.sandboxes (%u) is reached; destroy a sandbox or "
		    "raise it",
		    config->limits.sandboxes);
	else if (used.memory + memory > config->limits.memory)
		request_refuse(r,
		    "limits.memory (%s) has no room for %s, with %s in use; "
		    "destroy a sandbox or raise it",
		    units_format_size(a, config->limits.memory),
		    units_format_size(b, memory),
		    units_format_size(c, used.memory));
	else if (used.disk >= config->limits.disk)
		request_refuse(r,
		    "limits.disk (%s) is reached; destroy a sandbox or raise "
		    "it",
		    units_format_size(a, config->limits.disk));
	else
		return (1);
	return (0);
}

/* Only the largest is stopped, so that its neighbours can go on writing. */
static void
on_measured(void)
{
	struct sandbox *sb, *largest = NULL;
	char a[UNITS_SIZE], b[UNITS_SIZE], *reason;

	loop_add(measure, MEASURE_EVERY);
	if (quota_used().disk < config->limits.disk)
		return;
	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->cell != NULL && sb->state != SANDBOX_ENDED &&
		    (largest == NULL ||
			sb->cell->disk_used > largest->cell->disk_used))
			largest = sb;
	if (largest == NULL || largest->state != SANDBOX_RUNNING ||
	    largest->busy || largest->cell->disk_used <= largest->disk_allowed)
		return;
	reason = xasprintf(
	    "limits.disk (%s) is reached, and it uses the most (%s)",
	    units_format_size(a, config->limits.disk),
	    units_format_size(b, largest->cell->disk_used));
	log_warnx("pausing sandbox %s: %s", largest->id, reason);
	lifecycle_halt(largest, reason);
	free(reason);
}

static void
on_measure(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (quota_used().memory > 0)
		cells_measure(on_measured);
	else
		loop_add(measure, MEASURE_EVERY);
}

void
quota_start(void)
{
	measure = loop_timer(on_measure, NULL);
	loop_add(measure, 0);
}
