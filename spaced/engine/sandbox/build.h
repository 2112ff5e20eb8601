#ifndef BUILD_H
#define BUILD_H

/*
 * Clients' builds.  A built template is all of one client's builds that have
 * one name, and a tag names one of those that are ready.  A ready build has an
 * image, which is a pin, and a snapshot of a guest that booted from it.
 */

#include "proto/build.h"
#include "core/transcript.h"
#include "snapshot/snapshot.h"

enum build_state { BUILD_WAITING, BUILD_RUNNING, BUILD_READY, BUILD_FAILED };

struct build {
	TAILQ_ENTRY(build) entry;
	char id[ID_SIZE];
	char name[NAME_SIZE];
	char client[NAME_SIZE];
	enum build_state state;
	char *reason;
	int step;     /* that failed, from 0 for the base image; or -1 */
	json_t *tags; /* that it has, or is to have once it is ready */
	json_t *groups;
	uint64_t sizes[SIZES];
	int has_setup;
	int64_t created, ended; /* wall time */

	/* It keeps the image's pin, even if it has no files.  Or NULL. */
	struct snapshot *snapshot;
	uint64_t image_size;

	/* These are not in its record. */
	struct transcript log;
	struct building *work; /* while it is under way */
	int is_past_builder;   /* that work now has a template's VM in its place
				*/
	int is_removed;	       /* but for the end of that work */
};

TAILQ_HEAD(builds, build);
extern struct builds builds; /* oldest first */

/* Between snapshots_load() and snapshots_settle().  The unfinished fail. */
void builds_load(void);

/* A waiting build with no record yet. */
struct build *build_new(const char *id, const char *client, const char *name);
const struct error *build_write(struct build *build);

/* The build is freed, unless its work goes on or its record cannot go. */
const struct error *build_remove(struct build *build);

/* Have the build keep that pin, by a snapshot that has no files. */
void build_set_image(struct build *build, uint64_t pin);
uint64_t build_image(const struct build *build); /* or 0 */

int build_is_of(
    const struct build *build, const char *client, const char *name);
int build_has_tag(const struct build *build, const char *tag);

/* The newest build of that name, in any state; or NULL. */
struct build *build_latest(const char *client, const char *name);

/* The build with the reference's id, or the ready one with its tag; or NULL. */
struct build *build_find(const char *client, const struct reference *reference);

/*
 * Take tags from all of a template's ready builds, and give them to one unless
 * that is NULL.  Nothing changes unless the database has taken all of it.
 */
const struct error *builds_retag(
    const char *client, const char *name, json_t *tags, struct build *to);

/* Forget the oldest builds that no tag names, and the oldest logs. */
void builds_trim(const char *client, const char *name);

/* The bytes of one client's images, or with NULL of all. */
uint64_t builds_size(const char *client);

/* How many builds count as a sandbox that they no longer have. */
uint64_t builds_past_builder(const char *client);

json_t *build_json(const struct build *build);

#endif
