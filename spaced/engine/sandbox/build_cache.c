/* Build caches and their records. */

#include <bsd/sys/queue.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/db.h"
#include "core/value.h"
#include "sandbox/build_cache.h"

#define ROW_PREFIX "cache-" /* and the client's name: a row in FACTS */

struct cache {
	LIST_ENTRY(cache) entry;
	struct snapshot *disk; /* which names the client */
};

static LIST_HEAD(, cache) caches;

static struct cache *
find(const char *client)
{
	struct cache *c;

	LIST_FOREACH(c, &caches, entry)
		if (strcmp(c->disk->client, client) == 0)
			break;
	return (c);
}

static void
add(struct snapshot *disk)
{
	struct cache *c = xcalloc(1, sizeof(*c));

	c->disk = snapshot_hold(disk);
	LIST_INSERT_HEAD(&caches, c, entry);
}

static void
load(void *arg UNUSED, const char *row, json_t *record,
    const struct buf *data UNUSED)
{
	struct snapshot *disk = snapshot_find(record_text(record, "disk"));

	if (strncmp(row, ROW_PREFIX, strlen(ROW_PREFIX)) == 0 && disk != NULL &&
	    strcmp(disk->client, row + strlen(ROW_PREFIX)) == 0)
		add(disk);
}

void
build_caches_load(void)
{
	db_read(FACTS, NULL, load, NULL);
}

struct snapshot *
build_cache(const char *client)
{
	const struct cache *c = find(client);

	return (c != NULL ? c->disk : NULL);
}

const struct error *
build_cache_set(const char *client, struct snapshot *disk)
{
	char row[sizeof(ROW_PREFIX) + NAME_SIZE];
	struct cache *old = find(client);
	const struct error *error;

	snprintf(row, sizeof(row), ROW_PREFIX "%s", client);
	error = disk != NULL ?
	    db_put(FACTS, row, json_pack("{ss}", "disk", disk->id), NULL) :
	    db_delete(FACTS, row);
	if (error != NULL)
		return (error);
	if (disk != NULL)
		add(disk);
	if (old != NULL) {
		LIST_REMOVE(old, entry);
		snapshot_release(old->disk);
		free(old);
	}
	return (NULL);
}
