/* Built templates as clients see them: by name and tag, and only their own. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "core/vmmd.h"
#include "cell/template.h"
#include "sandbox/build.h"
#include "sandbox/build_cache.h"
#include "sandbox/grants.h"
#include "sandbox/quota.h"
#include "ops/building.h"

#define LOG_PAGE 1000 /* lines */

static struct reference
reference_in(const struct request *r)
{
	struct reference ref;

	reference_parse(&ref, attrs_string(&r->args, A_TEMPLATE));
	return (ref);
}

/* Harbor takes "does not exist" to mean that a build is not ready yet. */
static const struct error *
unknown(const struct request *r, const struct reference *ref)
{
	const struct build *b = build_find(r->client, ref);

	if (build_latest(r->client, ref->name) == NULL &&
	    config_template(config, ref->name) != NULL &&
	    request_may_use(r, ref->name))
		return (error_new(ERROR_NOT_FOUND,
		    "template %s is the config's, and not a built one; see "
		    "templates in spaced.yaml(5)",
		    ref->name));
	if (build_latest(r->client, ref->name) == NULL)
		return (error_new(ERROR_NOT_FOUND,
		    "no such template%s%s: %s; see spacectl templates%s",
		    this_node.is_clustered ? " on node " : "",
		    this_node.is_clustered ? host.node : "", ref->name,
		    this_node.is_clustered ?
			", since a built one stays on its node" :
			""));
	return (error_new(ERROR_NOT_FOUND,
	    "tag '%s' does not exist for template '%s'%s; see spacectl "
	    "templates",
	    ref->tag[0] != '\0' ? ref->tag : BUILT_TAG, ref->name,
	    b == NULL			 ? "" :
		b->state == BUILD_FAILED ? ": that build failed" :
					   ": that build is under way"));
}

static const struct error *
find_ready(
    const struct request *r, const struct reference *ref, struct build **b)
{
	*b = build_find(r->client, ref);
	return (
	    *b == NULL || (*b)->state != BUILD_READY ? unknown(r, ref) : NULL);
}

const struct error *
built_template(struct build *b, const uint64_t sizes[SIZES],
    const struct error *refusal, const struct template **found)
{
	struct blueprint plan = { BUILT_PREFIX, { .pin = build_image(b) },
		b->has_setup, json_array(), b->snapshot,
		b->state != BUILD_READY };
	const struct error *error;
	json_t *group;
	size_t i;

	strlcat(plan.name, b->name, sizeof(plan.name));
	strlcpy(plan.shape.image, plan.name, sizeof(plan.shape.image));
	memcpy(plan.shape.sizes, sizes, sizeof(plan.shape.sizes));
	json_array_foreach(b->groups, i, group)
		if (b->has_setup &&
		    grants_include(b->client, json_string_value(group)))
			json_array_append(plan.groups, group);
	error = template_from(found, &plan, b->client, refusal);
	json_decref(plan.groups);

	/* A new kernel or VMM has called for a new snapshot. */
	if (error == NULL && b->state == BUILD_READY &&
	    memcmp(sizes, b->sizes, sizeof(b->sizes)) == 0 &&
	    (*found)->state == TEMPLATE_READY &&
	    (*found)->snapshot != b->snapshot) {
		snapshot_replace(&b->snapshot, (*found)->snapshot);
		build_write(b);
	}
	return (error);
}

int
built_is_meant(const struct request *r, const char *word)
{
	struct reference ref;

	reference_parse(&ref, word);
	if (ref.has_prefix || ref.tag[0] != '\0')
		return (1);
	if (config_template(config, word) != NULL && request_may_use(r, word))
		return (0);
	return (build_latest(r->client, word) != NULL ||
	    (!r->is_admin && builds_lack_grant(r) == NULL));
}

