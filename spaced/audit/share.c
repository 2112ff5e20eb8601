/*
 * Sharing the log's disk.  Unprivileged.
 *
 * A sandbox's lines in the current file may take up half as much as the room
 * that is left.  So one that floods stops at a third of the room that it found,
 * the next at a third of the rest, and a quiet one can go on beside them.
 */

#include <sys/param.h>

#include <bsd/string.h>
#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "share.h"
#include "writer.h"

#define MARGIN	 (16 * KIB) /* so that a share does not flap at its limit */
#define IDLE_MAX 128	    /* shares that are kept without an uplink */

struct share {
	LIST_ENTRY(share) entry;
	char sandbox[NAME_SIZE];
	int refs;
	uint64_t generation; /* of the file that used refers to */
	uint64_t used;
	uint64_t overdrawn_at; /* 0 unless it is spent */
};

static LIST_HEAD(, share) shares = LIST_HEAD_INITIALIZER(shares);

struct share *
share_hold(const char *sandbox)
{
	struct share *s;

	LIST_FOREACH(s, &shares, entry)
		if (strcmp(s->sandbox, sandbox) == 0)
			break;
	if (s == NULL) {
		s = xcalloc(1, sizeof(*s));
		strlcpy(s->sandbox, sandbox, sizeof(s->sandbox));
		LIST_INSERT_HEAD(&shares, s, entry);
	}
	s->refs++;
	return (s);
}

static uint64_t
used(struct share *s)
{
	if (s->generation != writer_generation())
		s->used = 0;
	s->generation = writer_generation();
	return (s->used);
}

/* The largest are kept, so that a rollback or a pause earns no new share. */
void
share_release(struct share *share)
{
	struct share *s, *least = share;
	size_t idle = 0;

	if (--share->refs > 0)
		return;
	LIST_FOREACH(s, &shares, entry) {
		if (s->refs > 0)
			continue;
		idle++;
		if (used(s) < used(least))
			least = s;
	}
	if (idle > IDLE_MAX) {
		LIST_REMOVE(least, entry);
		free(least);
	}
}

void
share_charge(struct share *s, size_t bytes)
{
	s->used = used(s) + bytes;
}

int
share_is_spent(struct share *s)
{
	uint64_t limit = writer_room() / 2;

	if (used(s) + MARGIN < limit)
		s->overdrawn_at = 0;
	else if (s->overdrawn_at == 0 && s->used >= limit)
		s->overdrawn_at = s->used + MAX(limit, MARGIN);
	return (s->overdrawn_at != 0);
}

/*
 * Requests are under way when an uplink hears that its share is spent, and they
 * may take as much again.  On a disk that is full anyway, their lines cost the
 * others nothing, and wait for room in the writer.
 */
int
share_is_overdrawn(struct share *s)
{
	return (share_is_spent(s) && s->used >= s->overdrawn_at &&
	    writer_room() > 0);
}
