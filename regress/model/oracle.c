/*
 * What each request must come to, by spacectl(1) and docs/snapshots.md.  This
 * takes nothing from op_rules.  An error needs a cause: a state or an argument
 * that the manual refuses, a fault, a destroy or a stop.
 */

#include <bsd/string.h>
#include <string.h>

#include "base/record.h"
#include "core/node.h"
#include "sandbox/history.h"
#include "sandbox/steps.h"
#include "sandbox/volume.h"
#include "oracle.h"

static int
is_one_of(enum verb verb, enum verb a, enum verb b)
{
	return (verb == a || verb == b);
}

/* "The next use resumes it." */
static int
wakes(enum verb verb, const struct sandbox *sb)
{
	return (is_one_of(verb, EXEC, REWIND_BEGIN) &&
	    sb->state == SANDBOX_SAVED && sb->wake != WAKE_NEVER);
}

static int
is_allowed(enum verb verb, const struct sandbox *sb)
{
	switch (verb) {
	case EXEC:
	case REWIND_BEGIN:
		return (sb->state == SANDBOX_RUNNING);
	case BRANCH:
	case PAUSE:
	case SAVE:
	case SNAPSHOT:
		return (sb->state < SANDBOX_FAILED);
	case RESUME:
	case RESTART:
		return (sb->state < SANDBOX_FAILED ||
		    (sb->state == SANDBOX_FAILED && sb->saved != NULL));
	case DESTROY:
		return (1);
	default:
		return (sb->state != SANDBOX_ENDED);
	}
}

static enum sandbox_state
outcome(enum verb verb, enum sandbox_state from)
{
	switch (verb) {
	case PAUSE:
		return (from == SANDBOX_RUNNING ? SANDBOX_PAUSED : from);
	case SAVE:
		return (SANDBOX_SAVED);
	case RESUME:
	case RESTART:
	case ROLLBACK:
	case REWIND_UNDO:
	case UNDO:
		return (SANDBOX_RUNNING);
	case DESTROY:
	case PROMOTE:
		return (SANDBOX_ENDED);
	default:
		return (from);
	}
}

/* The event that a success writes about its sandbox, or NULL. */
static const char *
event_of(enum verb verb, enum sandbox_state from)
{
	switch (verb) {
	case PAUSE:
	case SAVE:
		return (outcome(verb, from) != from ? "pause" : NULL);
	case RESUME:
	case DESTROY:
		return (outcome(verb, from) != from ? verb_names[verb] : NULL);
	case REWIND_UNDO:
		return ("rewind");
	case PROMOTE:
		return ("destroy");
	case REWIND_BEGIN:
	case REWIND_KEEP:
		return (NULL);
	default:
		return (verb_names[verb]);
	}
}

static void
note_start(struct client *c)
{
	const struct sandbox *sb = c->ask.box->sandbox;

	c->last_step = record_number(steps_find(sb, 0), "step");
	record_copy(c->undoes, sizeof(c->undoes), steps_find(sb, c->ask.step),
	    "snapshot");
	c->has_started = 1;
	c->from = c->ask.box->state;
	c->before = *c->ask.box->sandbox;
	c->changes = c->ask.box->changes;
}

void
oracle_asked(struct client *c)
{
	struct box *b = c->ask.box;

	if (!is_one_of(c->ask.verb, REWIND_KEEP, REWIND_UNDO) ||
	    this_node.is_stopping)
		return;
	note_start(c);
	c->rewinding = NULL;
	if (!(c->was_closed = b->holder != c)) {
		b->holder = NULL;
		b->owes_rewind |= c->ask.verb == REWIND_UNDO;
	}
}

void
oracle_closed(struct client *c)
{
	if (c->rewinding != NULL && c->rewinding->holder == c) {
		c->rewinding->holder = NULL;
		c->rewinding->owes_rewind = 1;
	}
}

