/* Limits.  Memory counts as configured, disk as used. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loop.h"
#include "pause.h"
#include "pool.h"
#include "quota.h"
#include "sandbox.h"
#include "settings.h"
#include "units.h"
#include "util.h"

#define MEASURE_EVERY 500 /* milliseconds */

static struct event *measure;
static char lack[256];

struct usage
quota_used_by(const char *client)
{
	const struct sandbox *sb;
	const struct snapshot *s;
	struct usage used = { 0 };

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (sb->state == SANDBOX_ENDED ||
		    (client != NULL && strcmp(sb->client, client) != 0))
			continue;
		used.sandboxes++;
		used.memory += sandbox_memory(sb);
		if (sb->cell != NULL)
			used.disk += sb->cell->disk_used;
	}
	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->kind != SNAPSHOT_TEMPLATE && !s->absent &&
		    (client == NULL || strcmp(s->client, client) == 0))
			used.disk += s->size;
	return (used);
}

struct usage
quota_used(void)
{
	return (quota_used_by(NULL));
}

const char *
quota_lacks_memory(uint64_t more)
{
	char a[UNITS_SIZE], b[UNITS_SIZE], c[UNITS_SIZE];
	uint64_t used = quota_used().memory;

	if (used + more <= config->limits.memory)
		return (NULL);
	snprintf(lack, sizeof(lack),
	    "limits.memory (%s) has no room for %s, with %s in use; "
	    "destroy a sandbox or raise it",
	    units_format_size(a, config->limits.memory),
	    units_format_size(b, more), units_format_size(c, used));
	return (lack);
}

const char *
quota_lacks_disk(void)
{
	char limit[UNITS_SIZE];

	if (quota_used().disk < config->limits.disk)
		return (NULL);
	snprintf(lack, sizeof(lack),
	    "limits.disk (%s) is reached; destroy a sandbox, forget a snapshot "
	    "or raise it",
	    units_format_size(limit, config->limits.disk));
	return (lack);
}

int
quota_admit(struct request *r, uint64_t count, uint64_t memory)
{
	const struct client_config *client = request_client(r);
	const char *why;

	if (client != NULL &&
	    quota_used_by(client->name).sandboxes + count > client->sandboxes)
		request_refuse(r,
		    "client %s would pass its limit of %u sandboxes; destroy "
		    "one",
		    client->name, client->sandboxes);
	else if (quota_used().sandboxes + count > config->limits.sandboxes)
		request_refuse(r,
		    "limits.sandboxes (%u) would be passed; destroy a sandbox "
		    "or raise it",
		    config->limits.sandboxes);
	else if ((why = quota_lacks_memory(count * memory)) != NULL ||
	    (why = quota_lacks_disk()) != NULL)
		request_refuse(r, "%s", why);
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
	pools_review();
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
	pause_halt(largest, reason);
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