const struct error *
built_choose(const struct request *r, const struct template **found)
{
	const struct reference ref = reference_in(r);
	const struct error *error;
	uint64_t sizes[SIZES];
	struct build *b;

	if ((error = builds_lack_grant(r)) != NULL ||
	    (error = find_ready(r, &ref, &b)) != NULL ||
	    (error = shape_check_sizes(r, BUILT_PREFIX)) != NULL)
		return (error);
	if (attrs_count(&r->args, A_IMAGE) > 0)
		return (error_new(ERROR_INVALID,
		    "a built template has its own image; leave --image out"));
	for (enum size i = 0; i < SIZES; i++)
		sizes[i] = shape_size(r, i, b->sizes[i]);
	return (built_template(
	    b, sizes, quota_admit(r, 1, sizes[SIZE_MEMORY]), found));
}

static int
may_use_image(const struct request *r, const char *image)
{
	const struct client_config *client = request_client(r);

	if (client == NULL || strings_contain(&client->images, image) ||
	    settings_pin(image, PIN_IMAGE_TYPE)->number ==
		settings_pin(BUILDER_IMAGE, PIN_IMAGE_TYPE)->number)
		return (1);
	for (size_t i = 0; i < config->ntemplates; i++)
		if (strcmp(config->templates[i].image, image) == 0 &&
		    request_may_use(r, config->templates[i].name))
			return (1);
	return (0);
}

/* To a Dockerfile, no tag and "latest" are the same. */
const struct error *
built_base(
    const struct request *r, const char *word, uint64_t *number, int *is_kept)
{
	const struct template_config *tc;
	const struct pin *pin;
	struct reference ref;
	struct build *b;

	reference_parse(&ref, word);
	if (strcmp(ref.tag, "latest") == 0 &&
	    build_find(r->client, &ref) == NULL)
		ref.tag[0] = '\0';
	if (is_kept != NULL)
		*is_kept = 1;
	if (find_ready(r, &ref, &b) == NULL && b != NULL) {
		*number = build_image(b);
		return (NULL);
	}
	if (ref.tag[0] != '\0' || build_latest(r->client, ref.name) != NULL)
		return (unknown(r, &ref));
	pin = settings_pin(ref.name, PIN_IMAGE_TYPE);
	if (pin->number == 0 || !may_use_image(r, ref.name)) {
		if ((tc = config_template(config, ref.name)) == NULL ||
		    !request_may_use(r, ref.name))
			return (error_new(ERROR_NOT_FOUND,
			    "client %s has no image or template named %s",
			    r->client, ref.name));
		if (tc->setup.n > 0)
			return (error_new(ERROR_INVALID,
			    "no image has what the setup of template %s does; "
			    "start from localhost/%s, and repeat that",
			    ref.name, tc->image));
		pin = settings_pin(tc->image, PIN_IMAGE_TYPE);
	}
	if ((*number = pin->number) == 0)
		return (error_new(ERROR_NOT_FOUND, "%s", pin->reason));
	if (is_kept != NULL)
		*is_kept = pin->is_kept;
	return (NULL);
}

void
builds_request(struct request *r)
{
	int is_named = attrs_count(&r->args, A_TEMPLATE) > 0;
	struct reference ref = { 0 };
	json_t *list = json_array();
	const struct build *b;

	if (is_named)
		ref = reference_in(r);
	TAILQ_FOREACH(b, &builds, entry)
		if (is_named ? build_is_of(b, r->client, ref.name) :
			       !b->is_removed && request_may_see(r, b->client))
			json_array_append_new(list, build_json(b));
	request_reply(r, list);
}

/* Root may name any client's build by its id. */
static struct build *
find_visible(const struct request *r, const struct reference *ref)
{
	struct build *b = build_find(r->client, ref);

	if (b == NULL && r->is_admin)
		TAILQ_FOREACH(b, &builds, entry)
			if (build_is_of(b, b->client, ref->name) &&
			    strcmp(b->id, ref->tag) == 0)
				break;
	return (b);
}

