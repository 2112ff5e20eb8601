#ifndef VOLUME_H
#define VOLUME_H

/*
 * Clients' volumes.  Every sandbox works on a copy, an attachment, which is in
 * its snapshots and is salvaged with its disk.  So a volume itself changes only
 * when its writer has ended, and it takes that sandbox's copy; or while it has
 * no writer, when it takes an inspector's (inspector.h).
 *
 * A sandbox is the writer from its create until that is recorded.  Meanwhile
 * its own record leads to its last state, even once it has ended.
 */

#include "sandbox/sandbox.h"

struct volume {
	TAILQ_ENTRY(volume) entry;
	char id[ID_SIZE];
	char name[NAME_SIZE];
	char client[NAME_SIZE];
	uint64_t size;
	int64_t created;
	struct snapshot *contents; /* as its last writer left it; or NULL */
};

TAILQ_HEAD(volumes, volume);
extern struct volumes volumes; /* oldest first */

/* Between snapshots_load() and the loading of sandboxes. */
void volumes_load(void);

/* These change nothing unless the database has taken the change. */
const struct error *volume_add(
    const char *client, const char *name, uint64_t size, struct volume **made);
const struct error *volume_remove(struct volume *volume);
const struct error *volume_set_contents(
    struct volume *volume, struct snapshot *contents);

struct volume *volume_find(const char *id);
struct volume *volume_by_name(const char *client, const char *name);

/* Each returns such a sandbox, or NULL.  A writer may have ended. */
struct sandbox *volume_writer(const struct volume *volume);
struct sandbox *volume_reader(const struct volume *volume);

/* What the volume holds in that snapshot of its writer. */
struct snapshot *volume_contents_in(
    const struct volume *volume, const struct snapshot *snapshot);

/* Add the INDEX and the CWD of AGENT_VOLUME_FILES, for its running writer. */
void volume_add_mount(
    struct buf *body, const char *id, const struct sandbox *writer);

/* Why the sandbox may not go on from that snapshot, or NULL. */
const struct error *volumes_forbid(
    const struct sandbox *sandbox, const struct snapshot *snapshot);

/* If a writer has ended and its last state is known, its volumes take that. */
void volumes_take_back(struct sandbox *sandbox);

#endif
