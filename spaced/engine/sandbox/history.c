/*
 * Sandboxes' snapshots.  A snapshot's parent is only shown, and never needed.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/node.h"
#include "snapshot/attachment.h"
#include "cell/capture.h"
#include "cell/pool.h"
#include "store/upload.h"
#include "sandbox/history.h"
#include "sandbox/record.h"
#include "sandbox/steps.h"

#define DISKS_KEPT   8
#define STANDBYS_MAX 4	  /* for rollbacks that come one right after another */
#define LONG_STEP    5000 /* milliseconds */

struct taking {
	struct cell *cell;
	struct snapshot *snapshot;
	snapshot_fn *fn;
	void *arg;
	struct error *error;
};

static struct taking *
taking_new(struct cell *cell, struct snapshot *held, snapshot_fn *fn, void *arg)
{
	struct taking *t = xcalloc(1, sizeof(*t));

	*t = (struct taking){ cell, held, fn, arg };
	return (t);
}

static void
on_taken(void *arg, struct reply *reply)
{
	struct taking *t = arg;
	const struct error *error = t->error != NULL ? t->error : reply->error;

	if (error != NULL)
		history_unlist(t->snapshot);
	t->fn(t->arg, error == NULL ? t->snapshot : NULL, error);
	snapshot_release(t->snapshot);
	free(t->error);
	free(t);
}

int64_t
history_now(const struct sandbox *sb)
{
	const struct snapshot *s;
	int64_t now = wall_ms();

	if (!this_node.is_clustered)
		return (now);
	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->created >= now && strcmp(s->sandbox, sb->id) == 0)
			now = s->created + 1;
	return (now > sb->epoch ? now : sb->epoch);
}

struct snapshot *
history_describe(const struct sandbox *sb, enum snapshot_kind kind,
    const struct snapshot *base, json_t *origin)
{
	struct snapshot *s = snapshot_new(
	    sb->template, &base->machine, base->mounts);

	json_object_update(s->origin, origin);
	s->machine.accel = snapshot_origin_accel(origin);
	attachments_copy(s, base);
	s->kind = kind;
	s->created = history_now(sb);
	s->no_writes = sandbox_has_no_writes(sb);
	strlcpy(s->image, sb->image, sizeof(s->image));
	strlcpy(s->client, sb->client, sizeof(s->client));
	strlcpy(s->sandbox, sb->id, sizeof(s->sandbox));
	strlcpy(s->parent, sb->head, sizeof(s->parent));
	strlcpy(s->before, sb->head, sizeof(s->before));
	strlcpy(s->loaded, base->id, sizeof(s->loaded));
	buf_add(&s->env, sb->env.data, sb->env.len);
	return (s);
}

struct snapshot *
history_capture(struct sandbox *sb, enum snapshot_kind kind, int flags,
    snapshot_fn *fn, void *arg)
{
	struct cell *cell = sb->cell;
	struct snapshot *s = history_describe(
	    sb, kind, cell->snapshot, cell->origin);

	capture(cell, s, flags, on_taken, taking_new(cell, s, fn, arg));
	return (s);
}

struct snapshot *
history_take(
    struct sandbox *sb, enum snapshot_kind kind, snapshot_fn *fn, void *arg)
{
	return (history_capture(
	    sb, kind, kind == SNAPSHOT_SAVED ? CAPTURE_LAST : 0, fn, arg));
}

struct snapshot *
history_take_disks(
    struct sandbox *sb, enum snapshot_kind kind, snapshot_fn *fn, void *arg)
{
	return (history_capture(sb, kind,
	    CAPTURE_DISKS | (kind == SNAPSHOT_SAVED ? CAPTURE_LAST : 0), fn,
	    arg));
}

const struct error *
history_list(struct snapshot *s)
{
	if (!s->listed)
		snapshot_hold(s)->listed = 1;
	return (snapshot_publish(s));
}

void
history_keep(struct sandbox *sb, struct snapshot *s, snapshot_fn *fn, void *arg)
{
	struct taking *t = taking_new(sb->cell, snapshot_hold(s), fn, arg);
	const struct error *error;

	strlcpy(sb->head, s->id, sizeof(sb->head));
	if ((error = history_list(s)) != NULL ||
	    (error = sandbox_write(sb)) != NULL)
		error_keep(&t->error, error);
	capture_commit(sb->cell, on_taken, t);
}

static void
pass_over(const struct snapshot *gone)
{
	struct snapshot *s;
	struct sandbox *sb;

	TAILQ_FOREACH(s, &snapshots, entry) {
		if (strcmp(s->parent, gone->id) != 0)
			continue;
		strlcpy(s->parent, gone->parent, sizeof(s->parent));
		if (s->listed)
			snapshot_publish(s);
	}
	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (strcmp(sb->head, gone->id) == 0) {
			strlcpy(sb->head, gone->parent, sizeof(sb->head));
			sandbox_write(sb);
		}
		if (strcmp(sb->id, gone->sandbox) == 0)
			history_review(sb);
	}
}

