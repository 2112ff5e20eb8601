/* Requests about built templates and their tags.  A template's id is its name.
 */

#include <bsd/string.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"
#include "base/util.h"
#include "proto/ctl.h"
#include "page.h"
#include "route.h"
#include "sandboxes.h"
#include "templates.h"

/* An id is twelve hex digits, as the last group of a UUID is. */
#define UUID_START "00000000-0000-4000-8000-"

json_t *
template_build_id(const char *id)
{
	return (json_sprintf(UUID_START "%s", id));
}

const char *
template_parse_build_id(const char *uuid)
{
	const char *id = uuid + strnlen(uuid, strlen(UUID_START));

	return (strncmp(uuid, UUID_START, strlen(UUID_START)) == 0 &&
		    text_is_name(id) && !reference_is_new_tag(id) ?
		id :
		NULL);
}

int
template_parse(struct reference *ref, const char *text)
{
	const char *slash = strchr(text, '/'), *id;

	if (reference_parse(ref, slash != NULL ? slash + 1 : text) == -1)
		return (-1);
	for (char *s = ref->name; *s != '\0'; s++)
		*s = tolower((unsigned char)*s);
	if ((id = template_parse_build_id(ref->tag)) != NULL)
		memmove(ref->tag, id, strlen(id) + 1);
	return (0);
}

const char *
template_format(char text[REFERENCE_SIZE], const struct reference *ref)
{
	snprintf(text, REFERENCE_SIZE, "%s%s%s", ref->name,
	    ref->tag[0] != '\0' ? ":" : "", ref->tag);
	return (text);
}

int
template_named(struct exchange *x, struct reference *ref, const char *text,
    unsigned int status)
{
	if (text != NULL && template_parse(ref, text) == 0)
		return (0);
	exchange_fail(x, status,
	    "no such template: one is named NAME or NAME:TAG, in letters, "
	    "digits, '.', '_' and '-', with up to %zu for the name",
	    BUILT_NAME_MAX);
	return (-1);
}

void
template_add_tags(const struct exchange *x, struct buf *args)
{
	const char *colon;
	json_t *tag;
	size_t i;

	/* A tag may come with its template's name. */
	json_array_foreach(json_object_get(x->request, "tags"), i, tag) {
		colon = strchr(json_string_value(tag), ':');
		attr_add_string(args, A_BUILD_TAG,
		    colon != NULL ? colon + 1 : json_string_value(tag));
	}
}

const char *
template_build_status(const json_t *build)
{
	return (record_is(build, "state", "failed") ?
		"error" :
		record_text(build, "state"));
}

static int
has_tag(const json_t *build, const char *wanted)
{
	return (record_list_has(json_object_get(build, "tags"), wanted));
}

static json_t *
build_json(const struct exchange *x UNUSED, json_t *build)
{
	const char *ended = route_text(build, "ended");

	return (json_pack("{so ss ss ss ss* sI sI sI ss sO}", "buildID",
	    template_build_id(record_text(build, "id")), "status",
	    template_build_status(build), "createdAt",
	    record_text(build, "created"), "updatedAt",
	    ended != NULL ? ended : record_text(build, "created"), "finishedAt",
	    ended, "cpuCount", (json_int_t)record_number(build, "cpus"),
	    "memoryMB", (json_int_t)(record_number(build, "memory") / MIB),
	    "diskSizeMB", (json_int_t)(record_number(build, "disk") / MIB),
	    "envdVersion", ENVD_VERSION, "tags",
	    json_object_get(build, "tags")));
}

/* The build that a create would take; or else NULL. */
static json_t *
default_build(const json_t *builds)
{
	json_t *build;
	size_t i;

	json_array_foreach(builds, i, build)
		if (record_is(build, "state", "ready") &&
		    has_tag(build, BUILT_TAG))
			return (build);
	return (NULL);
}

