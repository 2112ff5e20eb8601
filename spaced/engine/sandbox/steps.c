/*
 * The record of a sandbox's steps.  All of it is the host's own word, but for
 * exit statuses, which are the guest's.
 */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "proto/agent.h"
#include "core/settings.h"
#include "core/value.h"
#include "sandbox/history.h"
#include "sandbox/record.h"
#include "sandbox/steps.h"
#include "sandbox/writes.h"

/* A cluster keeps the whole record in one value of etcd. */
#define COMMAND_MAX 512
#define ASKS_MAX    3
#define STATUS_WAIT 300 /* milliseconds */
#define UNQUOTED                                                      \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456" \
	"789%+,-./:=@_"

struct awaited {
	struct sandbox *sandbox;
	const struct cell *cell;
	json_t *step;
	uint64_t token;
	int asks;
	LIST_ENTRY(awaited) entry;
};

/* It ends with its sandbox's last awaited status, if not before. */
struct waiter {
	LIST_ENTRY(waiter) entry;
	struct request *request;
	request_fn *fn;
	struct event *timer;
};

static LIST_HEAD(, awaited) statuses;
static LIST_HEAD(, waiter) waiters;

static void
add_quoted(struct buf *line, const char *word)
{
	buf_add(line, "'", 1);
	for (; *word != '\0'; word++)
		if (*word == '\'')
			buf_add(line, "'\\''", 4);
		else
			buf_add(line, word, 1);
	buf_add(line, "'", 1);
}

/* A lone word is a whole line already.  Others are quoted as for a shell. */
static json_t *
join(json_t *words)
{
	struct buf line = { 0 };
	json_t *word, *joined;
	const char *s;
	size_t i, len;

	json_array_foreach(words, i, word) {
		s = json_string_value(word);
		buf_add(&line, " ", i > 0);
		if (json_array_size(words) == 1 ||
		    (*s != '\0' && s[strspn(s, UNQUOTED)] == '\0'))
			buf_add_text(&line, s);
		else
			add_quoted(&line, s);
	}
	len = line.len < COMMAND_MAX ? line.len : COMMAND_MAX;
	buf_add(&line, "", 1);
	while ((line.data[len] & 0xc0) == 0x80)
		len--;
	joined = json_sprintf("%.*s%s", (int)len, (char *)line.data,
	    len + 1 < line.len ? "..." : "");
	buf_free(&line);
	return (joined);
}

json_t *
step_new(const struct sandbox *sb, const char *kind, json_t *words)
{
	return (json_pack("{sI so ss so sn sn sn}", "step",
	    (json_int_t)record_number(steps_find(sb, 0), "step") + 1, "time",
	    json_time(wall_ms()), "kind", kind, "command", join(words),
	    "status", "snapshot", "error"));
}

struct snapshot *
step_checkpoint(const json_t *step)
{
	struct snapshot *s = snapshot_find(record_text(step, "snapshot"));

	return (s != NULL && s->listed ? s : NULL);
}

static int
awaits_status(const struct sandbox *sb)
{
	const struct awaited *a;

	LIST_FOREACH(a, &statuses, entry)
		if (a->sandbox == sb)
			return (1);
	return (0);
}

static void
end_wait(int fd UNUSED, short what UNUSED, void *arg)
{
	struct waiter *w = arg;

	LIST_REMOVE(w, entry);
	loop_free(&w->timer);
	w->fn(w->request);
	free(w);
}

void
steps_after_statuses(struct request *r, request_fn *fn)
{
	struct waiter *w;

	if (r->sandbox->state != SANDBOX_RUNNING ||
	    !awaits_status(r->sandbox)) {
		fn(r);
		return;
	}
	w = xcalloc(1, sizeof(*w));
	*w = (struct waiter){ .request = r, fn, loop_timer(end_wait, w) };
	LIST_INSERT_HEAD(&waiters, w, entry);
	loop_add(w->timer, STATUS_WAIT);
}

