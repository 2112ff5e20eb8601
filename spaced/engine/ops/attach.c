/*
 * Giving a new sandbox its volumes.  It starts from a snapshot that has the
 * disk of its template, or of the snapshot asked for, and the attachments.
 * That has no memory and so is booted, which also means that no program has
 * used a path before a volume is mounted there.
 */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "proto/volume.h"
#include "snapshot/attachment.h"
#include "snapshot/folder.h"
#include "cell/prepare.h"
#include "sandbox/history.h"
#include "sandbox/inspector.h"
#include "sandbox/volume.h"
#include "ops/ops.h"

/* A sandbox's attachments, in the order of their paths. */
struct plan {
	json_t *list;
	struct snapshot *contents[2 * VOLUMES_MAX];
};

struct attaching {
	struct snapshot *base, *start;
	size_t next; /* attachment to look at */
	snapshot_fn *fn;
	void *arg;
};

/* A folder comes before what is in it, and so is mounted first. */
static void
plan_add(struct plan *p, json_t *a, struct snapshot *contents)
{
	size_t i = json_array_size(p->list);

	for (; i > 0 &&
	     strcmp(record_text(json_array_get(p->list, i - 1), "path"),
		 record_text(a, "path")) > 0;
	     i--)
		p->contents[i] = p->contents[i - 1];
	p->contents[i] = contents;
	json_array_insert_new(p->list, i, a);
}

static json_t *
describe(const struct volume *v, const struct volume_spec *spec,
    const struct sandbox *sb)
{
	return (json_pack("{ss ss sI ss sb so* ss*}", "volume", v->id, "name",
	    v->name, "size", (json_int_t)v->size, "path", spec->path,
	    "read_only", spec->is_read_only, "user",
	    sb != NULL ? json_string(env_user(&sb->env)) : NULL, "writer",
	    sb != NULL && !spec->is_read_only ? sb->id : NULL));
}

static const struct error *
cannot_add(const struct plan *p, const struct volume *v,
    const struct volume_spec *spec)
{
	const struct sandbox *writer = volume_writer(v);
	const json_t *a;
	size_t i;

	json_array_foreach(p->list, i, a)
		if (record_is(a, "volume", v->id))
			return (error_new(ERROR_INVALID,
			    "volume %s is given twice", v->name));
	if (attachments_index(p->list, spec->path) != -1)
		return (error_new(ERROR_INVALID,
		    "two volumes are to be at %.512s", spec->path));
	if (writer == NULL || spec->is_read_only)
		return (NULL);
	return (error_new(ERROR_CONFLICT,
	    "volume %s has one writer at a time, and that is sandbox %s (%s); "
	    "destroy it first, or add :ro",
	    v->name, sandbox_title(writer),
	    sandbox_state_names[writer->state]));
}

/* A template's volumes are mounted first. */
static const struct error *
would_hide(const struct snapshot *base, const struct volume_spec *spec)
{
	const json_t *path;
	size_t i;

	json_array_foreach(base->mounts, i, path)
		if (json_is_string(path) &&
		    volume_path_is_within(json_string_value(path), spec->path))
			return (error_new(ERROR_INVALID,
			    "volume %s would hide the template's at %.512s",
			    spec->name, json_string_value(path)));
	return (NULL);
}

/*
 * The request's volumes, and private copies of those that base has at other
 * paths.  sb is NULL if the plan is only to be checked.
 */
static const struct error *
make_plan(struct plan *p, const struct request *r, const struct snapshot *base,
    const struct sandbox *sb)
{
	const struct error *error;
	struct volume_spec spec;
	const struct volume *v;
	json_t *a;
	size_t i;

	p->list = json_array();
	ATTR_FOREACH(given, &r->args, A_VOLUME) {
		volume_spec_parse(&spec, given.value);
		if ((v = volume_by_name(r->client, spec.name)) == NULL)
			return (volume_is_unknown(spec.name));
		if ((error = cannot_add(p, v, &spec)) != NULL ||
		    (error = would_hide(base, &spec)) != NULL)
			return (error);
		plan_add(p, describe(v, &spec, sb), v->contents);
	}
	json_array_foreach(base->attachments, i, a)
		if (attachments_index(p->list, record_text(a, "path")) == -1) {
			json_object_del(a = json_copy(a), "writer");
			json_object_set(a, "inherited", json_true());
			plan_add(p, a, base->contents[i]);
		}
	if (json_array_size(p->list) + base->machine.nvolumes <= VOLUMES_MAX)
		return (NULL);
	return (error_new(ERROR_INVALID,
	    "a sandbox has %d volumes at most, with those of its template or "
	    "snapshot",
	    VOLUMES_MAX));
}

int
attach_is_asked(const struct request *r)
{
	return (attrs_count(&r->args, A_VOLUME) > 0);
}

