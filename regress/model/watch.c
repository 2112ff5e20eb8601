/*
 * Changes of state.  Each must come with exactly one event in the audit log,
 * and one that no client asked for must have a cause that the manual names.
 */

#include <bsd/string.h>
#include <string.h>

#include "base/record.h"
#include "core/audit.h"
#include "core/node.h"
#include "oracle.h"

struct box boxes[BOXES_MAX];
size_t nboxes;
static int is_suspended;

struct box *
box_find(const char *id)
{
	for (size_t i = 0; i < nboxes; i++)
		if (strcmp(boxes[i].id, id) == 0)
			return (&boxes[i]);
	return (NULL);
}

static void
catch_up(struct box *b)
{
	const struct sandbox *sb = b->sandbox;

	if (b->state != sb->state)
		TRACE("%s: %s -> %s", b->id, sandbox_state_names[b->state],
		    sandbox_state_names[sb->state]);
	b->changes += b->state != sb->state || b->cell != sb->cell;
	b->state = sb->state;
	b->cell = sb->cell;
	b->is_restarting = sandbox_is_restarting(sb);
	b->is_halted &= sb->state == SANDBOX_PAUSED &&
	    (sb->wake == WAKE_ON_ROOM || sb->saved != NULL);
}

static int
is_due(const struct box *b)
{
	return (b->expires != 0 && b->expires <= wall_ms());
}

/* Besides a set, only a save ends a ttl: its own, or one that is told to. */
static void
watch_ttl(struct box *b)
{
	const struct sandbox *sb = b->sandbox;

	/* One that fails puts the ttl back. */
	if (b->saves_ttl && sb->state != SANDBOX_SAVED)
		return;
	CHECK(sb->expires == 0, "the ttl of %s changes unasked", b->id);
	if (!b->saves_ttl) {
		CHECK(is_due(b) && sb->expiry_action != EXPIRY_DESTROY &&
			(sb->state != SANDBOX_RUNNING ||
			    sb->cell->state != CELL_READY),
		    "the ttl of %s is lost", b->id);
		CHECK(sb->checkpoint == NULL,
		    "the ttl of %s is lost to an open rewind", b->id);
		b->has_expired = 1;
	}
	b->expires = 0;
}

/* A restart is audited once, when its new VM runs. */
static void
watch_box(struct box *b)
{
	const struct sandbox *sb = b->sandbox;

	CHECK(sb->state == b->state ||
		(b->state < SANDBOX_SAVED && sandbox_is_restarting(sb)),
	    "%s goes from %s to %s unaudited", b->id,
	    sandbox_state_names[b->state], sandbox_state_names[sb->state]);
	CHECK(!b->is_restarting || sandbox_is_restarting(sb),
	    "the restart of %s is given up unaudited", b->id);

	catch_up(b);
	if (sb->expires != b->expires && sb->state != SANDBOX_ENDED)
		watch_ttl(b);
	CHECK(sb->checkpoint != NULL || (b->holder == NULL && !b->owes_rewind),
	    "the rewind of %s is closed unasked", b->id);
}

void
watch_changes(void)
{
	for (size_t i = 0; i < nboxes && !is_suspended; i++)
		watch_box(&boxes[i]);
}

static int
is_said(const char *reason, const char *words)
{
	return (reason != NULL && strstr(reason, words) != NULL);
}

static int
may_save(const struct box *b, const char *reason)
{
	const struct sandbox *sb = b->sandbox;

	if (is_said(reason, "stopped"))
		return (this_node.is_stopping &&
		    (sb->wake != WAKE_NEVER || b->state == SANDBOX_PAUSED));
	if (sb->checkpoint != NULL)
		return (0);
	if (is_said(reason, "idle"))
		return (sb->idle != 0 && sb->wake == WAKE_ON_USE &&
		    world.now >= b->last_use + (int64_t)sb->idle);
	return (is_due(b) && sb->expiry_action != EXPIRY_DESTROY);
}