void
oracle_started(struct client *c, enum op_target promised)
{
	struct box *b = c->ask.box;
	const struct sandbox *sb = b->sandbox;

	CHECK(!c->has_started, "client %u's request starts twice", c->number);
	CHECK(is_allowed(c->ask.verb, sb),
	    "a %s starts on a sandbox that is %s", verb_names[c->ask.verb],
	    sandbox_state_names[sb->state]);
	CHECK((int)promised == (int)outcome(c->ask.verb, sb->state),
	    "the table misleads about a %s from %s", verb_names[c->ask.verb],
	    sandbox_state_names[sb->state]);
	CHECK(b->expires == 0 || c->asked_at < b->expires ||
		sb->checkpoint != NULL ||
		is_one_of(c->ask.verb, GROUPS, DESTROY) ||
		is_troubled_since(b->expires),
	    "a %s that came too late goes before the expiry",
	    verb_names[c->ask.verb]);
	b->has_expired &= c->ask.verb != RESTART;
	if (c->ask.verb == EXEC)
		b->last_use = world.now;
	note_start(c);
}

static void
note_ttl(const struct client *c, struct box *b)
{
	int64_t expires = c->ask.ttl > 0 ? wall_ms() + c->ask.ttl : 0;

	if (c->ask.ttl != -1 || c->ask.verb != SET)
		b->expires = expires;
}

static void
note_writer(const struct client *c, struct box *b)
{
	const struct volume *v = TAILQ_FIRST(&volumes);

	b->writes = c->ask.volume != NULL && !strstr(c->ask.volume, ":ro");
	CHECK(b->writes == b->sandbox->is_writer, "the wrong sandbox writes");
	if (!b->writes)
		return;
	for (const struct box *other = boxes; other < b; other++)
		CHECK(!other->sandbox->is_writer, "a volume has two writers");
	strlcpy(b->inherited, v->contents != NULL ? v->contents->id : "",
	    sizeof(b->inherited));
}

/* The last step is of that kind, is recorded, and can be undone. */
static void
check_step(const struct client *c, const struct box *b, const char *kind)
{
	json_t *steps = json_object_get(sandbox_row(b->id)->record, "steps");
	const json_t *step = json_array_get(steps, json_array_size(steps) - 1);
	const struct snapshot *s = step_checkpoint(step);
	int may_lack = is_one_of(c->ask.verb, EXEC, ROLLBACK);

	CHECK(record_is(step, "kind", kind) &&
		(b != c->ask.box ||
		    record_number(step, "step") == c->last_step + 1),
	    "a %s is not the next step", kind);
	if (*record_text(step, "snapshot") == '\0')
		CHECK(*record_text(step, "error") != '\0' &&
			((may_lack && is_troubled_since(c->asked_at)) ||
			    (b->state == SANDBOX_FAILED &&
				(b->is_revived ||
				    world.has_struck[FAULT_FILE]))),
		    "a %s has no checkpoint, for no cause", kind);
	else
		CHECK(s == NULL ||
			(strcmp(s->sandbox, b->id) == 0 &&
			    (c->ask.verb != EXEC || b->tie != NULL ||
				snapshot_is_synced(s))),
		    "the checkpoint of a %s is not sound", kind);
}

static void
note_promotion(struct client *c, struct box *b)
{
	const struct sandbox *sb = b->sandbox;

	CHECK(c->ask.verb == PROMOTE && c->promotions++ == 0 &&
		b == c->ask.box->source,
	    "nobody asked to promote a branch of %s", b->id);
	CHECK(sb->state == SANDBOX_RUNNING &&
		strcmp(sb->cell->snapshot->sandbox, c->ask.box->id) == 0,
	    "%s has not its branch's state", b->id);
	check_step(c, b, "promote");
}

