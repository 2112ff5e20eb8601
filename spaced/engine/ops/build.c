/* The beginning and the end of a build, and what cuts it short. */

#include <sys/param.h>

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "ipc/loop.h"
#include "proto/ctl.h"
#include "snapshot/accel.h"
#include "snapshot/folder.h"
#include "cell/template.h"
#include "sandbox/build_cache.h"
#include "sandbox/lifecycle.h"
#include "sandbox/stream.h"
#include "ops/building.h"

#define BUILDS_PER_CLIENT 4096
#define BUILDER_MEMORY	  GIB	 /* at least */
#define START_WAIT	  300000 /* milliseconds, with no upload under way */
#define LIMIT_GRACE	  30000	 /* for the builder to name the slow step */

/* Root has no section in the config. */
static const struct build_config root_limits = { 128 * GIB, 24 * 3600000 };
#define ROOT_TIMEOUT 3600000

/* What a builder is tied to if not to its client, so that no stop saves it. */
static const struct conn this_run;

static const struct build_config *
limits_of(const struct request *r)
{
	const struct client_config *client = request_client(r);

	return (client != NULL ? &client->build : &root_limits);
}

const struct error *
builds_lack_grant(const struct request *r)
{
	if (limits_of(r)->disk > 0)
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "client %s is not granted builds; have it given build: true in "
	    "spaced.yaml",
	    r->client));
}

const struct error *
building_lost(const struct sandbox *sb)
{
	return (error_new(ERROR_VM, "its builder was %s: %s",
	    sb->state == SANDBOX_PAUSED ? "halted" : "lost",
	    sb->reason != NULL ? sb->reason : "it rebooted"));
}

void
building_end(struct building *w)
{
	struct build *b = w->build;
	char client[NAME_SIZE], name[NAME_SIZE];

	if (w->builder != NULL) {
		w->builder->building = NULL;
		sandbox_destroy(w->builder, NO_UID, "its build has failed");
	}
	if (w->error != NULL) {
		if (!w->is_own_fault)
			transcript_say(&b->log, "%s", w->error->text);
		b->reason = xstrdup(transcript_last(&b->log));
		b->state = BUILD_FAILED;
		b->ended = wall_ms();
		b->image_size = 0;
		json_array_clear(b->tags);
		if (build_image(b) == w->pin)
			templates_forget_image(w->pin);
		snapshot_replace(&b->snapshot, NULL);
		if (!b->is_removed)
			build_write(b);
	}
	audit_write("build", b->id, b->client, w->uid,
	    w->error != NULL ? w->error->text : NULL,
	    json_pack("{ss sO sb}", "template", b->name, "tags", b->tags, "ok",
		w->error == NULL));
	for (size_t i = 0; i < w->nbases; i++)
		fd_close(&w->bases[i].fd);
	loop_free(&w->limit);
	loop_free(&w->look);
	worker_stop(&w->worker);
	snapshot_release(w->cache);
	buf_free(&w->args);
	free(w->error);
	free(w);
	b->work = NULL;
	b->is_past_builder = 0;
	strlcpy(client, b->client, sizeof(client));
	strlcpy(name, b->name, sizeof(name));
	if (b->is_removed)
		build_remove(b);
	builds_trim(client, name);
}

/* A build that has started finds out by the failure of what it waits for. */
void
build_abort(struct build *b, const struct error *error)
{
	struct building *w = b->work;

	error_keep(&w->error, error);
	if (b->state == BUILD_WAITING || w->awaits_template)
		building_end(w);
	else if (w->builder != NULL)
		sandbox_destroy(w->builder, NO_UID, error->text);
}

static void
on_limit(int fd UNUSED, short what UNUSED, void *arg)
{
	struct building *w = arg;
	int64_t left = w->deadline + LIMIT_GRACE - monotonic_ms();
	int is_waiting = w->build->state == BUILD_WAITING;
	char limit[UNITS_SIZE];

	if (left <= 0)
		build_abort(w->build,
		    error_new(ERROR_TIMEOUT, "it ran past its time limit, %s",
			units_format_duration(limit, w->timeout)));
	else if (is_waiting && w->builder != NULL &&
	    w->builder->uses == w->uses && !stream_is_in_use(w->builder))
		build_abort(w->build,
		    error_new(ERROR_TIMEOUT, "its client never started it"));
	else {
		w->uses = w->builder != NULL ? w->builder->uses : 0;
		loop_add(w->limit, is_waiting ? MIN(left, START_WAIT) : left);
	}
}

