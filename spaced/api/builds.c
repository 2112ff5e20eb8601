/*
 * The requests that make up a build.  Its files go straight to its builder, and
 * its steps pass to that as they came, but for the base.
 */

#include <bsd/string.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/units.h"
#include "base/util.h"
#include "config/config.h"
#include "proto/ctl.h"
#include "keys.h"
#include "route.h"
#include "sandboxes.h"
#include "templates.h"

#define E2B_BASE     "e2bdev/base"
#define HASH_MAX     128
#define STEPS_MAX    1000
#define LOG_PAGE     100
#define UPLOAD_VALID 3600 /* seconds */

/* The SDKs start from this unless told otherwise.  Here it is the default
 * image. */
static int
is_e2b_base(const char *image)
{
	return (strcmp(image, E2B_BASE) == 0 ||
	    strcmp(image, E2B_BASE ":latest") == 0);
}

static json_t *
oldest_waiting(json_t *builds)
{
	json_t *build;
	size_t i;

	json_array_foreach(builds, i, build)
		if (record_is(build, "state", "waiting"))
			return (build);
	return (NULL);
}

static json_t *
with_id(json_t *builds, const char *id)
{
	json_t *build;
	size_t i;

	json_array_foreach(builds, i, build)
		if (record_is(build, "id", id))
			return (build);
	return (NULL);
}

static const char *
name_requested(const struct exchange *x)
{
	return (record_text_or(
	    x->request, "name", route_text(x->request, "alias")));
}

/*
 * A request for an upload names only the template.  So if another build of it
 * is waiting for files, this one's templateID names the build too.
 */
static void
on_begun_listed(struct exchange *x, json_t *builds)
{
	json_t *build = with_id(builds, x->detail);
	const char *name = record_text(build, "name");

	if (build == NULL) {
		exchange_fail(x, 409, "its template was removed meanwhile");
		return;
	}
	exchange_reply(x, 202,
	    json_pack("{so so sb s[s] s[s] sO}", "templateID",
		build == oldest_waiting(builds) ?
		    json_string(name) :
		    json_sprintf("%s:%s", name, x->detail),
		"buildID", template_build_id(x->detail), "public", 0, "names",
		name, "aliases", name, "tags", json_object_get(build, "tags")));
}

static void
on_begun(struct exchange *x, json_t *builder)
{
	struct buf args = { 0 };

	x->detail = xstrdup(record_text(builder, "id"));
	attr_add_string(&args, A_TEMPLATE, record_text(builder, "template"));
	engine_ask(x, CTL_BUILDS, &args, on_begun_listed);
}

static void
add_size(const struct exchange *x, struct buf *args, const char *field,
    uint32_t key, uint64_t unit)
{
	if (record_number(x->request, field) > 0)
		attr_add_number(
		    args, key, record_number(x->request, field) * unit);
}

/* A sandbox's disk holds only what it writes, so all of it is free at first. */
static void
begin(struct exchange *x)
{
	char text[REFERENCE_SIZE];
	struct buf args = { 0 };
	struct reference ref;

	if (template_named(x, &ref, name_requested(x), 400) == -1)
		return;
	attr_add_string(&args, A_TEMPLATE, template_format(text, &ref));
	template_add_tags(x, &args);
	add_size(x, &args, "cpuCount", A_CPUS, 1);
	add_size(x, &args, "memoryMB", A_MEMORY_SIZE, MIB);
	if (record_number(x->request, "minFreeDiskMb") * MIB > TEMPLATE_DISK)
		add_size(x, &args, "minFreeDiskMb", A_DISK_SIZE, MIB);
	engine_ask(x, CTL_BUILD, &args, on_begun);
}

/* A proxy in front of the API may have taken the TLS off. */
static const char *
scheme(const struct exchange *x)
{
	const char *forwarded = exchange_field(x, "X-Forwarded-Proto");

	return (exchange_has_tls() ||
		    (forwarded != NULL && strcmp(forwarded, "https") == 0) ?
		"https" :
		"http");
}