static int
may_destroy(const struct box *b)
{
	if (b->tie != NULL && (!b->tie->is_open || this_node.is_stopping))
		return (1);
	return (is_due(b) &&
	    (b->sandbox->expiry_action == EXPIRY_DESTROY ||
		b->state == SANDBOX_FAILED));
}

/* Only the VM that was found dead or unwell may be replaced unasked. */
static int
may_rescue(const struct box *b)
{
	return (b->is_supervised && b->sandbox->checkpoint == NULL &&
	    (b->state == SANDBOX_FAILED ||
		(b->state < SANDBOX_SAVED && vm_of(b->cell)->has_ailed)));
}

/* Whether the daemon may have done this of itself. */
static int
has_cause(struct box *b, const char *event, const char *reason)
{
	const struct sandbox *sb = b->sandbox;
	enum sandbox_state from = b->state, to = sb->state;

	CHECK(!b->has_expired || to != SANDBOX_RUNNING,
	    "%s outlives its ttl by a %s", b->id, event);
	if (strcmp(event, "pause") == 0 && to == SANDBOX_SAVED)
		return (from < SANDBOX_SAVED && may_save(b, reason));
	if (strcmp(event, "pause") == 0) {
		b->is_halted = sb->wake == WAKE_ON_ROOM;
		return (from < SANDBOX_SAVED && to == SANDBOX_PAUSED &&
		    is_troubled_since(1));
	}
	if (strcmp(event, "resume") == 0)
		return (to == SANDBOX_RUNNING &&
		    (b->is_halted ||
			(from == SANDBOX_SAVED && is_said(reason, "started"))));
	if (strcmp(event, "restart") == 0)
		return (from == SANDBOX_FAILED && to == SANDBOX_RUNNING);
	if (strcmp(event, "end") == 0)
		return (from != SANDBOX_SAVED && from != SANDBOX_ENDED &&
		    to == SANDBOX_FAILED && is_troubled_since(1));
	if (strcmp(event, "destroy") == 0)
		return (from != to && to == SANDBOX_ENDED && may_destroy(b));
	if (strcmp(event, "rewind") == 0)
		return (to == SANDBOX_RUNNING && may_rescue(b));
	b->is_given_up |= strcmp(event, "unsupervise") == 0;
	return (b->is_supervised && from == to &&
	    (b->is_given_up || strcmp(event, "checkpoint") == 0));
}

/* These stand though their record cannot be written; no other change does. */
static int
is_unstoppable(const struct box *b, const char *event)
{
	return (strcmp(event, "end") == 0 || strcmp(event, "destroy") == 0 ||
	    (strcmp(event, "pause") == 0 &&
		(b->sandbox->state == SANDBOX_SAVED ||
		    b->sandbox->reason != NULL)));
}

static int
is_commit(const struct box *b, const char *event)
{
	return (b->state != b->sandbox->state || b->cell != b->sandbox->cell ||
	    strcmp(event, "set") == 0 || strcmp(event, "groups") == 0);
}

static struct box *
box_new(const char *id)
{
	struct box *b = &boxes[nboxes];

	CHECK(nboxes < BOXES_MAX && box_find(id) == NULL, "%s is made", id);
	nboxes++;
	*b = (struct box){ .sandbox = sandbox_find(id) };
	strlcpy(b->id, id, sizeof(b->id));
	return (b);
}

static void
close_rewind(struct box *b, const char *event)
{
	CHECK(b->sandbox->checkpoint == NULL, "a %s leaves the rewind open",
	    event);
	b->holder = NULL;
	b->owes_rewind = 0;
}

