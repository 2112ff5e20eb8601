/*
 * A build's steps, from its start to its template.  The builder is as hostile
 * as any guest.  All that it tells the engine is an exit status, and its output
 * and its image pass unread.
 */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/loop.h"
#include "proto/agent.h"
#include "proto/monitor.h"
#include "core/vmmd.h"
#include "cell/guest.h"
#include "cell/prepare.h"
#include "cell/template.h"
#include "sandbox/build_cache.h"
#include "sandbox/lifecycle.h"
#include "sandbox/salvage.h"
#include "ops/building.h"

static int
open_pin(uint64_t pin, int flags)
{
	char path[64];

	snprintf(path, sizeof(path), "/pins/" PIN_FORMAT, pin);
	return (open(path, flags | O_CLOEXEC, 0444));
}

PRINTF_LIKE(2, 3)
static void
add_arg(struct building *w, const char *fmt, ...)
{
	char text[1024];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	attr_add_string(&w->args, A_ARG, text);
}

static void
on_recorded(void *arg, const struct error *error)
{
	struct building *w = arg;

	if (error != NULL)
		transcript_say(&w->build->log,
		    "a power cut may undo this build: %s", error->text);
	building_end(w);
}

/* A build that was begun later keeps a tag, even if it ended sooner. */
static const struct error *
become_ready(struct build *b)
{
	const struct build *newer = b;
	json_t *tags = json_copy(b->tags), *wanted = b->tags;
	const struct error *error;

	while ((newer = TAILQ_NEXT(newer, entry)) != NULL)
		for (size_t i = json_array_size(tags); i-- > 0;)
			if (newer->state == BUILD_READY &&
			    build_is_of(newer, b->client, b->name) &&
			    build_has_tag(newer,
				json_string_value(json_array_get(tags, i))))
				json_array_remove(tags, i);
	b->state = BUILD_READY;
	b->ended = wall_ms();
	b->tags = json_array();
	error = builds_retag(b->client, b->name, tags, b);
	json_decref(error == NULL ? wanted : b->tags);
	if (error != NULL)
		b->tags = wanted;
	json_decref(tags);
	return (error);
}

void
building_make_template(struct building *w)
{
	struct build *b = w->build;
	const struct template *t = NULL;

	if (this_node.is_stopping)
		error_keep(&w->error,
		    error_new(ERROR_UNAVAILABLE, "spaced was stopped"));
	if (w->error == NULL)
		built_template(b, b->sizes, NULL, &t);
	if ((w->awaits_template = t != NULL && t->state == TEMPLATE_BUILDING))
		return;
	if (t != NULL && t->state == TEMPLATE_FAILED)
		error_keep(&w->error,
		    error_new(ERROR_FAILED, "its image did not start: %s",
			t->reason));
	else if (t != NULL) {
		snapshot_replace(&b->snapshot, t->snapshot);
		error_keep(&w->error, become_ready(b));
	}
	if (w->error != NULL)
		building_end(w);
	else {
		loop_free(&w->limit);
		vmmd_sync_database(on_recorded, w);
	}
}

static void
on_image_synced(void *arg, const struct error *error, size_t culprit UNUSED)
{
	struct building *w = arg;

	if (error != NULL)
		error_keep(
		    &w->error, error_wrap(error, "cannot keep its image"));
	else
		transcript_say(&w->build->log, "Starting the template");
	worker_stop(&w->worker);
	building_make_template(w);
}

/* No monitor is left that could still write to the image. */
static void
sync_image(struct building *w)
{
	struct orders *orders;
	struct stat st;
	int fd;

	if (w->error != NULL || build_image(w->build) != w->pin) {
		building_make_template(w);
		return;
	}
	if ((fd = open_pin(w->pin, O_RDONLY)) != -1 && fstat(fd, &st) == 0)
		w->build->image_size = st.st_size;
	saver_sync(orders = worker_orders(&w->worker), fd);
	saver_sync(orders, open("/pins", O_RDONLY | O_CLOEXEC));
	worker_await(&w->worker, on_image_synced, w);
}

static void
on_cache_prepared(void *arg, const struct error *error)
{
	struct building *w = arg;

	if (error == NULL && !w->is_pruned)
		build_cache_set(w->build->client, w->cache);
	sync_image(w);
}