static void
on_look(int fd UNUSED, short what UNUSED, void *arg)
{
	struct building *w = arg;

	if (w->awaits_template)
		building_make_template(w);
	else if (w->builder == NULL && w->build->state == BUILD_WAITING)
		building_end(w);
	else if (w->builder != NULL && w->builder->building != NULL &&
	    w->builder->state > SANDBOX_RUNNING)
		build_abort(w->build, building_lost(w->builder));
}

/* A builder that no operation occupies may be freed at any time once it ends.
 */
void
build_review(struct sandbox *sb)
{
	struct building *w = sb->building;

	if (w == NULL || sb->state <= SANDBOX_RUNNING)
		return;
	if (sb->state == SANDBOX_ENDED && w->op == NULL) {
		error_keep(&w->error, building_lost(sb));
		w->builder = NULL;
		sb->building = NULL;
	}
	loop_add(w->look, 0);
}

const struct error *
build_forbids(const struct request *r)
{
	if (r->sandbox->building == NULL || r->type == CTL_BUILD_START ||
	    r->type == CTL_SHOW || r->type == CTL_CONSOLE ||
	    r->type == CTL_DESTROY ||
	    ((r->type == CTL_PUT || r->type == CTL_FILES) &&
		r->sandbox->building->build->state == BUILD_WAITING))
		return (NULL);
	return (error_new(ERROR_WRONG_STATE,
	    "sandbox %s is a builder, which takes only its build's files",
	    r->sandbox->id));
}

/* The API has one field for templates and snapshots. */
static const struct error *
check_name(const struct request *r, const struct reference *ref)
{
	const struct snapshot *s;
	const struct build *b;
	size_t count = 0;

	if (!reference_is_new_name(ref->name))
		return (error_new(ERROR_INVALID,
		    "a template's name has up to %zu small letters, digits, "
		    "'.', '_' and '-'",
		    BUILT_NAME_MAX));
	if (ref->tag[0] != '\0' && !reference_is_new_tag(ref->tag))
		return (error_new(ERROR_INVALID,
		    "the tag %s is like a build's id; choose another",
		    ref->tag));
	if (strcmp(ref->name, "base") == 0 ||
	    strcmp(ref->name, "default") == 0 ||
	    (config_template(config, ref->name) != NULL &&
		request_may_use(r, ref->name)))
		return (error_new(ERROR_INVALID,
		    "the name %s is that of a template of the config; choose "
		    "another",
		    ref->name));
	TAILQ_FOREACH(s, &snapshots, entry)
		if (s->listed && strcmp(s->name, ref->name) == 0 &&
		    strcmp(s->client, r->client) == 0)
			return (error_new(ERROR_INVALID,
			    "the name %s is taken by snapshot %s; choose "
			    "another, or forget that one",
			    ref->name, s->id));
	TAILQ_FOREACH(b, &builds, entry)
		count += strcmp(b->client, r->client) == 0;
	if (count >= BUILDS_PER_CLIENT)
		return (error_new(ERROR_DENIED,
		    "a client has %d builds at most; remove some templates",
		    BUILDS_PER_CLIENT));
	return (NULL);
}

static const struct error *
choose_timeout(const struct request *r, uint64_t *timeout)
{
	uint64_t most = limits_of(r)->timeout;
	char limit[UNITS_SIZE];

	*timeout = attrs_number(&r->args, A_TIMEOUT, 0);
	if (*timeout == 0)
		*timeout = request_client(r) != NULL ? most : ROOT_TIMEOUT;
	if (*timeout <= most)
		return (NULL);
	return (
	    error_new(ERROR_DENIED, "a build of client %s may take %s at most",
		r->client, units_format_duration(limit, most)));
}