/* The audit log says that the client did this, and the state shows it. */
void
oracle_event(struct client *c, struct box *b, const char *event)
{
	enum verb verb = c->ask.verb;
	const struct sandbox *sb = b->sandbox;
	const char *expected = event_of(verb, c->from);

	if (strcmp(event, "create") == 0) {
		CHECK(is_one_of(verb, CREATE, BRANCH), "nobody made %s", b->id);
		b->tie = c->ask.is_tied ? c : NULL;
		b->source = c->ask.box;
		b->has_history = b->source != NULL ? b->source->has_history :
						     c->ask.has_history;
		note_ttl(c, b);
		note_writer(c, b);
		c->events++;
		return;
	}
	if (strcmp(event, "forget") == 0 || strcmp(event, "branch") == 0) {
		CHECK(strcmp(event, expected) == 0, "nobody asked for that");
		return;
	}
	if (strcmp(event, "promote") == 0) {
		note_promotion(c, b);
		return;
	}
	CHECK(
	    b == c->ask.box, "client %u asked nothing of %s", c->number, b->id);
	if (!c->has_started && is_one_of(verb, EXEC, REWIND_BEGIN)) {
		CHECK(strcmp(event, "resume") == 0 &&
			b->state == SANDBOX_SAVED &&
			sb->state == SANDBOX_RUNNING,
		    "a %s that has not started is audited as %s",
		    verb_names[verb], event);
		return;
	}
	CHECK(
	    c->has_started && expected != NULL && strcmp(event, expected) == 0,
	    "a %s from %s is audited as %s", verb_names[verb],
	    sandbox_state_names[c->from], event);
	CHECK(c->events++ == 0, "a %s is audited twice", verb_names[verb]);
	CHECK(sb->state == outcome(verb, b->state), "a %s leads from %s to %s",
	    verb_names[verb], sandbox_state_names[b->state],
	    sandbox_state_names[sb->state]);
	c->written = sandbox_row(b->id)->written;
	CHECK(
	    verb != PROMOTE || c->promotions == 1, "a branch ends unpromoted");
	if (verb == UNDO || (b->has_history && is_one_of(verb, EXEC, ROLLBACK)))
		check_step(c, b, event);
	if (verb == SET)
		note_ttl(c, b);
}

static int
is_recorded(const struct box *b, const char *key, const char *text)
{
	const struct row *row = sandbox_row(b->id);

	return (
	    row != NULL && strcmp(record_text(row->record, key), text) == 0);
}

static void
check_made(const struct client *c, json_t *value)
{
	size_t count = c->ask.verb == BRANCH ? c->ask.count : 1;
	struct box *b;

	CHECK(c->events == count, "%u sandboxes are made, not %zu", c->events,
	    count);
	for (size_t i = 0; i < count; i++) {
		b = box_find(record_text(
		    c->ask.verb == BRANCH ? json_array_get(value, i) : value,
		    "id"));
		CHECK(b != NULL && b->state == SANDBOX_RUNNING &&
			is_recorded(b, "state", "running"),
		    "a new sandbox is not running and recorded");
	}
}

/* Each holds only if nothing else has happened to the sandbox meanwhile. */
static void
check_effect(const struct client *c, const struct sandbox *sb)
{
	const struct ask *a = &c->ask;

	CHECK(sb->state == outcome(a->verb, c->from),
	    "a %s from %s succeeds, and leaves it %s", verb_names[a->verb],
	    sandbox_state_names[c->from], sandbox_state_names[sb->state]);
	if (is_one_of(a->verb, PAUSE, SAVE))
		CHECK(sb->wake == WAKE_NEVER, "it is to be resumed unasked");
	if (a->verb == SAVE && a->ttl != -1)
		CHECK(sb->expires == 0, "a save has not ended the ttl");
	if (a->verb == SET && a->name != NULL)
		CHECK(strcmp(sb->name, a->name) == 0, "it has not its name");
	if (a->verb == SET && a->idle != -1)
		CHECK(
		    sb->idle == (uint64_t)a->idle, "it has not its idle time");
	if (a->verb == ROLLBACK && a->snapshot[0] != '\0')
		CHECK(strcmp(sb->cell->snapshot->id, a->snapshot) == 0,
		    "it is rolled back to another snapshot");
	if (a->verb == UNDO)
		CHECK(strcmp(sb->cell->snapshot->id, c->undoes) == 0,
		    "it is returned to before another step");
	if (a->verb == REWIND_UNDO)
		CHECK(strcmp(sb->cell->snapshot->id, c->checkpoint) == 0,
		    "it is rewound to another snapshot");
	if (a->verb == DESTROY)
		CHECK(sb->ncells == 0,
		    "a destroy is answered before its VM goes");
}