int
attach_must_wait(struct request *r)
{
	struct volume_spec spec;
	const struct volume *v;

	ATTR_FOREACH(given, &r->args, A_VOLUME) {
		volume_spec_parse(&spec, given.value);
		if ((v = volume_by_name(r->client, spec.name)) != NULL &&
		    (volume_await_writer(r, v) ||
			(!spec.is_read_only && inspector_await(r, v, 0))))
			return (1);
	}
	return (0);
}

/* Otherwise the copies in snapshots could add up to any size. */
static const struct error *
exceeds_grant(const struct request *r, const struct plan *p)
{
	const struct client_config *client = request_client(r);
	char granted[UNITS_SIZE];
	uint64_t total = 0;
	const json_t *a;
	size_t i;

	json_array_foreach(p->list, i, a)
		total += record_number(a, "size");
	if (client == NULL || total <= client->volumes)
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "client %s is granted volumes of %s in all, and this sandbox's "
	    "would "
	    "be more, with the copies that its snapshot has",
	    r->client, units_format_size(granted, client->volumes)));
}

const struct error *
attach_check(const struct request *r, const struct snapshot *base)
{
	const struct error *error;
	struct plan plan = { 0 };

	if (!attach_is_asked(r))
		return (NULL);
	if ((error = volumes_lack_grant(r)) == NULL &&
	    (error = make_plan(&plan, r, base, NULL)) == NULL)
		error = exceeds_grant(r, &plan);
	json_decref(plan.list);
	return (error);
}

static void advance(void *, const struct error *);

/* The volume, if that attachment is to read it as it is now; or NULL. */
static struct volume *
volume_at(const struct attaching *t, size_t i)
{
	const json_t *a = json_array_get(t->start->attachments, i);

	if (!record_flag(a, "read_only") || record_flag(a, "inherited"))
		return (NULL);
	return (volume_find(record_text(a, "volume")));
}

/* s is the writer's present state, or NULL if the volume itself has that. */
static void
on_writer_seen(void *arg, struct snapshot *s, const struct error *error)
{
	struct op *op = arg;
	struct attaching *t = op->arg;
	const struct volume *v = volume_at(t, t->next - 1);

	if (error == NULL && v != NULL)
		snapshot_replace(&t->start->contents[t->next - 1],
		    s != NULL ? volume_contents_in(v, s) : v->contents);
	op_done(op, error);
}

static void
see_writer(struct op *op)
{
	struct sandbox *sb = op->sandbox;

	if (sb->cell != NULL)
		history_take_disks(sb, SNAPSHOT_TEMPORARY, on_writer_seen, op);
	else
		on_writer_seen(op, sb->saved, NULL);
}

/* A reader gets what a volume holds now, which only its writer has. */
static void
advance(void *arg, const struct error *error)
{
	struct attaching *t = arg;
	const struct volume *v;
	struct sandbox *writer;
	size_t i;

	while (error == NULL && (i = t->next++) < t->start->machine.nattached) {
		if ((v = volume_at(t, i)) == NULL)
			continue;
		if ((writer = volume_writer(v)) != NULL &&
		    writer->created != 0) {
			op_then(op_submit(writer, OP_SYNC, NULL, see_writer),
			    advance, t);
			return;
		}
		snapshot_replace(&t->start->contents[i], v->contents);
	}
	t->start->layer = layer_use(t->base->layer);
	t->fn(t->arg, error == NULL ? t->start : NULL, error);
	snapshot_release(t->start);
	snapshot_release(t->base);
	free(t);
}

void
attach(struct sandbox *sb, const struct request *r, struct snapshot *base,
    snapshot_fn *fn, void *arg)
{
	struct attaching *t = xcalloc(1, sizeof(*t));
	struct snapshot *s = history_describe(
	    sb, SNAPSHOT_TEMPORARY, base, base->origin);
	const struct error *error;
	struct plan plan = { 0 };

	make_plan(&plan, r, base, sb);
	s->is_disk_only = 1;
	resize_renew_agent(&s->machine);
	strlcpy(s->parent, snapshot_is_public(base) ? base->id : "",
	    sizeof(s->parent));
	attachments_set(s, plan.list);
	for (size_t i = 0; i < json_array_size(plan.list); i++) {
		snapshot_replace(&s->contents[i], plan.contents[i]);
		sb->is_writer |= record_is(
		    json_array_get(plan.list, i), "writer", sb->id);
	}
	sb->volumes = plan.list;
	*t = (struct attaching){ snapshot_hold(base), s, 0, fn, arg };

	/* The two will share a layer, which only one of them may index. */
	if ((error = folder_inspect(base, 1)) == NULL &&
	    prepare_is_needed(base, PREPARE_DISK))
		prepare(base, PREPARE_DISK, advance, t);
	else
		advance(t, error);
}