/* template is {"id", "created", "builds"}.  Nobody counts its sandboxes. */
static json_t *
template_json(const struct exchange *x, json_t *template)
{
	json_t *builds = json_object_get(template, "builds");
	json_t *newest = json_array_get(builds, json_array_size(builds) - 1);
	json_t *usual = default_build(builds);
	json_t *value = build_json(x, usual != NULL ? usual : newest);
	const char *name = record_text(template, "id");

	json_object_update_new(value,
	    json_pack("{ss s[s] s[s] sb sb ss sn sn si sI ss so*}",
		"templateID", name, "names", name, "aliases", name, "public", 0,
		"isDefault", 0, "createdAt", record_text(template, "created"),
		"createdBy", "lastSpawnedAt", "spawnCount", 0, "buildCount",
		(json_int_t)json_array_size(builds), "buildStatus",
		template_build_status(newest), "defaultBuild",
		usual != NULL ? build_json(x, usual) : NULL));
	return (value);
}

/* A new array of what template_json() takes. */
static json_t *
group_by_name(json_t *builds)
{
	json_t *named = json_object(), *list = json_array(), *build, *template;
	const char *name;
	size_t i;

	json_array_foreach(builds, i, build) {
		name = record_text(build, "name");
		if ((template = json_object_get(named, name)) == NULL) {
			template = json_pack("{ss ss s[]}", "id", name,
			    "created", record_text(build, "created"), "builds");
			json_object_set(named, name, template);
			json_array_append_new(list, template);
		}
		json_array_append(json_object_get(template, "builds"), build);
	}
	json_decref(named);
	return (list);
}

static void
on_all_listed(struct exchange *x, json_t *builds)
{
	page_reply(x, group_by_name(builds), template_json);
}

static void
list(struct exchange *x)
{
	engine_ask(x, CTL_BUILDS, &(struct buf){ 0 }, on_all_listed);
}

/* Have fn get the builds of the template that is the subject. */
static void
ask_builds(struct exchange *x, answer_fn *fn)
{
	struct buf args = { 0 };
	struct reference ref;

	if (template_named(x, &ref, x->subject, 404) == -1)
		return;
	attr_add_string(&args, A_TEMPLATE, ref.name);
	engine_ask(x, CTL_BUILDS, &args, fn);
}

/* Returns whether there are none, with the exchange failed. */
static int
is_unknown(struct exchange *x, const json_t *builds)
{
	if (json_array_size(builds) == 0)
		exchange_fail(x, 404, "no such template: %.128s", x->subject);
	return (json_array_size(builds) == 0);
}

static void
on_shown(struct exchange *x, json_t *builds)
{
	json_t *templates = group_by_name(builds);

	if (!is_unknown(x, builds))
		exchange_reply(
		    x, 200, template_json(x, json_array_get(templates, 0)));
	json_decref(templates);
}

static void
show(struct exchange *x)
{
	ask_builds(x, on_shown);
}

/* People build unless it exists, so builds that have failed do not count. */
static void
on_alias_sought(struct exchange *x, json_t *builds)
{
	struct reference ref;
	json_t *build;
	size_t i;

	template_parse(&ref, x->subject);
	json_array_foreach(builds, i, build)
		if (!record_is(build, "state", "failed") &&
		    (ref.tag[0] == '\0' || has_tag(build, ref.tag) ||
			record_is(build, "id", ref.tag))) {
			exchange_reply(x, 200,
			    json_pack("{ss sb}", "templateID", ref.name,
				"public", 0));
			return;
		}
	is_unknown(x, NULL);
}

static void
show_alias(struct exchange *x)
{
	if (sandbox_template_is_granted(x, x->subject) ||
	    (strcmp(x->subject, "base") == 0 &&
		sandbox_template_is_granted(x, "default")))
		exchange_reply(x, 200,
		    json_pack(
			"{ss sb}", "templateID", x->subject, "public", 0));
	else
		ask_builds(x, on_alias_sought);
}

static int
has_any_tag(const json_t *build, const char *list)
{
	json_t *tag;
	size_t i;

	json_array_foreach(json_object_get(build, "tags"), i, tag)
		if (http_list_has(list, json_string_value(tag)))
			return (1);
	return (0);
}

