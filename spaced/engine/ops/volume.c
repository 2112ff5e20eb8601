/* Volumes as clients see them: by name, only their own, and within a grant. */

#include <sys/param.h>

#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "base/units.h"
#include "store/fetch.h"
#include "sandbox/inspector.h"
#include "sandbox/quota.h"
#include "sandbox/volume.h"
#include "ops/ops.h"

#define DEFAULT_SIZE	   (10 * GIB)
#define VOLUMES_PER_CLIENT 4096

static struct requests awaiting_writer = TAILQ_HEAD_INITIALIZER(
    awaiting_writer);

static uint64_t
disk_used(const struct volume *v)
{
	const struct layer *l = v->contents != NULL ? v->contents->layer : NULL;
	uint64_t used = 0;

	for (; l != NULL; l = l->base)
		used += l->size;
	return (used);
}

static json_t *
volume_json(const struct volume *v)
{
	const struct sandbox *writer = volume_writer(v);

	return (json_pack("{ss ss ss ss so sI sI so}", "id", v->id, "name",
	    v->name, "client", v->client, "node", host.node, "created",
	    json_time(v->created), "size", (json_int_t)v->size, "disk_used",
	    (json_int_t)disk_used(v), "writer",
	    json_text(writer != NULL ? writer->id : NULL)));
}

static int
is_leaving(const struct sandbox *sb)
{
	if (sb->state == SANDBOX_ENDED)
		return (sb->cell != NULL || sb->dead_cell != NULL);
	return (
	    op_find(sb, OP_DISMISS) != NULL || op_find(sb, OP_EXPIRE) != NULL);
}

/* A run's client does not wait for its sandbox to end, so its next does. */
int
volume_await_writer(struct request *r, const struct volume *v)
{
	const struct sandbox *writer = volume_writer(v);

	if (writer == NULL || !is_leaving(writer))
		return (0);
	request_park(r, &awaiting_writer);
	return (1);
}

int
volume_await_settled(struct request *r, const struct volume *v)
{
	const struct sandbox *writer = volume_writer(v);

	if (writer == NULL ||
	    (writer->created != 0 && !sandbox_is_restarting(writer)))
		return (volume_await_writer(r, v));
	request_park(r, &awaiting_writer);
	return (1);
}

void
volumes_review(const struct sandbox *sb)
{
	while (sb->volumes != NULL && !TAILQ_EMPTY(&awaiting_writer))
		request_retry(TAILQ_FIRST(&awaiting_writer));
}

const struct error *
volumes_lack_grant(const struct request *r)
{
	const struct client_config *client = request_client(r);

	if (client == NULL || client->volumes > 0)
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "client %s is not granted volumes; have a size given as its "
	    "volumes in spaced.yaml",
	    r->client));
}

const struct error *
volume_is_unknown(const char *name)
{
	return (error_new(ERROR_NO_VOLUME,
	    "no such volume%s%s: %s; see spacectl volume list and volume "
	    "create",
	    this_node.is_clustered ? " on node " : "",
	    this_node.is_clustered ? host.node : "", name));
}

/* Without a size, it has the default or all that is left of the grant. */
static const struct error *
choose_size(const struct request *r, uint64_t *size)
{
	const struct client_config *client = request_client(r);
	char a[UNITS_SIZE], b[UNITS_SIZE], c[UNITS_SIZE];
	uint64_t count = 0, used = 0, left = UINT64_MAX;
	const struct volume *v;

	TAILQ_FOREACH(v, &volumes, entry)
		if (strcmp(v->client, r->client) == 0) {
			used += v->size;
			count++;
		}
	if (count >= VOLUMES_PER_CLIENT)
		return (error_new(ERROR_LIMIT,
		    "a client has %d volumes at most; remove some",
		    VOLUMES_PER_CLIENT));
	if (client != NULL)
		left = client->volumes - MIN(client->volumes, used);
	*size = shape_size(
	    r, SIZE_DISK, MAX(DISK_MIN, MIN(DEFAULT_SIZE, left / MIB * MIB)));
	if (client == NULL || *size <= left)
		return (NULL);
	return (error_new(ERROR_DENIED,
	    "client %s is granted volumes of %s in all, which has no room for "
	    "%s, with %s in use; ask for less, remove a volume, or have its "
	    "volumes raised",
	    r->client, units_format_size(a, client->volumes),
	    units_format_size(b, *size), units_format_size(c, used)));
}

