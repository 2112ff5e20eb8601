/* What holds in each state, by the head of states.c; and at rest. */

#include <string.h>

#include "base/record.h"
#include "core/value.h"
#include "sandbox/history.h"
#include "sandbox/steps.h"
#include "sandbox/stream.h"
#include "sandbox/volume.h"
#include "oracle.h"

static int
says(json_t *record, const char *key, const char *text)
{
	return (strcmp(record_text(record, key), text) == 0);
}

static int
names(json_t *record, const char *key, const struct snapshot *s)
{
	return (says(record, key, s != NULL ? s->id : ""));
}

int
record_matches(struct box *b)
{
	static const char *const wakes[] = { "never", "use", "start", "room" };
	const struct sandbox *sb = b->sandbox;
	const struct row *row = sandbox_row(b->id);
	json_t *r = row != NULL ? row->record : NULL;
	uint64_t serial;

	if (r == NULL)
		return (0);
	if (b->compared == row->written &&
	    memcmp(b->members, sb, sizeof(b->members)) == 0)
		return (1);
	serial = record_hex(json_object_get(r, "cell"), "serial");
	if (!says(r, "state", sandbox_state_names[sb->state]) ||
	    !says(r, "name", sb->name) || !says(r, "head", sb->head) ||
	    !says(r, "reason", sb->reason != NULL ? sb->reason : "") ||
	    !says(r, "wake", wakes[sb->wake]) ||
	    !names(r, "saved", sb->saved) ||
	    !names(r, "rewind", sb->checkpoint) ||
	    !names(r, "fallback", sb->fallback) ||
	    (int64_t)record_number(r, "expires") != sb->expires ||
	    (int64_t)record_number(r, "epoch") != sb->epoch ||
	    (uint64_t)record_number(r, "idle") != sb->idle ||
	    !json_equal(json_object_get(r, "groups"), sb->groups) ||
	    (sb->cell != NULL && serial != sb->cell->serial) ||
	    (sb->state == SANDBOX_SAVED && serial != 0))
		return (0);
	b->compared = row->written;
	memcpy(b->members, sb, sizeof(b->members));
	return (1);
}

/* A VM's death, a stall and a lost monitor take a moment to be known. */
static void
check_vm(const struct sandbox *sb)
{
	const struct vm *vm;

	CHECK(sb->cell != NULL && sb->saved == NULL,
	    "%s has no cell, or has a saved snapshot too", sb->id);
	if (sb->cell->state != CELL_READY)
		return;
	CHECK((vm = vm_of(sb->cell)) != NULL, "%s has no VM", sb->id);
	if (!vm->is_alive || !vm_is_settled(vm))
		return;
	if (sb->state == SANDBOX_PAUSED)
		CHECK(!vm->runs, "%s is paused, and its VM runs", sb->id);
	else
		CHECK(vm->runs && !vm->is_frozen, "%s is running, and %s",
		    sb->id, vm->runs ? "frozen" : "its VM stands still");
}

static int
lacks_cell(const struct sandbox *sb)
{
	return (sb->cell == NULL || sb->cell->state >= CELL_ENDING);
}

/* Every state of a writer has a layer of its own, however little it wrote. */
static void
check_taken_back(struct box *b)
{
	const struct volume *v = TAILQ_FIRST(&volumes);

	b->writes = 0;
	CHECK((v->contents != NULL &&
		  strcmp(v->contents->id, b->inherited) != 0) ||
		b->is_revived || world.has_struck[FAULT_FILE],
	    "what %s wrote to its volume is lost", b->id);
}

/* The default template keeps two steps, and the start. */
static void
check_history(const struct sandbox *sb)
{
	struct snapshot *s = NULL;
	size_t count = 0, kept = json_array_size(sb->steps);

	while ((s = history_latest(sb, SNAPSHOT_STEP, s)) != NULL)
		count++;
	CHECK(count <= kept, "%s has checkpoints of no step", sb->id);
	CHECK(kept <= 3 || strcmp(sb->template, "default") != 0,
	    "the history of %s is not thinned", sb->id);
}

