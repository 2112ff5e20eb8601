/*
 * Taking a step of history: the checkpoint, and the streams that need one.  No
 * command begins before its step is in the record, with a checkpoint or with
 * the reason why it has none.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "proto/ctl.h"
#include "core/mask.h"
#include "cell/capture.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/steps.h"
#include "sandbox/stream.h"
#include "ops/ops.h"

struct stepping {
	struct op *op;
	const char *kind;
	done_fn *fn;
};

static void
on_taken(void *arg, struct snapshot *s, const struct error *error)
{
	struct stepping *t = arg;

	if (error == NULL && !s->listed && (error = history_list(s)) != NULL)
		history_unlist(s);
	json_object_set_new(t->op->step, error == NULL ? "snapshot" : "error",
	    json_text(error == NULL ? s->id : error->text));
	t->fn(t->op, error);
	free(t);
}

static void
on_masked(void *arg, json_t *words)
{
	struct stepping *t = arg;
	struct sandbox *sb = t->op->sandbox;

	t->op->step = step_new(sb, t->kind, words);
	json_decref(words);
	if (sb->state != SANDBOX_ENDED && sb->saved != NULL)
		on_taken(t, sb->saved, NULL);
	else if (sb->cell == NULL || sb->cell->state != CELL_READY)
		on_taken(t, NULL, sandbox_interruption(sb));
	else if (quota_lacks_disk() != NULL)
		on_taken(t, NULL, quota_lacks_disk());
	else
		history_capture(sb, SNAPSHOT_STEP,
		    t->op->kind == OP_STREAM ? 0 : CAPTURE_LAST, on_taken, t);
}

void
step_begin(struct op *op, const char *kind, json_t *words, done_fn *fn)
{
	struct stepping *t = xcalloc(1, sizeof(*t));

	*t = (struct stepping){ op, kind, fn };
	mask_json(words, on_masked, t);
}

static void
reply_with_steps(struct request *r)
{
	request_reply(r, steps_json(r->sandbox));
}

void
history_request(struct request *r)
{
	steps_after_statuses(r, reply_with_steps);
}

int
history_is_wanted(const struct request *r, int otherwise)
{
	if (attrs_number(&r->args, A_NO_HISTORY, 0))
		return (0);
	return (otherwise || attrs_number(&r->args, A_HISTORY, 0));
}

/* The kind of step that a stream is, or NULL if it changes nothing. */
static const char *
kind_of(const struct request *r)
{
	static const char *const reads[] = { "stat", "list", "read", "watch",
		"watcher" };

	switch (r->type) {
	case CTL_EXEC:
		return ("exec");
	case CTL_PUT:
		return ("cp");
	case CTL_FILES:
	case CTL_VOLUME_FILES:
		return (index_of(attrs_string(&r->args, A_METHOD), reads,
			    nitems(reads)) == nitems(reads) ?
			"file" :
			NULL);
	case CTL_INTERPRET:
		return (
		    strcmp(attrs_string(&r->args, A_PATH), "/execute") == 0 ?
			"interpret" :
			NULL);
	default:
		return (NULL);
	}
}

/* The last word goes whole, since a secret that is cut is not masked. */
static json_t *
words_of(const struct request *r)
{
	static const uint32_t keys[] = { A_ARG, A_METHOD, A_PATH, A_TARGET };
	const char *title = attrs_string(&r->args, A_TITLE);
	size_t total = 0;
	json_t *words;

	if (title != NULL)
		return (json_pack("[o]", mask_string(title)));
	if (r->type == CTL_INTERPRET)
		return (json_pack("[s]", "run_code"));
	words = json_pack("[s*]", r->type == CTL_PUT ? "cp" : NULL);
	for (size_t i = 0; i < nitems(keys); i++)
		ATTR_FOREACH(a, &r->args, keys[i]) {
			if (total < AUDIT_ARGV_MAX)
				json_array_append_new(
				    words, mask_string(a.value));
			total += a.len;
		}
	return (words);
}

static void
on_opened(void *arg, uint64_t token)
{
	struct op *op = arg;

	if (token != 0 && record_is(op->step, "kind", "exec"))
		step_await_status(op->sandbox, op->step, token);
	else if (op->step != NULL)
		history_step_ends(op->sandbox);
	op_done(op, NULL);
}

/* api is not told, since it takes every warning for the report of a kill. */
static void
warn_of_gap(const struct conn *conn, const json_t *step)
{
	char *text;

	if (conn->by_key || *record_text(step, "error") == '\0')
		return;
	text = xasprintf("this step has no checkpoint, so it cannot be undone "
			 "by itself: %s",
	    record_text(step, "error"));
	stream_warn_conn(conn, text);
	free(text);
}

/* A halt, the VM's death or a hang-up may come at any time before the stream.
 */
static const struct error *
cannot_open(const struct op *op)
{
	const struct sandbox *sb = op->sandbox;

	if (op->request->conn == NULL)
		return (error_new(ERROR_FAILED, "its client has gone"));
	if (sb->state != SANDBOX_RUNNING)
		return (sandbox_wrong_state(sb));
	return (
	    sb->cell->state != CELL_READY ? sandbox_interruption(sb) : NULL);
}

static void
on_recorded(void *arg, const struct error *error)
{
	struct op *op = arg;

	if (error != NULL || (error = cannot_open(op)) != NULL) {
		op_refuse(op, error);
		return;
	}
	warn_of_gap(op->request->conn, op->step);
	stream_open(op_take_request(op), on_opened, op);
}

static void
on_checkpointed(void *arg, const struct error *gap)
{
	struct op *op = arg;
	struct sandbox *sb = op->sandbox, next = *sb;
	const struct error *error;

	sb->uses++;
	if (gap == NULL)
		record_copy(next.head, sizeof(next.head), op->step, "snapshot");
	if ((error = cannot_open(op)) == NULL)
		error = op_commit(op, &next);
	steps_sweep(sb);
	if (error != NULL)
		op_refuse(op, error);
	else
		sandbox_persist(sb, on_recorded, op);
}

/*
 * A stream does not occupy its sandbox.  But where a checkpoint may be next, it
 * holds the queue until it is open, since a frozen guest starts no command.
 */
void
stream_start(struct op *op)
{
	struct request *r = op->request;
	const char *kind = kind_of(r);

	if (kind != NULL && history_is_wanted(r, op->sandbox->has_history)) {
		history_step_begins(op->sandbox);
		step_begin(op, kind, words_of(r), on_checkpointed);
	} else if (kind != NULL && attrs_number(&r->args, A_NO_HISTORY, 0))
		stream_open(op_take_request(op), on_opened, op);
	else {
		stream_open(op_take_request(op), NULL, NULL);
		op_done(op, NULL);
	}
}