/* Builders will share the cache's layer, so it gets its index before that. */
static void
on_builder_gone(void *arg, const struct error *error UNUSED)
{
	struct op *op = arg;
	struct building *w = op->arg;

	w->builder = NULL;
	w->op = NULL;
	op_done(op, NULL);
	if (w->cache != NULL && w->cache->published && !this_node.is_stopping)
		prepare(w->cache, PREPARE_DISK, on_cache_prepared, w);
	else
		sync_image(w);
}

static void
dismiss(struct building *w, const struct error *error)
{
	if (error != NULL && w->builder->state > SANDBOX_RUNNING)
		error = building_lost(w->builder);
	error_keep(&w->error, error);
	w->build->is_past_builder = 1;
	w->builder->building = NULL;
	sandbox_destroy(w->builder, NO_UID, "its build is over");
	op_await_cells(w->op, on_builder_gone);
}

/* A build loses nothing but time if its cache cannot be kept. */
static void
on_flushed(void *arg, struct reply *reply)
{
	struct building *w = arg;

	if (reply->error == NULL && reply->status == 1 &&
	    w->builder->state == SANDBOX_RUNNING)
		snapshot_replace(&w->cache, salvage_set_aside(w->builder));
	dismiss(w, NULL);
}

static void
on_tidied(void *arg, struct reply *reply)
{
	struct building *w = arg;

	if (reply->error != NULL || reply->status != 0)
		dismiss(w, NULL);
	else
		guest_flush(w->builder->cell, on_flushed, w);
}

static void
keep_cache(struct building *w)
{
	guest_run(w->builder->cell,
	    (const char *[]){ BUILDER_PROGRAM, "tidy", NULL }, 0, -1, on_tidied,
	    w);
}

static void
on_fetched(void *arg, struct reply *reply)
{
	struct building *w = arg;

	if (reply->error != NULL)
		dismiss(w, error_wrap(reply->error, "cannot keep its image"));
	else
		keep_cache(w);
}

/* Have the monitor carry a file in or out, by a method of AGENT_FILES. */
static void
carry(
    struct building *w, uint32_t type, int file, const char *path, reply_fn *fn)
{
	const struct transfer t = { type, AGENT_FILES,
		type == MONITOR_FETCH ? w->builder->disk : 0, file };
	struct buf body = { 0 };

	attr_add_string(
	    &body, A_METHOD, type == MONITOR_FETCH ? "read" : "write");
	attr_add_string(&body, A_USER, "root");
	attr_add_string(&body, A_PATH, path);
	call_transfer(w->builder->cell, &t, &body, fn, w);
}

static void
fetch_image(struct building *w)
{
	int fd;

	build_set_image(w->build, w->pin);
	if ((fd = open_pin(w->pin, O_WRONLY | O_CREAT | O_EXCL)) == -1)
		dismiss(w,
		    error_new(ERROR_FAILED, "cannot keep its image: %s",
			strerror(errno)));
	else
		carry(w, MONITOR_FETCH, fd, BUILDER_WORK "/image", on_fetched);
}

static void
on_output(void *arg, const void *data, size_t len)
{
	transcript_add(&((struct building *)arg)->build->log, data, len);
}

static void
on_built(void *arg, struct reply *reply)
{
	struct building *w = arg;
	uint32_t status = reply->status;

	if (error_is(reply->error, ERROR_VM) && w->build->log.text.len == 0)
		dismiss(w,
		    error_wrap(reply->error,
			"its builder did not start, and may need spaceimg "
			"kernel and spacectl reload"));
	else if (reply->error != NULL)
		dismiss(w, error_wrap(reply->error, "its builder failed"));
	else if (status == BUILDER_MADE)
		fetch_image(w);
	else if (status == BUILDER_UNCHANGED && w->build->snapshot != NULL)
		dismiss(w, NULL);
	else if (status > BUILDER_LAST_STEP)
		dismiss(w,
		    error_new(ERROR_VM,
			"its builder was killed, perhaps for lack of memory"));
	else {
		w->is_own_fault = w->error == NULL;
		error_keep(&w->error, error_new(ERROR_VM, "a step failed"));
		if (status >= BUILDER_STEP_FAILED)
			w->build->step = status - BUILDER_STEP_FAILED;
		if (status >= BUILDER_FAILED)
			keep_cache(w);
		else
			dismiss(w, NULL);
	}
}