/* Uses up volume. */
static void
conclude(struct request *r, const char *event, json_t *volume)
{
	audit_write(event, NULL, record_text(volume, "client"), r->uid, NULL,
	    json_pack("{ss ss sI}", "volume", record_text(volume, "id"), "name",
		record_text(volume, "name"), "size",
		(json_int_t)record_number(volume, "size")));
	request_promise(r, volume);
}

/* The new volume's name, or NULL.  One like an id could hide another volume. */
static const char *
name_wanted(const struct request *r)
{
	const char *name = attrs_string(&r->args, A_TARGET);

	if (name == NULL)
		return (attrs_string(&r->args, A_NAME));
	return (text_is_name(name) && !fetch_is_id(name) ? name : NULL);
}

void
volume_create_request(struct request *r)
{
	const char *name = name_wanted(r);
	const struct error *error;
	struct volume *v;
	uint64_t size = 0;

	if (name == NULL)
		request_failf(r, ERROR_INVALID,
		    "a volume's name has up to 63 letters, digits, '.', '_' "
		    "and "
		    "'-', begins with a letter or a digit, and is not like an "
		    "id");
	else if (volume_by_name(r->client, name) != NULL)
		request_failf(
		    r, ERROR_CONFLICT, "volume %s exists already", name);
	else if (this_node.is_draining)
		request_failf(r, ERROR_WRONG_STATE,
		    "node %s is draining; name another with --node", host.node);
	else if ((error = volumes_lack_grant(r)) != NULL ||
	    (error = choose_size(r, &size)) != NULL ||
	    (error = quota_lacks_disk()) != NULL ||
	    (error = volume_add(r->client, name, size, &v)) != NULL)
		request_fail(r, error);
	else
		conclude(r, "volume-create", volume_json(v));
}

void
volumes_request(struct request *r)
{
	const struct volume *v;
	json_t *list;

	TAILQ_FOREACH(v, &volumes, entry)
		if (request_may_see(r, v->client) && volume_await_writer(r, v))
			return;
	list = json_array();
	TAILQ_FOREACH(v, &volumes, entry)
		if (request_may_see(r, v->client))
			json_array_append_new(list, volume_json(v));
	request_reply(r, list);
}

/* Another client's volume gets the same answer as none at all. */
static const struct error *
lookup(const struct request *r, struct volume **found)
{
	const char *word = attrs_string(&r->args, A_TARGET);
	int best_rank = 1, rank, clash = 0;
	struct volume *v;

	*found = NULL;
	if (!text_is_name(word))
		return (error_new(ERROR_NO_VOLUME,
		    "no such volume: that is neither a name nor an id"));
	TAILQ_FOREACH(v, &volumes, entry) {
		if (!request_may_see(r, v->client) ||
		    (rank = name_rank(word, v->id, v->name,
			 strcmp(v->client, r->client) == 0, 0)) < best_rank)
			continue;
		clash = *found != NULL && rank == best_rank;
		best_rank = rank;
		*found = v;
	}
	if (clash)
		return (error_new(ERROR_AMBIGUOUS,
		    "%s is ambiguous: more than one volume matches; give the "
		    "whole id",
		    word));
	return (*found == NULL ? volume_is_unknown(word) : NULL);
}

void
volume_remove_request(struct request *r)
{
	const struct error *error;
	const struct sandbox *sb;
	struct volume *v;
	json_t *removed;

	if ((error = lookup(r, &v)) != NULL || v == NULL) {
		request_fail(r, error);
		return;
	}
	if (volume_await_writer(r, v) || inspector_await(r, v, 0))
		return;
	if ((sb = volume_writer(v)) != NULL ||
	    (sb = volume_reader(v)) != NULL) {
		request_failf(r, ERROR_CONFLICT,
		    "volume %s is in use by sandbox %s; destroy that first",
		    v->name, sandbox_title(sb));
		return;
	}
	removed = volume_json(v);
	if ((error = volume_remove(v)) != NULL)
		request_fail(r, error);
	else
		conclude(r, "volume-remove", json_incref(removed));
	json_decref(removed);
}