void
build_log_request(struct request *r)
{
	const struct reference ref = reference_in(r);
	const struct build *b = find_visible(r, &ref);
	json_t *value;

	if (b == NULL) {
		request_fail(r, unknown(r, &ref));
		return;
	}
	value = build_json(b);

	/* It is not ready for its client before its record is durable. */
	if (b->work != NULL && b->state == BUILD_READY)
		json_object_set_new(value, "state", json_string("building"));
	json_object_set_new(value, "log",
	    transcript_json(&b->log, attrs_number(&r->args, A_AFTER, 0),
		attrs_number(&r->args, A_COUNT, LOG_PAGE)));
	request_reply(r, value);
}

void
template_tag_request(struct request *r)
{
	const struct reference ref = reference_in(r);
	json_t *tags = json_array(), *answer;
	const struct error *error = NULL;
	struct build *b = NULL;

	ATTR_FOREACH(a, &r->args, A_BUILD_TAG)
		json_array_append_new(tags, json_string(a.value));
	if (!attrs_number(&r->args, A_CANCEL, 0))
		error = find_ready(r, &ref, &b);
	else if (build_latest(r->client, ref.name) == NULL)
		error = unknown(r, &ref);
	if (error != NULL ||
	    (error = builds_retag(r->client, ref.name, tags, b)) != NULL) {
		json_decref(tags);
		request_fail(r, error);
		return;
	}
	answer = b != NULL ? build_json(b) : json_object();
	audit_write("template-tag", NULL, r->client, r->uid, NULL,
	    json_pack("{ss so so}", "template", ref.name, "tags", tags, "build",
		json_text(b != NULL ? b->id : NULL)));
	builds_trim(r->client, ref.name);
	request_promise(r, answer);
}

static int
is_doomed(
    const struct request *r, const struct reference *ref, const struct build *b)
{
	if (ref->tag[0] == '\0')
		return (build_is_of(b, r->client, ref->name));
	return (b == find_visible(r, ref));
}

static struct build *
next_doomed(const struct request *r, const struct reference *ref)
{
	struct build *b;

	TAILQ_FOREACH(b, &builds, entry)
		if (is_doomed(r, ref, b))
			break;
	return (b);
}

/* Sandboxes and snapshots that were made from a build keep its image. */
void
template_remove_request(struct request *r)
{
	const struct reference ref = reference_in(r);
	const struct error *error = NULL;
	json_t *gone = json_array();
	struct build *b;
	int has_work;

	while (error == NULL && (b = next_doomed(r, &ref)) != NULL) {
		json_array_append_new(gone, build_json(b));
		audit_write("template-remove", NULL, b->client, r->uid, NULL,
		    json_pack("{ss ss}", "template", b->name, "build", b->id));
		has_work = b->work != NULL && b->state != BUILD_READY;
		if ((error = build_remove(b)) == NULL && has_work)
			build_abort(b,
			    error_new(
				ERROR_FAILED, "its template was removed"));
	}
	if (json_array_size(gone) == 0)
		error = unknown(r, &ref);
	if (error != NULL)
		request_fail(r, error);
	else
		request_promise(r, json_incref(gone));
	json_decref(gone);
}

void
build_prune_request(struct request *r)
{
	const struct snapshot *cache = build_cache(r->client);
	const struct layer *l = cache != NULL ? cache->layer : NULL;
	const struct error *error;
	const struct build *b;
	uint64_t size = 0;

	for (; l != NULL; l = l->base)
		size += l->size;
	if ((error = build_cache_set(r->client, NULL)) != NULL) {
		request_fail(r, error);
		return;
	}
	TAILQ_FOREACH(b, &builds, entry)
		if (b->work != NULL && strcmp(b->client, r->client) == 0)
			b->work->is_pruned = 1;
	audit_write("build-prune", NULL, r->client, r->uid, NULL, NULL);
	request_promise(r, json_pack("{sI}", "freed", (json_int_t)size));
}
