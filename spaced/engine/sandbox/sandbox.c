/* The list of sandboxes: finding one, showing it, and freeing it. */

#include <bsd/string.h>
#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/network.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "snapshot/attachment.h"
#include "store/courier.h"
#include "store/upload.h"
#include "cell/ca.h"
#include "sandbox/grants.h"
#include "sandbox/ports.h"
#include "sandbox/sandbox.h"

#define ENDED_KEPT 100

struct sandboxes sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);
const struct sandbox_observer *sandbox_observer;
static struct event *pruning;

const char *const sandbox_state_names[SANDBOX_STATES] = { "starting", "running",
	"paused", "saved", "failed", "ended" };
const char *const expiry_action_names[EXPIRY_ACTIONS] = { "destroy", "save",
	"sleep", "save-cold" };

const char *
sandbox_title(const struct sandbox *sb)
{
	return (sb->name[0] != '\0' ? sb->name : sb->id);
}

struct sandbox *
sandbox_new(void)
{
	struct sandbox *sb = xcalloc(1, sizeof(*sb));

	TAILQ_INIT(&sb->running);
	TAILQ_INIT(&sb->queue);
	TAILQ_INSERT_TAIL(&sandboxes, sb, entry);
	return (sb);
}

void
sandbox_take_shape(struct sandbox *sb, const struct snapshot *from)
{
	strlcpy(sb->template, from->template, sizeof(sb->template));
	strlcpy(sb->image, from->image, sizeof(sb->image));
	sb->cpus = from->machine.cpus;
	sb->memory = from->machine.memory;
	sb->disk = from->machine.disk;
	sandbox_settle_resize(sb);
}

void
sandbox_settle_resize(struct sandbox *sb)
{
	if (sb->resize[SIZE_CPUS] == sb->cpus)
		sb->resize[SIZE_CPUS] = 0;
	if (sb->resize[SIZE_MEMORY] == sb->memory)
		sb->resize[SIZE_MEMORY] = 0;
	if (sb->resize[SIZE_DISK] <= sb->disk)
		sb->resize[SIZE_DISK] = 0;
}

int
sandbox_awaits_resize(const struct sandbox *sb)
{
	return ((sb->resize[SIZE_CPUS] | sb->resize[SIZE_MEMORY] |
		    sb->resize[SIZE_DISK]) != 0);
}

int
sandbox_is_restarting(const struct sandbox *sb)
{
	return (sb->state == SANDBOX_FAILED && sb->wake == WAKE_AT_START);
}

int
sandbox_is_fenced(const struct sandbox *sb)
{
	return (
	    this_node.is_clustered && (this_node.is_fenced || sb->is_disputed));
}

struct reports *
sandbox_reports(const struct sandbox *sb)
{
	return (sb->cell != NULL ? sb->cell->reports : NULL);
}

int
sandbox_has_no_writes(const struct sandbox *sb)
{
	return (record_flag(sb->network, "no_writes"));
}

int
sandbox_is_durable(const struct sandbox *sb)
{
	return (sb->is_writer ||
	    ((sb->tie == NULL || sb->tie_is_renewable) &&
		(sb->cell == NULL || !sb->cell->machine.drops_flushes)));
}

uint64_t
sandbox_memory(const struct sandbox *sb)
{
	uint64_t own = sb->state < SANDBOX_SAVED || sandbox_is_restarting(sb) ?
	    sb->memory :
	    0;

	return (own > sb->incoming_memory ? own : sb->incoming_memory);
}

void
sandbox_free(struct sandbox *sb)
{
	TAILQ_REMOVE(&sandboxes, sb, entry);
	loop_free(&sb->advance);
	json_decref(sb->labels);
	json_decref(sb->given);
	json_decref(sb->groups);
	json_decref(sb->network);
	json_decref(sb->volumes);
	json_decref(sb->port_tokens);
	json_decref(sb->steps);
	json_decref(sb->writes);
	loop_free(&sb->writes_due);
	loop_free(&sb->settling);
	buf_free(&sb->env);
	free(sb->reason);
	free(sb);
}

static void
forget(struct sandbox *sb)
{
	if (sb->created != 0) {
		db_delete(CONSOLES, sb->id);
		db_delete(SANDBOXES, sb->id);
	}
	sandbox_observer->freed(sb);
	sandbox_free(sb);
}

/* Free the ended sandboxes that no client knows of, and the oldest others. */
static void
prune(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	struct sandbox *sb, *next, *oldest = NULL;
	size_t kept = 0;

	TAILQ_FOREACH_SAFE(sb, &sandboxes, entry, next) {
		if (sb->state != SANDBOX_ENDED || sb->ncells > 0 ||
		    sb->is_writer || !TAILQ_EMPTY(&sb->running) ||
		    !TAILQ_EMPTY(&sb->queue))
			continue;
		if (sb->created == 0)
			forget(sb);
		else if (kept++ == 0 || sb->ended < oldest->ended)
			oldest = sb;
	}
	if (kept > ENDED_KEPT)
		forget(oldest);
	if (kept > ENDED_KEPT + 1)
		loop_add(pruning, 0);
}

void
sandboxes_prune(void)
{
	if (pruning == NULL)
		pruning = loop_timer(prune, NULL);
	event_active(pruning, EV_TIMEOUT, 0);
}

struct sandbox *
sandbox_find(const char *id)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (strcmp(sb->id, id) == 0)
			break;
	return (sb);
}

struct sandbox *
sandbox_by_name(const char *client, const char *name)
{
	struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (sb->state != SANDBOX_ENDED && strcmp(sb->name, name) == 0 &&
		    strcmp(sb->client, client) == 0)
			break;
	return (sb);
}

