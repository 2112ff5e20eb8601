/*
 * In the record each write has "method", "host", "port" and "path", a "count",
 * the wall time of the "last", and the steps "from" and "to" in which they
 * were. Like ones are counted together within an era, which a new step, a
 * snapshot or a new cell ends.
 */

#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "core/value.h"
#include "sandbox/record.h"
#include "sandbox/steps.h"
#include "sandbox/writes.h"

/* A cluster keeps the whole record in one value of etcd. */
#define KEPT	  300
#define PATHS_MAX 32 /* in an era; then there is one for each host */
#define HOSTS_MAX 64 /* and then one for the rest */
#define TEXT_MAX  254
#define ANY	  "*"

/* Milliseconds until the record is written, for a new one and for a count. */
#define NEW_WAIT   100
#define COUNT_WAIT 5000

static void
on_due(int fd UNUSED, short what UNUSED, void *arg)
{
	struct sandbox *sb = arg;

	if (sb->state != SANDBOX_ENDED)
		sandbox_write(sb);
}

/* A later write never puts off the saving of an earlier one. */
static void
write_soon(struct sandbox *sb, int is_new)
{
	int64_t wait = is_new ? NEW_WAIT : COUNT_WAIT;

	if (sb->writes_due == NULL)
		sb->writes_due = loop_timer(on_due, sb);
	if (evtimer_pending(sb->writes_due, NULL) &&
	    sb->writes_due_at <= monotonic_ms() + wait)
		return;
	sb->writes_due_at = monotonic_ms() + wait;
	loop_add(sb->writes_due, wait);
}

static json_t *
shortened(const json_t *event, const char *key)
{
	const char *whole = record_text(event, key);
	char text[TEXT_MAX];

	record_copy(text, sizeof(text), event, key);
	if (*whole == '\0')
		return (json_null());
	return (
	    json_sprintf("%s%s", text, strcmp(text, whole) != 0 ? "..." : ""));
}

/* A tunnel has no method, so its protocol stands for that. */
static json_t *
describe(const json_t *event, size_t open)
{
	json_t *what = json_pack("{so so sI so}", "method",
	    shortened(event,
		*record_text(event, "method") != '\0' ? "method" : "protocol"),
	    "host", shortened(event, "host"), "port",
	    (json_int_t)record_number(event, "port"), "path",
	    shortened(event, "path"));

	if (open >= PATHS_MAX)
		json_object_update_new(
		    what, json_pack("{ss ss}", "method", ANY, "path", "/" ANY));
	if (open >= HOSTS_MAX)
		json_object_update_new(
		    what, json_pack("{ss sn}", "host", ANY, "port"));
	return (what);
}

static json_t *
find_open(const struct sandbox *sb, json_t *what)
{
	json_t *write, *value;
	const char *key;
	int is_same;

	for (size_t i = sb->writes_open;
	     (write = json_array_get(sb->writes, i)) != NULL; i++) {
		is_same = 1;
		json_object_foreach(what, key, value)
			is_same = is_same &&
			    json_equal(value, json_object_get(write, key));
		if (is_same)
			break;
	}
	return (write);
}

/* Make the two oldest one. */
static void
fold_oldest(struct sandbox *sb)
{
	static const char *const keys[] = { "method", "host", "path" };
	json_t *a = json_array_get(sb->writes, 0);
	json_t *b = json_array_get(sb->writes, 1);
	int64_t last = record_number(a, "last");
	uint64_t count = record_number(a, "count");

	for (size_t i = 0; i < nitems(keys); i++)
		if (!json_equal(json_object_get(a, keys[i]),
			json_object_get(b, keys[i])))
			json_object_set_new(b, keys[i],
			    json_string(
				strcmp(keys[i], "path") == 0 ? "/" ANY : ANY));
	if (record_number(a, "port") != record_number(b, "port"))
		json_object_set_new(b, "port", json_null());
	if (last > record_number(b, "last"))
		json_object_set_new(b, "last", json_integer(last));
	count += record_number(b, "count");
	json_object_update_new(b,
	    json_pack("{sI sI}", "from", (json_int_t)record_number(a, "from"),
		"count", (json_int_t)count));
	json_array_remove(sb->writes, 0);
	sb->writes_open -= sb->writes_open > 0;
}

void
writes_add(struct sandbox *sb, const struct cell *cell, const json_t *event,
    int is_again)
{
	int64_t step = record_number(steps_find(sb, 0), "step");
	const uint64_t era[] = { cell->serial, cell->pauses + 1, step };
	json_t *what, *write;

	if (sb->writes == NULL)
		sb->writes = json_array();
	if (memcmp(era, sb->writes_era, sizeof(era)) != 0)
		sb->writes_open = json_array_size(sb->writes);
	memcpy(sb->writes_era, era, sizeof(era));

	if ((write = find_open(sb, what = describe(event, 0))) == NULL) {
		json_decref(what);
		what = describe(
		    event, json_array_size(sb->writes) - sb->writes_open);
		write = find_open(sb, what);
	}
	write_soon(sb, write == NULL);
	if (write == NULL) {
		json_array_append(sb->writes, write = what);
		json_object_update_new(write,
		    json_pack("{sI sI}", "from", (json_int_t)step, "to",
			(json_int_t)step));
		is_again = 0;
	}
	json_object_update_new(write,
	    json_pack("{sI sI}", "count",
		(json_int_t)record_number(write, "count") + !is_again, "last",
		(json_int_t)wall_ms()));
	json_decref(what);
	while (json_array_size(sb->writes) > KEPT)
		fold_oldest(sb);
}

static json_t *
write_json(json_t *write)
{
	return (json_pack("{sO? sO? sO? sO? sI so}", "method",
	    json_object_get(write, "method"), "host",
	    json_object_get(write, "host"), "port",
	    json_object_get(write, "port"), "path",
	    json_object_get(write, "path"), "count",
	    (json_int_t)record_number(write, "count"), "time",
	    json_time(record_number(write, "last"))));
}

json_t *
writes_since(const struct sandbox *sb, int64_t wall_time)
{
	json_t *list = json_array(), *write;
	size_t i;

	json_array_foreach(sb->writes, i, write)
		if (record_number(write, "last") >= wall_time)
			json_array_append_new(list, write_json(write));
	return (list);
}

json_t *
writes_of_step(const struct sandbox *sb, int64_t number)
{
	json_t *list = json_array(), *write;
	size_t i;

	json_array_foreach(sb->writes, i, write)
		if (record_number(write, "from") <= number &&
		    number <= record_number(write, "to"))
			json_array_append_new(list, write_json(write));
	return (list);
}
