/* Records that another node, or damage, has filled with the unexpected. */

#include <string.h>
#include <unistd.h>

#include "ipc/loop.h"
#include "snapshot/snapshot.h"
#include "sandbox/record.h"
#include "sandbox/writes.h"
#include "ops/ops.h"
#include "common.h"

/* Two bytes each, so that the room for a name ends within one. */
#define EIGHT	 "éééééééé"
#define TOO_LONG EIGHT EIGHT EIGHT EIGHT EIGHT

static json_t *
kept_sandbox(json_t *changes)
{
	json_t *record = json_pack("{ss ss ss s{} s[]}", "state", "saved",
	    "wake", "never", "client", "root", "labels", "groups");
	struct sandbox *sb;

	json_object_update_new(record, changes);
	sb = sandbox_import("100000000001", record, &(struct buf){ 0 });
	json_decref(record);
	assert_non_null(sb);
	return (sandbox_record(sb));
}

static void
assert_cut(const json_t *record, const char *key, size_t size)
{
	assert_int_equal(strlen(record_text(record, key)), size - 2);
	assert_memory_equal(record_text(record, key), TOO_LONG, size - 2);
}

static void
a_sandboxs_texts_are_cut_between_characters(void **state UNUSED)
{
	json_t *kept = kept_sandbox(json_pack("{ss ss ss}", "name", TOO_LONG,
	    "template", TOO_LONG, "head", TOO_LONG));

	assert_cut(kept, "name", NAME_SIZE);
	assert_cut(kept, "template", NAME_SIZE);
	assert_non_null(json_object_get(kept, "head"));
	json_decref(kept);
}

static void
a_snapshots_texts_are_cut_between_characters(void **state UNUSED)
{
	json_t *record = json_pack("{ss ss ss}", "kind", "manual", "template",
	    TOO_LONG, "client", TOO_LONG);
	struct snapshot s = { 0 };
	json_t *kept;

	assert_int_equal(snapshot_read_lineage(&s, record), 0);
	assert_cut(kept = snapshot_record(&s), "template", NAME_SIZE);
	assert_cut(kept, "client", NAME_SIZE);
	json_decref(kept);
	json_decref(record);
}

static void
the_earliest_expiry_is_due_at_once(void **state UNUSED)
{
	struct sandbox *sb;

	json_decref(
	    kept_sandbox(json_pack("{sI}", "expires", (json_int_t)INT64_MIN)));
	expiry_review(sb = TAILQ_LAST(&sandboxes, sandboxes));
	assert_non_null(op_find(sb, OP_EXPIRE));
}

/* The time, in milliseconds, at which the record is then to be saved. */
static int64_t
due_after_write(struct sandbox *sb, const char *path)
{
	static const struct cell cell;
	json_t *event = json_pack("{ss ss}", "method", "PUT", "path", path);
	struct timeval due;

	writes_add(sb, &cell, event, 0);
	json_decref(event);
	assert_true(event_pending(sb->writes_due, EV_TIMEOUT, &due));
	return (due.tv_sec * 1000 + due.tv_usec / 1000);
}

static void
a_write_never_puts_off_the_record(void **state UNUSED)
{
	static struct sandbox sb;
	int64_t first = due_after_write(&sb, "/a"), counted;

	usleep(30000);
	assert_in_range(due_after_write(&sb, "/b"), first - 10, first + 10);
	assert_in_range(due_after_write(&sb, "/b"), first - 10, first + 10);
	event_del(sb.writes_due);
	counted = due_after_write(&sb, "/b");
	assert_true(due_after_write(&sb, "/c") < counted);
	loop_free(&sb.writes_due);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_write_never_puts_off_the_record),
		cmocka_unit_test(a_sandboxs_texts_are_cut_between_characters),
		cmocka_unit_test(a_snapshots_texts_are_cut_between_characters),
		cmocka_unit_test(the_earliest_expiry_is_due_at_once),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