static void
run_program(struct building *w)
{
	const struct transfer t = { MONITOR_LISTEN, AGENT_EXEC, TRANSCRIPT_MAX,
		-1, on_output };

	add_arg(w, "--seconds=%" PRId64,
	    MAX(w->deadline - monotonic_ms(), 0) / 1000);
	call_transfer(w->builder->cell, &t, &w->args, on_built, w);
}

static void next_base(struct building *);

static void
on_base_given(void *arg, struct reply *reply)
{
	struct building *w = arg;

	w->given++;
	if (reply->error != NULL)
		dismiss(
		    w, error_wrap(reply->error, "cannot copy its base image"));
	else
		next_base(w);
}

static void
on_base_sought(void *arg, struct reply *reply)
{
	struct building *w = arg;
	struct base *base = &w->bases[w->given];
	char path[64];
	int fd = base->fd;

	if (reply->error != NULL || reply->status == 0) {
		on_base_given(w, reply);
		return;
	}
	base->fd = -1;
	snprintf(path, sizeof(path), BUILDER_BASES "/" PIN_FORMAT, base->pin);
	carry(w, MONITOR_FEED, fd, path, on_base_given);
}

/* A base is copied in only if the cache lacks it. */
static void
next_base(struct building *w)
{
	char path[64];

	if (w->given == w->nbases) {
		run_program(w);
		return;
	}
	snprintf(path, sizeof(path), BUILDER_BASES "/" PIN_FORMAT,
	    w->bases[w->given].pin);
	guest_run(w->builder->cell,
	    (const char *[]){ "test", "-e", path, NULL }, 0, -1, on_base_sought,
	    w);
}

/* The builder says why a base is missing, but only if a step does want it. */
static void
add_base(struct building *w, const struct request *r, const char *word)
{
	const struct error *error;
	struct base base;

	if ((error = built_base(r, word, &base.pin, NULL)) != NULL)
		add_arg(w, "--missing=%s=%s", word, error->text);
	else if ((base.fd = open_pin(base.pin, O_RDONLY)) == -1)
		add_arg(w, "--missing=%s=%s", word, strerror(errno));
	else {
		add_arg(w, "--base=%s=" PIN_FORMAT, word, base.pin);
		w->bases[w->nbases++] = base;
	}
}

/* Its image is used again, and its snapshot too, if nothing has changed. */
static void
note_previous(struct building *w)
{
	struct build *b = w->build, *previous;

	TAILQ_FOREACH_REVERSE(previous, &builds, builds, entry)
		if (previous->state == BUILD_READY &&
		    build_is_of(previous, b->client, b->name) &&
		    previous->has_setup == b->has_setup)
			break;
	if (previous == NULL)
		return;
	snapshot_replace(&b->snapshot, previous->snapshot);
	b->image_size = previous->image_size;
	add_arg(w, "--previous=" PIN_FORMAT, build_image(b));
}

void
build_start_request(struct request *r)
{
	struct building *w = r->sandbox->building;
	const struct error *error;
	uint64_t pin;
	int is_kept;

	if ((error = builds_lack_grant(r)) != NULL) {
		request_fail(r, error);
		return;
	}
	if (w == NULL || w->build->state != BUILD_WAITING ||
	    r->sandbox->state != SANDBOX_RUNNING ||
	    strcmp(r->client, w->build->client) != 0) {
		request_fail(r,
		    error_new(ERROR_CONFLICT,
			"build %s is not waiting for you to start it",
			r->sandbox->id));
		return;
	}
	ATTR_FOREACH(a, &r->args, A_BASE)
		if (built_base(r, a.value, &pin, &is_kept) == NULL &&
		    !is_kept) {
			reload_await_pin(r, pin);
			return;
		}
	w->build->state = BUILD_RUNNING;
	w->build->has_setup = attrs_number(&r->args, A_SETUP, 0) != 0;
	attr_add_string(&w->args, A_ARG, BUILDER_PROGRAM);
	ATTR_FOREACH(a, &r->args, A_ARG)
		attr_add_string(&w->args, A_ARG, a.value);
	ATTR_FOREACH(a, &r->args, A_BASE)
		add_base(w, r, a.value);
	add_arg(w, "--pin=" PIN_FORMAT, w->pin);
	note_previous(w);
	w->op = op_begin(r->sandbox, OP_SYNC, NO_UID, NULL);
	w->op->arg = w;
	request_reply(r, build_json(w->build));
	next_base(w);
}