const struct error *
sandbox_lookup(const struct request *r, struct sandbox **found)
{
	const char *word = attrs_string(&r->args, A_SANDBOX);
	struct sandbox *sb, *best = NULL;
	int best_rank = 1, rank, clash = 0;

	TAILQ_FOREACH(sb, &sandboxes, entry) {
		if (word == NULL || sb->created == 0 ||
		    !request_may_see(r, sb->client) ||
		    (rank = name_rank(word, sb->id, sb->name,
			 strcmp(sb->client, r->client) == 0,
			 sb->state != SANDBOX_ENDED)) < best_rank)
			continue;
		/* Of ended sandboxes with one name, the last is meant. */
		clash = best != NULL && rank == best_rank &&
		    (sb->state != SANDBOX_ENDED || strcmp(sb->name, word) != 0);
		best_rank = rank;
		best = sb;
	}
	/* Another client's sandbox gets the same answer as none at all. */
	if (best == NULL)
		return (error_new(ERROR_NO_SANDBOX,
		    "no such sandbox: %s; see spacectl list",
		    word != NULL ? word : ""));
	if (clash)
		return (error_new(ERROR_AMBIGUOUS,
		    "%s is ambiguous: more than one sandbox matches; give the "
		    "whole id",
		    word));
	*found = best;
	return (NULL);
}

uint64_t
sandbox_disk_used(const struct sandbox *sb)
{
	return (sb->cell ? sb->cell->disk_used + sb->cell->layers_used : 0);
}

static int
has_previous_ca(const struct sandbox *sb)
{
	if (sb->cell != NULL)
		return (ca_for(sb->cell->ca) != &gateway_ca);
	return (sb->saved != NULL && ca_for(sb->saved->ca) != &gateway_ca);
}

json_t *
sandbox_json(const struct sandbox *sb)
{
	json_t *value = json_pack(
	    "{ss so ss so ss sO sO ss ss so so so si sI sI sI so so so}", "id",
	    sb->id, "name", json_text(sb->name), "state",
	    sandbox_state_names[sb->state], "reason", json_text(sb->reason),
	    "template", sb->template, "groups", sb->groups, "labels",
	    sb->labels, "node", host.node, "client", sb->client, "created",
	    json_time(sb->created), "expires", json_time(sb->expires), "ended",
	    json_time(sb->ended), "cpus", (int)sb->cpus, "memory",
	    (json_int_t)sb->memory, "disk", (json_int_t)sb->disk, "disk_used",
	    (json_int_t)sandbox_disk_used(sb), "cell",
	    sb->cell ? json_integer(sb->cell->number) : json_null(), "idle",
	    sb->idle ? json_integer(sb->idle) : json_null(), "snapshot",
	    json_text(sb->saved ? sb->saved->id : NULL));

	json_object_set_new(value, "image", json_text(sb->image));
	json_object_set_new(value, "user", json_text(env_user(&sb->env)));
	json_object_set_new(
	    value, "volumes", attachments_json(sb->volumes, sb->id));
	json_object_set_new(value, "source", json_text(sb->source));
	json_object_set_new(value, "history", json_boolean(sb->has_history));
	json_object_set_new(value, "withheld", grants_explain(sb));
	json_object_set_new(
	    value, "no_writes", json_boolean(sandbox_has_no_writes(sb)));
	if (sb->network != NULL)
		json_object_set_new(
		    value, "network", network_json(sb->network));
	if (has_previous_ca(sb))
		json_object_set_new(value, "ca", json_string("previous"));
	if (sandbox_awaits_resize(sb))
		json_object_set_new(value, "resize", json_sizes(sb->resize));
	if (sandbox_is_restarting(sb))
		json_object_update_new(value,
		    json_pack("{ss sn}", "state",
			sandbox_state_names[SANDBOX_STARTING], "ended"));
	if (sb->expiry_action != EXPIRY_DESTROY)
		json_object_set_new(value, "lapse",
		    json_string(expiry_action_names[sb->expiry_action]));
	if (ports_are_public(sb))
		json_object_set_new(value, "public", json_true());
	if (sb->state == SANDBOX_FAILED)
		json_object_set_new(value, "resumable",
		    json_boolean(sb->saved != NULL || sb->dead_cell != NULL));
	if (sb->state == SANDBOX_SAVED && sb->wake != WAKE_NEVER)
		json_object_set_new(value, "wakes", json_true());
	if (this_node.is_clustered)
		json_object_set_new(
		    value, "fenced", json_boolean(sandbox_is_fenced(sb)));
	if (store_is_configured())
		upload_report(
		    value, sb->saved ? sb->saved : snapshot_find(sb->head));
	return (value);
}

const struct error *
sandbox_wrong_state(const struct sandbox *sb)
{
	const char *why = sb->reason != NULL ? sb->reason : "";

	if (sb->state < SANDBOX_FAILED)
		return (error_new(ERROR_WRONG_STATE,
		    "sandbox %s is %s%s%s; see spacectl resume",
		    sandbox_title(sb), sandbox_state_names[sb->state],
		    *why ? ": " : "", why));
	return (error_new(sb->state == SANDBOX_FAILED && sb->saved != NULL ?
		ERROR_MUST_BOOT :
		ERROR_WRONG_STATE,
	    "sandbox %s has %s: %s", sandbox_title(sb),
	    sandbox_state_names[sb->state], why));
}

const struct error *
sandbox_interruption(const struct sandbox *sb)
{
	return (error_new(ERROR_WRONG_STATE, "%s",
	    sb->reason != NULL ? sb->reason : "its VM has ended"));
}

void
sandbox_audit(const struct sandbox *sb, const char *event, uid_t uid,
    const char *reason, json_t *details)
{
	audit_write(event, sb->id, sb->client, uid, reason, details);
}