/* Sets all but the sizes. */
static const struct error *
describe_builder(struct machine *m)
{
	const struct pin *image = settings_pin(BUILDER_IMAGE, PIN_IMAGE_TYPE);
	const struct pin *kernel = settings_pin(PIN_KERNEL, "");
	const struct pin *initramfs = settings_pin(PIN_INITRAMFS, "");

	*m = (struct machine){ .accel = accel_wanted(),
		.kernel = kernel->number,
		.initramfs = initramfs->number,
		.image = image->number };
	if (image->number == 0 || kernel->number == 0 || initramfs->number == 0)
		return (error_new(ERROR_FAILED,
		    "this host has no image to build in; run spaceimg build "
		    "default, and then spacectl reload"));
	return (accel_trouble());
}

/* The disk was made over one image, and at one size. */
static struct snapshot *
usable_cache(const char *client, const struct machine *m)
{
	struct snapshot *s = build_cache(client);

	if (s == NULL || s->machine.image != m->image ||
	    s->machine.disk != m->disk || folder_inspect(s, 1) != NULL)
		return (NULL);
	return (s);
}

static json_t *
tags_requested(const struct request *r, const struct reference *ref)
{
	json_t *tags = json_array();

	if (ref->tag[0] != '\0')
		json_array_append_new(tags, json_string(ref->tag));
	ATTR_FOREACH(a, &r->args, A_BUILD_TAG)
		if (strcmp(a.value, ref->tag) != 0)
			json_array_append_new(tags, json_string(a.value));
	if (json_array_size(tags) == 0)
		json_array_append_new(tags, json_string(BUILT_TAG));
	return (tags);
}

/* The request is answered with the builder, once that has booted. */
static void
begin(struct request *r, const struct reference *ref, struct machine *m,
    uint64_t timeout)
{
	struct snapshot *cache, *start;
	json_t *tags = tags_requested(r, ref);
	char template[NAME_SIZE] = BUILT_PREFIX;
	uint64_t sizes[SIZES];
	struct building *w;
	struct sandbox *sb;

	strlcat(template, ref->name, sizeof(template));
	shape_of_build(r, sizes);
	m->cpus = sizes[SIZE_CPUS];
	m->memory = MAX(sizes[SIZE_MEMORY], BUILDER_MEMORY);
	m->disk = limits_of(r)->disk;
	cache = usable_cache(r->client, m);
	start = snapshot_new(template, m, NULL);
	start->is_disk_only = 1;
	strlcpy(start->image, BUILDER_IMAGE, sizeof(start->image));
	start->layer = cache != NULL ? layer_use(cache->layer) : NULL;
	sb = create_from(r, start);
	snapshot_release(start);
	if (sb == NULL) {
		json_decref(tags);
		return;
	}
	if (sb->tie == NULL)
		sb->tie = &this_run;
	w = sb->building = xcalloc(1, sizeof(*w));
	*w = (struct building){ build_new(sb->id, sb->client, ref->name), sb,
		.uid = sb->uid, timeout, monotonic_ms() + timeout,
		loop_timer(on_limit, w), loop_timer(on_look, w),
		.pin = token_make() };
	loop_add(w->limit, MIN(timeout + LIMIT_GRACE, START_WAIT));
	w->build->work = w;
	w->build->tags = tags;
	w->build->groups = json_incref(sb->groups);
	memcpy(w->build->sizes, sizes, sizeof(sizes));
	build_write(w->build);
}

void
build_request(struct request *r)
{
	const struct pin *pin = settings_pin(BUILDER_IMAGE, PIN_IMAGE_TYPE);
	const struct error *error;
	struct reference ref;
	struct machine m;
	uint64_t timeout;

	reference_parse(&ref, attrs_string(&r->args, A_TEMPLATE));
	if ((error = builds_lack_grant(r)) != NULL ||
	    (error = check_name(r, &ref)) != NULL ||
	    (error = choose_timeout(r, &timeout)) != NULL ||
	    (error = shape_check_sizes(r, BUILT_PREFIX)) != NULL ||
	    (error = create_is_barred()) != NULL ||
	    (error = describe_builder(&m)) != NULL)
		request_fail(r, error);
	else if (!pin->is_kept)
		reload_await_pin(r, pin->number);
	else
		begin(r, &ref, &m, timeout);
}

void
builds_retry(void)
{
	struct build *b;

	TAILQ_FOREACH(b, &builds, entry)
		if (b->work != NULL && b->work->awaits_template)
			loop_add(b->work->look, 0);
}