static void
on_builds_listed(struct exchange *x, json_t *builds)
{
	const char *statuses = route_text(x->params, "statuses");
	const char *tags = route_text(x->params, "tags");
	json_t *wanted, *build;
	size_t i;

	if (is_unknown(x, builds))
		return;
	wanted = json_array();
	json_array_foreach(builds, i, build)
		if ((statuses == NULL ||
			http_list_has(
			    statuses, template_build_status(build))) &&
		    (tags == NULL || has_any_tag(build, tags)))
			json_array_append(wanted, build);
	page_reply(x, wanted, build_json);
}

static void
list_builds(struct exchange *x)
{
	ask_builds(x, on_builds_listed);
}

/* A tag that no ready build has is shown with the newest that is to have it. */
static void
on_tags_listed(struct exchange *x, json_t *builds)
{
	json_t *holders, *list, *build, *tag;
	const char *name;
	size_t i, j;

	if (is_unknown(x, builds))
		return;
	holders = json_object();
	json_array_foreach(builds, i, build)
		json_array_foreach(json_object_get(build, "tags"), j, tag)
			if (!record_is(build, "state", "failed") &&
			    !record_is(json_object_get(
					   holders, json_string_value(tag)),
				"state", "ready"))
				json_object_set(
				    holders, json_string_value(tag), build);
	list = json_array();
	json_object_foreach(holders, name, build)
		json_array_append_new(list,
		    json_pack("{ss so ss}", "tag", name, "buildID",
			template_build_id(record_text(build, "id")),
			"createdAt", record_text(build, "created")));
	json_decref(holders);
	exchange_reply(x, 200, list);
}

static void
list_tags(struct exchange *x)
{
	ask_builds(x, on_tags_listed);
}

static void
on_tagged(struct exchange *x, json_t *build)
{
	exchange_reply(x, 201,
	    json_pack("{sO so}", "tags", json_object_get(x->request, "tags"),
		"buildID", template_build_id(record_text(build, "id"))));
}

static void
change_tags(struct exchange *x)
{
	int removes = strcmp(x->method, "DELETE") == 0;
	char text[REFERENCE_SIZE];
	struct buf args = { 0 };
	struct reference ref;

	if (template_named(x, &ref,
		route_text(x->request, removes ? "name" : "target"), 400) == -1)
		return;
	attr_add_string(&args, A_TEMPLATE, template_format(text, &ref));
	attr_add_number(&args, A_CANCEL, removes);
	template_add_tags(x, &args);
	engine_ask(x, CTL_TEMPLATE_TAG, &args,
	    removes ? sandbox_reply_nothing : on_tagged);
}

static void
on_doomed(struct exchange *x, json_t *builds)
{
	char text[REFERENCE_SIZE];
	struct buf args = { 0 };
	struct reference ref;

	if (json_array_size(builds) == 0) {
		snapshot_forget(x);
		return;
	}
	template_parse(&ref, x->subject);
	attr_add_string(&args, A_TEMPLATE, template_format(text, &ref));
	engine_ask(x, CTL_TEMPLATE_REMOVE, &args, sandbox_reply_nothing);
}

/* To E2B a snapshot is a template too.  Its name may have capitals. */
static void
remove_template(struct exchange *x)
{
	if (strpbrk(x->subject, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != NULL)
		snapshot_forget(x);
	else
		ask_builds(x, on_doomed);
}

#define PLAIN 0, DIALECT_REST

const struct route template_routes[] = {
	{ "GET", "/v2/templates", list, PLAIN, NULL, PAGE_PARAMS },
	{ "GET", "/templates", list, PLAIN, NULL, "" },
	{ "GET", "/v2/templates/*", show, PLAIN },
	{ "GET", "/templates/aliases/*", show_alias, PLAIN },
	{ "GET", "/templates/*/builds", list_builds, PLAIN, NULL,
	    "statuses:s tags:s " PAGE_PARAMS },
	{ "GET", "/templates/*/tags", list_tags, PLAIN },
	{ "POST", "/templates/tags", change_tags, PLAIN, "target:s tags:l" },
	{ "DELETE", "/templates/tags", change_tags, PLAIN, "name:s tags:l" },
	{ "DELETE", "/templates/*", remove_template, PLAIN },
	{ 0 },
};