static json_t *
upload_url(const struct exchange *x, const char *builder)
{
	char *path = xasprintf(BUILDER_WORK "/upload-%s", x->detail);
	char *before = xasprintf("%s:write:root:", path);
	char *after = xasprintf(":%" PRId64, wall_ms() / 1000 + UPLOAD_VALID);
	char *signature = keys_sign(x->client, builder, before, after);
	struct buf escaped = { 0 };
	json_t *url;

	for (const char *p = signature; *p != '\0' && *p != '='; p++)
		buf_add(&escaped, *p == '+' ? "%2B" : p, *p == '+' ? 3 : 1);
	url = json_sprintf("%s://%s/"
			   "files?path=%s&username=root&signature_expiration=%"
			   "s&signature=%.*s",
	    scheme(x), x->authority, path, after + 1, (int)escaped.len,
	    escaped.data);
	buf_free(&escaped);
	free(signature);
	free(after);
	free(before);
	free(path);
	return (url);
}

/* The hash is the client's word, so no upload is ever used for another build.
 */
static void
on_uploader_sought(struct exchange *x, json_t *builds)
{
	struct reference ref;
	json_t *build;

	template_parse(&ref, x->subject);
	build = ref.tag[0] != '\0' ? with_id(builds, ref.tag) :
				     oldest_waiting(builds);
	if (!record_is(build, "state", "waiting"))
		exchange_fail(
		    x, 404, "no build of %s is waiting for files", ref.name);
	else
		exchange_reply(x, 201,
		    json_pack("{sb so*}", "present", 0, "url",
			upload_url(x, record_text(build, "id"))));
}

static int
is_hash(const char *s)
{
	size_t len = strlen(s);

	return (
	    len > 0 && len <= HASH_MAX && strspn(s, "0123456789abcdef") == len);
}

static void
offer_upload(struct exchange *x)
{
	struct buf args = { 0 };
	struct reference ref;

	if (!is_hash(x->detail))
		exchange_fail(x, 400, "a hash is written in hex digits");
	else if (template_named(x, &ref, x->subject, 404) == 0) {
		attr_add_string(&args, A_TEMPLATE, ref.name);
		engine_ask(x, CTL_BUILDS, &args, on_uploader_sought);
	}
}

/* The id of the build that the path names; or NULL, with the exchange failed.
 */
static const char *
build_named(struct exchange *x)
{
	const char *id = template_parse_build_id(x->detail);

	if (id == NULL)
		exchange_fail(x, 404, "no such build: %.64s", x->detail);
	return (id);
}

/* These return -1 with the exchange failed. */
static int
check_steps(struct exchange *x)
{
	static const char *const types[] = { "RUN", "COPY", "ENV", "WORKDIR",
		"USER" };
	json_t *steps = json_object_get(x->request, "steps"), *step;
	size_t i, type;

	if (json_array_size(steps) > STEPS_MAX)
		exchange_fail(
		    x, 400, "a build has %d steps at most", STEPS_MAX);
	json_array_foreach(steps, i, step) {
		if (x->answered ||
		    route_check(x, step,
			"type:s args:l force:b filesHash:s forceUpload:b "
			"resolveSymlinks:b gzip:b") == -1)
			break;
		for (type = 0; type < nitems(types); type++)
			if (record_is(step, "type", types[type]))
				break;
		if (type == nitems(types))
			exchange_fail(x, 501,
			    "a step of type \"%.64s\" is not supported by "
			    "spaced",
			    record_text(step, "type"));
	}
	return (x->answered ? -1 : 0);
}

static int
choose_base(struct exchange *x, struct buf *args)
{
	const char *image = route_text(x->request, "fromImage");
	const char *local = route_text(x->request, "fromTemplate");
	char text[REFERENCE_SIZE];
	struct reference ref;

	if ((image == NULL) == (local == NULL)) {
		exchange_fail(x, 400, "give either fromImage or fromTemplate");
		return (-1);
	}
	if (image != NULL)
		local = is_e2b_base(image) ? "base" :
					     reference_built_name(image);
	if (local == NULL)
		return (json_object_set_new(
		    x->request, "from", json_string(image)));
	if (template_named(x, &ref,
		strcmp(local, "base") == 0 ? "default" : local, 400) == -1)
		return (-1);
	attr_add_string(args, A_BASE, template_format(text, &ref));
	return (json_object_set_new(
	    x->request, "from", json_sprintf(BUILT_PREFIX "%s", text)));
}

