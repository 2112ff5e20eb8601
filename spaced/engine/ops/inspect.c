/* diff and cp --at: from a request to the disks that an inspector is given. */

#include <stdlib.h>
#include <string.h>

#include "proto/agent.h"
#include "proto/ctl.h"
#include "proto/volume.h"
#include "core/mask.h"
#include "snapshot/attachment.h"
#include "store/fetch.h"
#include "sandbox/history.h"
#include "sandbox/inspector.h"
#include "sandbox/steps.h"
#include "sandbox/stream.h"
#include "ops/ops.h"

#define UNFLUSHED                                                          \
	"the guest was halted or did not answer, so it did not flush its " \
	"disk, and its last writes may be missing"

struct inspection {
	struct request *request;
	char sandbox[ID_SIZE], client[NAME_SIZE];
	unsigned int count;
	struct snapshot *sides[2]; /* held; the earlier first */
	struct op *op;		   /* while the sandbox is being snapshotted */
	json_t *left_out; /* the paths of volumes that the inspector lacks */
};

static struct inspection *
inspection_new(struct request *r, unsigned int count)
{
	struct inspection *n = xcalloc(1, sizeof(*n));

	*n = (struct inspection){ r, .count = count, .left_out = json_array() };
	memcpy(n->sandbox, r->sandbox->id, sizeof(n->sandbox));
	memcpy(n->client, r->sandbox->client, sizeof(n->client));
	return (n);
}

/* Whether a path is absolute, and has no ., .. or empty name but at its end. */
static int
is_plain(const char *path)
{
	size_t len;

	if (*path != '/')
		return (0);
	for (; *path == '/' && path[1] != '\0'; path += len) {
		len = strcspn(++path, "/");
		if (len <= 2 && strspn(path, ".") == len)
			return (0);
	}
	return (1);
}

/* Whether one inspector has drives enough for all the volumes. */
static int
all_fit(const struct inspection *n)
{
	const struct machine *m = &n->sides[0]->machine;
	size_t disks = 1 + m->nattached, i;
	const json_t *a;

	if (n->count == 1)
		return (m->nvolumes + disks <= VOLUMES_MAX);
	json_array_foreach(n->sides[1]->attachments, i, a)
		disks += attachments_index(n->sides[0]->attachments,
			     record_text(a, "path")) == -1;
	return ((m->image != n->sides[1]->machine.image) + 2 * disks <=
	    VOLUMES_MAX);
}

/* Whether the request is about anything in the volume that is mounted there. */
static int
concerns(const struct inspection *n, const char *mount)
{
	const char *given = attrs_string(&n->request->args, A_PATH);
	char *path;
	int rv;

	/* A link may lead into any of them, or lead any of them there. */
	if (given == NULL || !is_plain(given) || all_fit(n))
		return (1);
	path = xasprintf("%.*s",
	    (int)strlen(given) - (given[strlen(given) - 1] == '/'), given);
	rv = volume_path_is_within(path, mount) ||
	    volume_path_is_within(mount, path);
	free(path);
	return (rv);
}

static json_t *
describe(const char *name, const char *path, uint64_t size)
{
	return (json_pack("{ss ss sI}", "name", name, "path", path, "size",
	    (json_int_t)size));
}

/* A side that has no volume at that path gets a blank one. */
static const struct error *
add_volume(struct snapshot *plan, const struct inspection *n, const json_t *a)
{
	const char *path = record_text(a, "path");
	const struct error *error = NULL;
	const struct snapshot *s;
	int i;

	for (size_t side = 0; side < n->count && error == NULL; side++) {
		s = n->sides[side];
		i = attachments_index(s->attachments, path);
		error = inspector_add_disk(plan,
		    describe(record_text(a, "name"), path,
			i != -1 ? s->machine.attached[i] : DISK_MIN),
		    i != -1 ? s->contents[i] : NULL);
	}
	return (error);
}