const struct error *
history_unlist(struct snapshot *s)
{
	const struct error *error;

	s->name[0] = '\0';
	if (!s->listed)
		return (NULL);
	s->listed = 0;
	error = snapshot_publish(s);
	pass_over(s);
	snapshot_release(s);
	return (error);
}

static int
is_listed_for(const struct snapshot *s, const struct sandbox *sb)
{
	return (s->listed && strcmp(s->sandbox, sb->id) == 0);
}

struct snapshot *
history_latest(
    const struct sandbox *sb, enum snapshot_kind kind, struct snapshot *before)
{
	struct snapshot *s = before != NULL ?
	    TAILQ_PREV(before, snapshots, entry) :
	    TAILQ_LAST(&snapshots, snapshots);

	while (s != NULL && (s->kind != kind || !is_listed_for(s, sb)))
		s = TAILQ_PREV(s, snapshots, entry);
	return (s);
}

/* If this node died, another would resume the sandbox from this snapshot. */
static int
is_last_stored(const struct sandbox *sb, const struct snapshot *s)
{
	if (!s->stored)
		return (0);
	while ((s = TAILQ_NEXT(s, entry)) != NULL)
		if (s->stored && is_listed_for(s, sb))
			return (0);
	return (1);
}

int
history_must_stay(const struct sandbox *sb, const struct snapshot *s)
{
	return (is_last_stored(sb, s) || upload_is_sending(s));
}

void
history_trim(const struct sandbox *sb, enum snapshot_kind kind, size_t keep)
{
	struct snapshot *oldest = history_latest(sb, kind, NULL), *s;

	while (oldest != NULL && --keep > 0)
		oldest = history_latest(sb, kind, oldest);
	while (oldest != NULL && (s = history_latest(sb, kind, oldest)) != NULL)
		if (history_must_stay(sb, s))
			oldest = s;
		else
			history_unlist(s);
}

/* A disk that a rollback left behind may be the only copy of some work. */
void
history_trim_disks(const struct sandbox *sb)
{
	struct snapshot *s = history_latest(sb, SNAPSHOT_DISK, NULL), *parent;

	while (s != NULL && (parent = snapshot_find(s->parent)) != NULL &&
	    is_listed_for(parent, sb) && parent->created < s->created) {
		if (parent->kind != SNAPSHOT_DISK ||
		    history_must_stay(sb, parent))
			s = parent;
		else
			history_unlist(parent);
	}
	history_trim(sb, SNAPSHOT_DISK, DISKS_KEPT);
}

void
history_drop(const struct sandbox *sb)
{
	struct snapshot *s, *next;

	TAILQ_FOREACH_SAFE(s, &snapshots, entry, next)
		if (is_listed_for(s, sb) && s->name[0] == '\0')
			history_unlist(s);
}

/* A standby runs for a moment, so its snapshot's workload must be frozen. */
static struct snapshot *
if_loadable(const struct sandbox *sb, struct snapshot *s)
{
	if (s == NULL || !s->frozen || s->absent ||
	    sb->state == SANDBOX_SAVED || sb->state == SANDBOX_ENDED)
		return (NULL);
	return (s);
}

/* One that was rolled back to is likely to be rolled back to again. */
static struct snapshot *
manual_head(const struct sandbox *sb)
{
	struct snapshot *s = snapshot_find(sb->head);

	if (s == NULL || s->kind != SNAPSHOT_MANUAL || !is_listed_for(s, sb))
		return (NULL);
	return (s);
}

static struct snapshot *
settled_step(const struct sandbox *sb)
{
	if (sb->steps == NULL ||
	    (sb->settling != NULL &&
		event_pending(sb->settling, EV_TIMEOUT, NULL)))
		return (NULL);
	return (step_checkpoint(steps_find(sb, 0)));
}

static void
on_settled(int fd UNUSED, short what UNUSED, void *sb)
{
	history_review(sb);
}

void
history_step_begins(struct sandbox *sb)
{
	if (sb->settling == NULL)
		sb->settling = loop_timer(on_settled, sb);
	loop_add(sb->settling, LONG_STEP);
	history_review(sb);
}

void
history_step_ends(struct sandbox *sb)
{
	if (sb->settling != NULL)
		event_del(sb->settling);
	history_review(sb);
}

void
history_review(struct sandbox *sb)
{
	struct snapshot *wanted[WAYS_BACK] = {
		if_loadable(sb, history_latest(sb, SNAPSHOT_MANUAL, NULL)),
		if_loadable(sb, manual_head(sb)),
		if_loadable(sb, sb->checkpoint),
		if_loadable(sb, settled_step(sb)),
	};

	if (memcmp(wanted, sb->ways_back, sizeof(wanted)) == 0)
		return;
	for (size_t i = 0; i < WAYS_BACK; i++)
		if (sb->ways_back[i] != NULL)
			pool_keep(sb->ways_back[i], 0, 0);
	for (size_t i = 0; i < WAYS_BACK; i++) {
		if (wanted[i] != NULL)
			pool_keep(wanted[i], 1, STANDBYS_MAX);
		snapshot_replace(&sb->ways_back[i], wanted[i]);
	}
}