static void
on_started(struct exchange *x, json_t *build UNUSED)
{
	exchange_reply(x, 202, NULL);
}

static void
start(struct exchange *x)
{
	const char *id = build_named(x);
	struct buf args = { 0 };
	char *steps;

	if (id == NULL)
		return;
	if (json_is_object(json_object_get(x->request, "fromImageRegistry"))) {
		exchange_fail(x, 501,
		    "fromImageRegistry is not supported by spaced, where no "
		    "secret enters a guest; give the registry a credential in "
		    "one of the client's default groups");
		return;
	}
	if (check_steps(x) == -1 || choose_base(x, &args) == -1)
		return;
	if ((steps = json_dumps(x->request, JSON_COMPACT)) == NULL)
		fatalx("out of memory");
	attr_add_string(&args, A_SANDBOX, id);
	attr_add_number(&args, A_SETUP, 1);
	attr_add_string(&args, A_ARG, "steps");
	builder_add_text(&args, steps);
	free(steps);
	engine_ask(x, CTL_BUILD_START, &args, on_started);
}

static json_t *
reason_json(const json_t *build)
{
	json_int_t step = record_number_or(build, "step", -1);

	if (!record_is(build, "state", "failed"))
		return (NULL);
	return (json_pack("{ss so}", "message", record_text(build, "reason"),
	    "step",
	    step > 0 ? json_sprintf("%" JSON_INTEGER_FORMAT, step) :
		       json_string(step == 0 ? "base" : "finalize")));
}

static void
on_status(struct exchange *x, json_t *build)
{
	json_t *entries = json_array(), *texts = json_array(), *line;
	size_t i;

	json_array_foreach(json_object_get(build, "log"), i, line) {
		json_array_append(texts, json_object_get(line, "text"));
		json_array_append_new(entries,
		    json_pack("{ss ss ss}", "timestamp",
			record_text(line, "time"), "level", "info", "message",
			record_text(line, "text")));
	}
	exchange_reply(x, 200,
	    json_pack("{ss ss ss so so so*}", "templateID",
		record_text(build, "name"), "buildID", x->detail, "status",
		template_build_status(build), "logs", texts, "logEntries",
		entries, "reason", reason_json(build)));
}

static void
show_status(struct exchange *x)
{
	const char *offset = route_text(x->params, "logsOffset");
	const char *limit = route_text(x->params, "limit"), *id;
	uint64_t after = 0, count = LOG_PAGE;
	char text[REFERENCE_SIZE];
	struct buf args = { 0 };
	struct reference ref;

	if ((id = build_named(x)) == NULL ||
	    template_named(x, &ref, x->subject, 404) == -1)
		return;
	if ((offset != NULL &&
		units_parse_number(offset, 0, INT32_MAX, &after)) ||
	    (limit != NULL && units_parse_number(limit, 1, LOG_PAGE, &count))) {
		exchange_fail(x, 400,
		    "logsOffset is a number, and limit one up to %d", LOG_PAGE);
		return;
	}
	strlcpy(ref.tag, id, sizeof(ref.tag));
	attr_add_string(&args, A_TEMPLATE, template_format(text, &ref));
	attr_add_number(&args, A_AFTER, after);
	attr_add_number(&args, A_COUNT, count);
	engine_ask(x, CTL_BUILD_LOG, &args, on_status);
}

#define PLAIN 0, DIALECT_REST

/* A create may ask for any size within its client's max, so no template has
 * one. */
const struct route build_routes[] = {
	{ "POST", "/v3/templates", begin, PLAIN,
	    "name:s alias:s tags:l cpuCount:n memoryMB:n minFreeDiskMb:n "
	    "maxCpuCount:n maxMemoryMB:n" },
	{ "GET", "/templates/*/files/*", offer_upload, PLAIN },
	{ "POST", "/v2/templates/*/builds/*", start, PLAIN,
	    "fromImage:s fromTemplate:s fromImageRegistry:o steps:v force:b "
	    "startCmd:s readyCmd:s" },
	{ "GET", "/templates/*/builds/*/status", show_status, PLAIN, NULL,
	    "logsOffset:s limit:s" },
	{ 0 },
};