void
watch_event(const char *event, const char *id, uid_t uid, const char *reason,
    json_t *details)
{
	struct client *c = client_of_uid(uid);
	int is_rewind = strcmp(event, "rewind") == 0, is_owed;
	struct box *b;

	TRACE("audit: %s %s, by %d: %s", event, id, c ? (int)c->number : -1,
	    reason != NULL ? reason : "");
	if (is_suspended || strcmp(event, "fail") == 0)
		return;
	b = strcmp(event, "create") == 0 ? box_new(id) : box_find(id);
	CHECK(b != NULL, "%s is audited, and was never made", id);
	b->is_supervised = strcmp(b->sandbox->template, "default") != 0;

	/* A stop rewinds a command that is under way. */
	if (is_rewind && this_node.is_stopping && b->holder != NULL) {
		b->holder = NULL;
		b->owes_rewind = 1;
	}
	is_owed = is_rewind && b->owes_rewind;
	if (is_rewind && !record_flag(details, "ok")) {
		CHECK(is_troubled_since(1) || b->state == SANDBOX_ENDED,
		    "a rewind fails for no cause");
		b->owes_rewind = b->is_restarting = 0;
		return;
	}
	if (is_owed &&
	    (c == NULL || !c->is_waiting || c->ask.box != b ||
		c->ask.verb != REWIND_UNDO))
		CHECK(b->sandbox->state == SANDBOX_RUNNING,
		    "a rewind does not leave it running");
	else if (c == NULL ||
	    (c == b->tie && !c->is_open && is_said(reason, "run is over")))
		CHECK(has_cause(b, event, reason),
		    "the daemon has no cause for a %s from %s to %s", event,
		    sandbox_state_names[b->state],
		    sandbox_state_names[b->sandbox->state]);
	else {
		oracle_event(c, b, event);
		b->has_expired &= b->sandbox->state != SANDBOX_RUNNING &&
		    b->expires == 0;
	}
	if (is_commit(b, event) && !is_unstoppable(b, event) &&
	    b->state != SANDBOX_STARTING)
		CHECK(record_matches(b), "a %s takes effect unrecorded", event);
	if (is_owed || strcmp(event, "rollback") == 0 ||
	    strcmp(event, "undo") == 0 || strcmp(event, "promote") == 0 ||
	    strcmp(event, "destroy") == 0)
		close_rewind(b, event);
	catch_up(b);
}

void
watch_suspend(void)
{
	for (struct box *b = boxes; b < boxes + nboxes; b++)
		if (b->sandbox->is_unwritten)
			b->stale = sandbox_row(b->id)->written;
		else if (b->stale != sandbox_row(b->id)->written)
			b->stale = 0;
	is_suspended = 1;
}

/* Nothing that a client has been told may be undone by a new start. */
static void
check_recovered(const struct box *b)
{
	const struct sandbox *sb = b->sandbox;

	CHECK(sb != NULL, "%s is lost", b->id);
	if (b->stale != 0 || b->tie != NULL)
		return;
	CHECK(sb->state == b->state ||
		(b->state < SANDBOX_SAVED &&
		    (sb->state == SANDBOX_SAVED ||
			sb->state == SANDBOX_FAILED)),
	    "%s was %s, and is now %s", b->id, sandbox_state_names[b->state],
	    sandbox_state_names[sb->state]);
	CHECK(sb->checkpoint != NULL || (b->holder == NULL && !b->owes_rewind),
	    "the rewind of %s is lost", b->id);
}

void
watch_resume(void)
{
	is_suspended = 0;
	for (struct box *b = boxes; b < boxes + nboxes; b++) {
		b->sandbox = sandbox_find(b->id);
		check_recovered(b);
		b->is_revived |= b->state == SANDBOX_ENDED;
		catch_up(b);
		b->expires = b->sandbox->expires;
		b->is_halted = b->sandbox->wake == WAKE_ON_ROOM;
		b->is_given_up = 0;
		b->has_expired &= b->stale == 0;
		b->holder = NULL;
		b->owes_rewind = b->sandbox->checkpoint != NULL;
		b->compared = 0;
	}
}