static void
wake_waiters(const struct sandbox *sb)
{
	struct waiter *w, *next;

	if (awaits_status(sb))
		return;
	LIST_FOREACH_SAFE(w, &waiters, entry, next)
		if (w->request->sandbox == sb)
			end_wait(-1, 0, w);
}

static reply_fn on_exit_status;

static void
ask_status(struct awaited *a)
{
	struct buf body = { 0 };

	a->asks++;
	attr_add_number(&body, A_TOKEN, a->token);
	call_agent(a->sandbox->cell, AGENT_WAIT, &body, -1, on_exit_status, a);
}

/* The question can overtake a long command line, and a monitor can die. */
static void
on_exit_status(void *arg, struct reply *reply)
{
	struct awaited *a = arg;

	if (reply->error != NULL && a->asks < ASKS_MAX &&
	    a->sandbox->cell == a->cell && a->cell->state == CELL_READY) {
		ask_status(a);
		return;
	}
	if (reply->error == NULL) {
		json_object_set_new(
		    a->step, "status", json_integer(reply->status & 0xff));
		sandbox_write(a->sandbox);
	}
	if (a->step == steps_find(a->sandbox, 0))
		history_step_ends(a->sandbox);
	LIST_REMOVE(a, entry);
	wake_waiters(a->sandbox);
	json_decref(a->step);
	free(a);
}

void
step_await_status(struct sandbox *sb, json_t *step, uint64_t token)
{
	struct awaited *a = xcalloc(1, sizeof(*a));

	*a = (struct awaited){ sb, sb->cell, json_incref(step), token };
	LIST_INSERT_HEAD(&statuses, a, entry);
	ask_status(a);
}

json_t *
steps_find(const struct sandbox *sb, uint64_t number)
{
	json_t *step;

	for (size_t i = json_array_size(sb->steps); i > 0; i--) {
		step = json_array_get(sb->steps, i - 1);
		if (number == 0 ||
		    (uint64_t)record_number(step, "step") == number)
			return (step);
	}
	return (NULL);
}

static size_t
keep_of(const struct sandbox *sb)
{
	const struct template_config *t = config_template(config, sb->template);

	return (t != NULL ? t->history.keep : HISTORY_KEEP);
}

/* The start is the oldest step that can still be returned to. */
json_t *
steps_with(const struct sandbox *sb, json_t *step)
{
	size_t count = json_array_size(sb->steps), keep = keep_of(sb), i;
	json_t *kept = json_array(), *old;
	int has_start = 0;

	json_array_foreach(sb->steps, i, old) {
		if (count - i < keep ||
		    (!has_start && step_checkpoint(old) != NULL)) {
			json_array_append(kept, old);
			has_start = 1;
		}
	}
	json_array_append(kept, step);
	return (kept);
}

static int
is_named(const struct sandbox *sb, const struct snapshot *s)
{
	const json_t *step;
	size_t i;

	json_array_foreach(sb->steps, i, step)
		if (record_is(step, "snapshot", s->id))
			return (sb->state != SANDBOX_ENDED);
	return (0);
}

void
steps_sweep(const struct sandbox *sb)
{
	struct snapshot *s, *kept = NULL;

	while ((s = history_latest(sb, SNAPSHOT_STEP, kept)) != NULL)
		if (is_named(sb, s) || s == sb->saved ||
		    history_must_stay(sb, s))
			kept = s;
		else
			history_unlist(s);
}

json_t *
steps_json(const struct sandbox *sb)
{
	json_t *list = json_array(), *step, *shown;
	size_t i;

	json_array_foreach(sb->steps, i, step) {
		json_array_append_new(list, shown = json_copy(step));
		json_object_set_new(shown, "writes",
		    writes_of_step(sb, record_number(step, "step")));
		if (*record_text(step, "snapshot") != '\0' &&
		    step_checkpoint(step) == NULL)
			json_object_update_new(shown,
			    json_pack("{sn ss}", "snapshot", "error",
				"its snapshot is no longer kept"));
	}
	return (list);
}