/* A copy reads the template's volumes, and a diff only needs their places. */
static void
add_fixed_volumes(struct snapshot *plan, const struct inspection *n)
{
	const struct snapshot *s = n->sides[n->count - 1];
	struct machine *m = &plan->machine;
	json_t *path;
	size_t i;

	plan->mounts = json_array();
	json_array_foreach(s->mounts, i, path) {
		if (!json_is_string(path) || i >= s->machine.nvolumes ||
		    (n->count == 1 && !concerns(n, json_string_value(path))))
			continue;
		json_array_append(plan->mounts, path);
		if (n->count == 1)
			m->volumes[m->nvolumes++] = s->machine.volumes[i];
	}
}

static const struct error *
add_disks(struct snapshot *plan, const struct inspection *n)
{
	const struct error *error = NULL;
	struct machine *m = &plan->machine;
	const char *path;
	const json_t *a;
	size_t side, i;

	m->image = n->sides[n->count - 1]->machine.image;
	if (n->sides[0]->machine.image != m->image)
		m->volumes[m->nvolumes++] = n->sides[0]->machine.image;
	add_fixed_volumes(plan, n);
	for (side = 0; side < n->count && error == NULL; side++)
		error = inspector_add_disk(plan,
		    describe("/", "/", n->sides[side]->machine.disk),
		    n->sides[side]);
	for (side = 0; side < n->count; side++)
		json_array_foreach(n->sides[side]->attachments, i, a) {
			path = record_text(a, "path");
			if (error != NULL ||
			    (side == 1 &&
				attachments_index(
				    n->sides[0]->attachments, path) != -1))
				continue;
			if (concerns(n, path))
				error = add_volume(plan, n, a);
			else
				json_array_append(
				    n->left_out, json_object_get(a, "path"));
		}
	return (error);
}

static json_t *
audit_details(const struct inspection *n)
{
	const struct attrs *args = &n->request->args;
	json_t *details = json_pack("{ss so}", "snapshot", n->sides[0]->id,
	    "path", mask_string(attrs_string(args, A_PATH)));

	if (n->count == 1)
		json_object_set_new(details, "direction", json_string("out"));
	else if (attrs_count(args, A_LATER) > 0)
		json_object_set_new(
		    details, "to", json_string(n->sides[1]->id));
	return (details);
}

static uint32_t
operation_of(const struct inspection *n)
{
	if (n->count == 2)
		return (AGENT_DIFF);
	return (attrs_count(&n->request->args, A_METHOD) > 0 ? AGENT_FILES :
							       AGENT_GET);
}

/* The API has no way to warn, so its client must ask for such a disk. */
static const struct error *
check_flushed(const struct inspection *n)
{
	const struct request *r = n->request;

	if (r->conn == NULL ||
	    !(n->sides[0]->is_unflushed ||
		n->sides[n->count - 1]->is_unflushed))
		return (NULL);
	if (r->conn->by_key)
		return (attrs_number(&r->args, A_FORCE, 0) ?
			NULL :
			error_new(ERROR_CONFLICT,
			    UNFLUSHED
			    "; add force=true to read the disk as it is"));
	stream_warn_conn(r->conn, UNFLUSHED);
	return (NULL);
}

static void
finish(struct inspection *n, const struct error *error)
{
	struct snapshot *plan = NULL;

	if (error != NULL ||
	    (error = inspector_plan(n->client, &plan)) != NULL ||
	    (error = add_disks(plan, n)) != NULL ||
	    (error = check_flushed(n)) != NULL)
		request_fail(n->request, error);
	else
		inspector_look(n->request, plan,
		    &(struct look_order){ n->count, operation_of(n),
			.event = n->count == 1 ? "cp" : "diff", n->sandbox,
			audit_details(n), n->left_out });
	json_decref(n->left_out);
	snapshot_release(plan);
	snapshot_release(n->sides[0]);
	snapshot_release(n->sides[1]);
	free(n);
}