/* These are answered some time after their change, and hold nothing up. */
static int
may_be_overtaken(enum verb verb)
{
	return (verb == EXEC || verb == GROUPS || verb == REWIND_KEEP ||
	    verb == BRANCH);
}

static int
was_disturbed(const struct client *c)
{
	return (is_troubled_since(c->asked_at) || this_node.is_stopping ||
	    (c->ask.box != NULL && c->ask.box->state == SANDBOX_ENDED &&
		c->ask.verb != DESTROY));
}

void
oracle_succeeded(struct client *c, json_t *value)
{
	enum verb verb = c->ask.verb;
	struct box *b = c->ask.box;
	const struct snapshot *s;
	int is_own_change;

	if (is_one_of(verb, CREATE, BRANCH))
		check_made(c, value);
	if (b == NULL || verb == BRANCH)
		return;
	CHECK(c->has_started, "a %s succeeds unstarted", verb_names[verb]);
	if (verb == PROMOTE) {
		CHECK(c->promotions == 1 && b->state == SANDBOX_ENDED,
		    "a promote succeeds, and has not happened");
		return;
	}
	CHECK(c->events == (event_of(verb, c->from) != NULL),
	    "a %s is audited %u times", verb_names[verb], c->events);
	if (!may_be_overtaken(verb) &&
	    (!was_disturbed(c) || b->changes == c->changes))
		check_effect(c, b->sandbox);

	/* A save is decided by its first record, which names the snapshot. */
	is_own_change = c->events > 0 && verb != EXEC && verb != SAVE &&
	    b->changes == c->changes && !may_be_overtaken(verb);
	if (is_own_change && !was_disturbed(c) && !b->sandbox->is_unwritten)
		CHECK(record_matches(b), "a %s succeeds unrecorded",
		    verb_names[verb]);
	if (verb == GROUPS || verb == SET ||
	    (verb == DESTROY && c->events > 0) ||
	    (verb == REWIND_UNDO && b->tie == NULL))
		CHECK(database_has_synced(c->written),
		    "a %s would not outlast a power cut", verb_names[verb]);
	if (verb == SNAPSHOT)
		CHECK((s = snapshot_find(record_text(value, "id"))) != NULL &&
			snapshot_is_synced(s),
		    "a snapshot is not synced");
	if (is_one_of(verb, PAUSE, SAVE) && b->sandbox->wake == WAKE_NEVER)
		CHECK(is_recorded(b, "wake", "never"),
		    "a %s succeeds unrecorded", verb_names[verb]);
	if (verb == SAVE && b->state == SANDBOX_SAVED)
		CHECK(is_recorded(b, "saved", b->sandbox->saved->id),
		    "a save succeeds unrecorded");
	if (verb == DESTROY)
		CHECK(is_recorded(b, "state", "ended"),
		    "a destroy succeeds unrecorded");
	if (verb == REWIND_KEEP && !c->was_closed)
		CHECK(!is_recorded(b, "rewind", c->checkpoint),
		    "a crash would rewind a command that has been kept");
	if (verb == REWIND_BEGIN && !this_node.is_stopping) {
		c->rewinding = b;
		if (b->state == SANDBOX_ENDED)
			return;
		CHECK(b->holder == NULL && b->sandbox->checkpoint != NULL,
		    "a rewind begins without a checkpoint of its own");
		b->holder = c;
		strlcpy(c->checkpoint, b->sandbox->checkpoint->id, ID_SIZE);
		CHECK(is_recorded(b, "rewind", c->checkpoint),
		    "a rewind begins unrecorded");
	}
}