static void
check_box(struct box *b)
{
	const struct sandbox *sb = b->sandbox;

	if (b->writes && !sb->is_writer)
		check_taken_back(b);
	if (!TAILQ_EMPTY(&sb->queue))
		order_check_queue(sb);
	if (!TAILQ_EMPTY(&sb->running))
		return;
	CHECK(sb->is_unwritten || record_matches(b) ||
		b->stale == sandbox_row(b->id)->written,
	    "the record of %s is out of date", b->id);
	if (sb->steps != NULL || b->has_history)
		check_history(sb);
	switch (sb->state) {
	case SANDBOX_RUNNING:
	case SANDBOX_PAUSED:
		check_vm(sb);
		break;
	case SANDBOX_SAVED:
		CHECK(sb->cell == NULL && sb->saved != NULL &&
			!sb->saved->is_disk_only &&
			snapshot_is_synced(sb->saved),
		    "%s is saved, but not as a synced snapshot", b->id);
		break;
	case SANDBOX_FAILED:
		CHECK(lacks_cell(sb) &&
			(sb->saved == NULL || sb->saved->is_disk_only),
		    "%s has failed, and has more than its disk", b->id);
		CHECK(sb->saved != NULL || sb->dead_cell != NULL ||
			sb->cell != NULL || b->is_revived ||
			world.has_struck[FAULT_FILE],
		    "%s has failed, and lost its disk", b->id);
		break;
	case SANDBOX_ENDED:
		CHECK(lacks_cell(sb) && (sb->saved == NULL || sb->is_writer) &&
			sb->checkpoint == NULL && sb->fallback == NULL,
		    "%s has ended, and holds something", b->id);
		break;
	default:
		failure("%s is starting", b->id);
	}
}

void
watch_invariants(void)
{
	for (size_t i = 0; i < nboxes; i++)
		check_box(&boxes[i]);
}

static int
has_checkpoint(const struct sandbox *sb)
{
	const struct snapshot *s = history_latest(
	    sb, SNAPSHOT_CHECKPOINT, NULL);

	return (sb->fallback != NULL || (s != NULL && s->created >= sb->epoch));
}

/* What the daemon has yet to do about a sandbox, now that faults are over. */
static const char *
owed(const struct box *b)
{
	const struct sandbox *sb = b->sandbox;
	const struct vm *vm = sb->cell != NULL ? vm_of(sb->cell) : NULL;

	if (!sandbox_is_quiet(sb))
		return ("an operation");
	if (sb->is_unwritten)
		return ("a write");
	if (sb->state == SANDBOX_ENDED && sb->is_writer)
		return ("the return of a volume");
	if (sb->state == SANDBOX_ENDED)
		return (sb->ncells > 0 ? "the end of a VM" : NULL);
	if (vm != NULL && (!vm->is_alive || !vm_is_settled(vm)))
		return ("news of a VM");
	if (sb->checkpoint != NULL)
		return ("a rewind");
	if (b->expires != 0)
		return ("an expiry");
	if (b->tie != NULL && !b->tie->is_open)
		return ("the end of a tie");
	if (sandbox_is_restarting(sb))
		return ("a boot");
	if (sb->state == SANDBOX_SAVED && sb->wake == WAKE_AT_START &&
	    !is_troubled_since(1))
		return ("a resume after the start");
	if (b->is_halted)
		return ("a resume when there is room");
	if (sb->state == SANDBOX_RUNNING && sb->idle != 0 &&
	    !stream_is_in_use(sb))
		return ("an idle save");
	if (b->is_supervised && sb->state == SANDBOX_FAILED &&
	    !b->is_given_up && has_checkpoint(sb))
		return ("a return to a checkpoint");
	return (NULL);
}

const char *
unfinished_work(void)
{
	const struct client *c;
	const char *work;

	for (unsigned int i = 0; (c = client_numbered(i)) != NULL; i++)
		if (c->is_waiting)
			return (verb_names[c->ask.verb]);
	for (size_t i = 0; i < nboxes; i++)
		if ((work = owed(&boxes[i])) != NULL)
			return (work);
	return (NULL);
}

/* A stop that began at that time has rewound and saved all that it could. */
void
check_stopped(int64_t began)
{
	const struct sandbox *sb;
	const struct client *c;

	for (unsigned int i = 0; (c = client_numbered(i)) != NULL; i++)
		CHECK(!c->is_waiting, "a %s is never answered",
		    verb_names[c->ask.verb]);
	TAILQ_FOREACH(sb, &sandboxes, entry) {
		CHECK(sb->state >= SANDBOX_SAVED && sb->ncells == 0 &&
			sandbox_is_quiet(sb),
		    "%s outlasts the stop", sb->id);
		CHECK(sb->tie == NULL, "%s is tied, and is saved", sb->id);
		CHECK(sb->checkpoint == NULL || is_troubled_since(began),
		    "%s is not rewound at the stop", sb->id);
	}
}