/* Each snapshot that is fetched leads here again. */
static void
gather(void *arg, struct snapshot *fetched UNUSED, const struct error *error)
{
	struct inspection *n = arg;

	for (size_t side = 0; side < n->count && error == NULL; side++)
		if (n->sides[side]->absent) {
			fetch_snapshot(n->sides[side]->id, gather, n);
			return;
		}
	finish(n, error);
}

static void
on_present(void *arg, struct snapshot *s, const struct error *error)
{
	struct inspection *n = arg;
	struct op *op = n->op;

	snapshot_replace(&n->sides[1], s);
	gather(n, NULL, error);
	op_done(op, NULL);
}

/*
 * A start stays on its node, but the first step's checkpoint moves too. Without
 * history of its own, a sandbox may have done anything before that step.
 */
static const struct error *
find_start(const struct sandbox *sb, struct snapshot **found)
{
	if ((*found = sb->start) != NULL ||
	    (sb->has_history &&
		(*found = step_checkpoint(steps_find(sb, 1))) != NULL))
		return (NULL);
	if (sb->state == SANDBOX_ENDED)
		return (sandbox_wrong_state(sb));
	return (error_new(ERROR_CONFLICT,
	    "the start of sandbox %s is not kept here, as it was made on "
	    "another node or by an earlier spaced; name a snapshot to compare "
	    "with",
	    sandbox_title(sb)));
}

static const struct error *
find_sides(const struct request *r, struct snapshot *sides[2])
{
	const char *path = attrs_string(&r->args, A_PATH);
	const struct sandbox *sb = r->sandbox;
	const struct error *error;

	if (path != NULL && !is_plain(path))
		return (error_new(ERROR_INVALID,
		    "the path to compare must be absolute, with no . or .."));
	error = attrs_count(&r->args, A_SNAPSHOT) > 0 ?
	    catalog_find(r, A_SNAPSHOT, &sides[0]) :
	    find_start(sb, &sides[0]);
	if (error == NULL && attrs_count(&r->args, A_LATER) > 0)
		return (catalog_find(r, A_LATER, &sides[1]));
	if (error == NULL &&
	    (sb->state == SANDBOX_ENDED ||
		(sb->cell == NULL && (sides[1] = sb->saved) == NULL)))
		return (sandbox_wrong_state(sb));
	return (error);
}

/* The sandbox is occupied only until its disks have been snapshotted. */
void
diff_start(struct op *op)
{
	struct snapshot *sides[2] = { NULL };
	const struct error *error = find_sides(op->request, sides);
	struct inspection *n;

	if (error != NULL) {
		op_refuse(op, error);
		return;
	}
	n = inspection_new(op_take_request(op), 2);
	n->op = op;
	snapshot_replace(&n->sides[0], sides[0]);
	if (sides[1] != NULL)
		on_present(n, sides[1], NULL);
	else
		history_take_disks(
		    op->sandbox, SNAPSHOT_TEMPORARY, on_present, n);
}

void
get_at_request(struct request *r)
{
	const char *user = env_user(&r->sandbox->env);
	const char *method = attrs_string(&r->args, A_METHOD);
	const struct error *error;
	struct inspection *n;
	struct snapshot *s = NULL;

	error = method != NULL && strcmp(method, "read") != 0 ?
	    error_new(ERROR_INVALID, "a snapshot can only be read") :
	    catalog_loadable(r, &s);
	if (error != NULL) {
		request_fail(r, error);
		return;
	}

	/* As in any copy, a relative path starts at the default user's home. */
	if (user != NULL && attrs_count(&r->args, A_USER) == 0) {
		attr_add_string(&r->body, A_USER, user);
		r->args = (struct attrs){ r->body.data, r->body.len };
	}
	n = inspection_new(r, 1);
	n->sides[0] = snapshot_hold(s);
	gather(n, NULL, NULL);
}