/* Whether the manual has the request refused for its arguments. */
static int
is_bad_argument(const struct client *c, uint32_t code)
{
	const struct ask *a = &c->ask;
	const struct snapshot *s = snapshot_find(a->snapshot);

	if (a->verb == PROMOTE && a->box != NULL)
		return (a->box->source == NULL ||
		    a->box->source->state == SANDBOX_ENDED ||
		    (c->from == SANDBOX_FAILED && c->before.saved == NULL) ||
		    (code == ERROR_CONFLICT && a->box->source->writes));
	if (a->verb == UNDO)
		return ((code == ERROR_NOT_FOUND || code == ERROR_CONFLICT) &&
		    ((s = snapshot_find(c->undoes)) == NULL || !s->listed));
	if (code == ERROR_NOT_FOUND)
		return (a->snapshot[0] != '\0' && (s == NULL || !s->listed));
	if (code == ERROR_CONFLICT && a->volume != NULL &&
	    volume_writer(TAILQ_FIRST(&volumes)) != NULL)
		return (strstr(a->volume, ":ro") == NULL || a->name != NULL);
	if (code == ERROR_CONFLICT && a->verb == ROLLBACK && a->box != NULL &&
	    a->box->writes && a->snapshot[0] != '\0')
		return (s == NULL || strcmp(s->sandbox, a->box->id) != 0);
	if (code == ERROR_CONFLICT && a->verb == ROLLBACK && a->box != NULL)
		return (a->snapshot[0] == '\0' &&
		    history_latest(a->box->sandbox, SNAPSHOT_MANUAL, NULL) ==
			NULL);
	if (code == ERROR_CONFLICT)
		return (a->name != NULL || a->verb == FORGET);
	if (a->verb == RESUME)
		return (a->is_cold && c->from < SANDBOX_SAVED);
	if (a->verb == REWIND_UNDO && a->box != NULL)
		return (c->was_closed || !a->box->owes_rewind);
	return (0);
}

/* A halt may come meanwhile. */
static int
is_unchanged(const struct sandbox *sb, const struct sandbox *before)
{
	return (strcmp(sb->name, before->name) == 0 &&
	    sb->expires == before->expires && sb->idle == before->idle &&
	    sb->saved == before->saved &&
	    (sb->wake == before->wake || sb->wake == WAKE_ON_ROOM));
}

void
oracle_failed(struct client *c, uint32_t code, const char *text)
{
	enum verb verb = c->ask.verb;
	const struct box *b = c->ask.box;

	if (b != NULL && !c->has_started && !this_node.is_stopping) {
		if (wakes(verb, b->sandbox) || b->state == SANDBOX_ENDED)
			CHECK(was_disturbed(c), "it does not wake: %s", text);
		else
			CHECK(!is_allowed(verb, b->sandbox) &&
				(code == ERROR_WRONG_STATE ||
				    code == ERROR_MUST_BOOT) &&
				!sandbox_is_restarting(b->sandbox),
			    "a %s of a sandbox that is %s is refused: %s",
			    verb_names[verb], sandbox_state_names[b->state],
			    text);
		return;
	}
	CHECK(was_disturbed(c) || is_bad_argument(c, code) ||
		(verb == EXEC && b != NULL && b->changes != c->changes),
	    "a %s fails for no cause: %s", verb_names[verb], text);

	/* These change first, and can then fail to be confirmed. */
	if (verb == EXEC || verb == GROUPS || verb == DESTROY ||
	    verb == REWIND_UNDO ||
	    (verb == RESUME && c->from == SANDBOX_PAUSED) ||
	    (world.has_struck[FAULT_SYNC] && strstr(text, "it is done, but")))
		return;
	CHECK((c->events == 0 && c->promotions == 0) ||
		(verb == PROMOTE && world.has_struck[FAULT_SYNC]),
	    "a %s takes effect, and fails: %s", verb_names[verb], text);
	if (b != NULL && c->has_started && b->changes == c->changes &&
	    !may_be_overtaken(verb))
		CHECK(is_unchanged(b->sandbox, &c->before),
		    "a %s fails, and changes the sandbox: %s", verb_names[verb],
		    text);
}
