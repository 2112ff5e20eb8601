/*
 * This node's membership of a cluster.  The cluster process reports a time
 * before which no other node takes over this node's sandboxes.  The timer that
 * then cuts their egress is here, so it works even if that process hangs.
 */

#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "policy/egress.h"
#include "proto/cluster.h"
#include "proto/ctl.h"
#include "proto/ctl_error.h"
#include "core/audit.h"
#include "core/db.h"
#include "core/node.h"
#include "core/settings.h"
#include "core/value.h"
#include "core/vmmd.h"
#include "cell/ca.h"
#include "cell/gateway.h"
#include "cell/template.h"
#include "sandbox/quota.h"
#include "cluster/member.h"
#include "cluster/registry.h"
#include "cluster/remote.h"

#define REPORT_EVERY 250 /* milliseconds, if anything has changed */

struct pending {
	TAILQ_ENTRY(pending) entry;
	uint32_t id;
	member_fn *fn;
	void *arg;
};

static TAILQ_HEAD(, pending) unanswered = TAILQ_HEAD_INITIALIZER(unanswered);
static struct event *expiry, *reporting;
static json_t *reported;
static char instance[ID_SIZE];
static int64_t until;

void
member_review(struct sandbox *sb)
{
	if (sb->cell != NULL)
		gateway_fence(sb->cell, sandbox_is_fenced(sb));
	if (sb->incoming != NULL)
		gateway_fence(sb->incoming, sandbox_is_fenced(sb));
}

static void
set_fenced(int fenced)
{
	int was_fenced = this_node.is_fenced;
	struct sandbox *sb;

	/* Review every sandbox even with no change, to pass on the deadline. */
	this_node.is_fenced = fenced;
	TAILQ_FOREACH(sb, &sandboxes, entry)
		member_review(sb);
	if (fenced == was_fenced)
		return;
	audit_write(fenced ? "fence" : "unfence", NULL, NULL, NO_UID,
	    fenced ? node_trouble()->text : NULL, NULL);
	if (fenced)
		log_warnx("egress is cut: %s", node_trouble()->text);
}

void
member_ask(uint32_t type, json_t *message, member_fn *fn, void *arg)
{
	static uint32_t last_id;
	struct pending *q = NULL;
	char *text;

	if (fn != NULL) {
		q = xcalloc(1, sizeof(*q));
		*q = (struct pending){
			.id = last_id = last_id % UINT32_MAX + 1, fn, arg
		};
		TAILQ_INSERT_TAIL(&unanswered, q, entry);
	}
	if ((text = json_dumps(message, JSON_COMPACT)) == NULL)
		fatalx("cannot write JSON");
	peer_send(
	    peers.cluster, type, q != NULL ? q->id : 0, -1, text, strlen(text));
	json_decref(message);
	free(text);
}

static void
on_expiry(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	set_fenced(1);
	member_ask(CLUSTER_FENCED,
	    json_pack("{sI}", "until", (json_int_t)until), NULL, NULL);
}

static void
take_lease(const json_t *lease)
{
	int64_t left = (until = record_number(lease, "until")) - monotonic_ms();

	record_copy(
	    this_node.lease_error, sizeof(this_node.lease_error), lease, "why");
	this_node.egress_deadline = record_number(lease, "deadline");
	loop_add(expiry, left > 0 ? left : 0);
	set_fenced(left <= 0);
}

static int
take_answer(uint32_t id, json_t *answer)
{
	const struct error *error = NULL;
	struct pending *q;

	TAILQ_FOREACH(q, &unanswered, entry)
		if (q->id == id)
			break;
	if (q == NULL)
		return (-1);
	TAILQ_REMOVE(&unanswered, q, entry);
	if (json_object_get(answer, "error") != NULL)
		error = error_new(record_number(answer, "code"), "%s",
		    record_text(answer, "error"));
	q->fn(q->arg, answer, error);
	free(q);
	return (0);
}

static int
on_message(void *arg UNUSED, struct msg *msg)
{
	json_t *body = json_loadb(msg->data, msg->len, 0, NULL);
	int rv = 0;

	if (body == NULL || expiry == NULL)
		rv = -1;
	else if (msg->type == CLUSTER_DONE)
		rv = take_answer(msg->id, body);
	else if (msg->type == CLUSTER_LEASE)
		take_lease(body);
	else
		rv = registry_lost(body);
	json_decref(body);
	return (rv);
}

void
member_use_cluster(int channel)
{
	static const struct peer_handler handlers[] = {
		{ CLUSTER_DONE, BODY_UPTO(MSG_MAX), NO_FD, on_message },
		{ CLUSTER_LEASE, BODY_UPTO(MSG_MAX), NO_FD, on_message },
		{ CLUSTER_LOST, BODY_UPTO(MSG_MAX), NO_FD, on_message },
		{ CTL_OK, BODY_UPTO(MSG_MAX), NO_FD, remote_reply },
		{ CTL_ERROR, BODY_ERROR, NO_FD, remote_reply },
		{ CTL_STREAM, BODY_UPTO(MSG_MAX), WITH_FD, remote_reply },
		{ CTL_STREAM_END, BODY_UPTO(MSG_MAX), NO_FD, remote_reply },
		{ 0 },
	};
	static const struct peer_ops ops = { "cluster", handlers };

	peers.cluster = peer_new(channel, &ops, NULL);
	this_node.is_clustered = 1;
}

static json_t *
load_json(void)
{
	const struct network *pool = &config->egress->upstream.dns_pool;
	json_t *templates = json_object();
	const struct template *t;
	struct usage used = quota_used();

	for (size_t i = 0; i < config->ntemplates; i++)
		if ((t = template_find(config->templates[i].name))->state ==
		    TEMPLATE_READY)
			json_object_set_new(templates, t->name,
			    json_pack("{sI si}", "memory",
				(json_int_t)t->snapshot->machine.memory,
				"standbys", pool_standbys(t->snapshot)));
	return (json_pack("{s{sI sI sI} s{sI sI sI} so so sb so}", "used",
	    "sandboxes", (json_int_t)used.sandboxes, "memory",
	    (json_int_t)used.memory, "disk", (json_int_t)used.disk, "limits",
	    "sandboxes", (json_int_t)config->limits.sandboxes, "memory",
	    (json_int_t)config->limits.memory, "disk",
	    (json_int_t)config->limits.disk, "templates", templates, "images",
	    settings_images(), "draining", this_node.is_draining, "gateway",
	    json_hex(
		XXH3_64bits_withSeed(pool, sizeof(*pool), gateway_ca.hash))));
}

static void
report(member_fn *fn, void *arg)
{
	json_t *load = load_json();

	if (fn != NULL || !json_equal(load, reported))
		member_ask(CLUSTER_LOAD, json_incref(load), fn, arg);
	json_decref(reported);
	reported = load;
}

static void
on_reporting(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (!this_node.is_stopping) {
		report(NULL, NULL);
		loop_add(reporting, REPORT_EVERY);
	}
}

static void
load_member(void *arg UNUSED, const char *id UNUSED, json_t *record,
    const struct buf *data UNUSED)
{
	record_copy(instance, sizeof(instance), record, "instance");
	this_node.is_draining = record_flag(record, "draining");
}

static const struct error *
save_member(int draining)
{
	return (db_put(FACTS, "member",
	    json_pack("{ss sb}", "instance", instance, "draining", draining),
	    NULL));
}

static void
on_instance_synced(void *arg UNUSED, const struct error *error)
{
	if (error != NULL)
		fatalx("cannot sync the database: %s", error->text);
	member_ask(
	    CLUSTER_START, json_pack("{ss}", "instance", instance), NULL, NULL);
}

void
member_start(void)
{
	const struct error *error;

	if (!this_node.is_clustered)
		return;
	db_read(FACTS, "member", load_member, NULL);
	if (instance[0] == '\0') {
		id_make(instance);
		if ((error = save_member(0)) != NULL)
			fatalx("%s", error->text);
	}
	expiry = loop_timer(on_expiry, NULL);
	reporting = loop_timer(on_reporting, NULL);
	on_reporting(-1, 0, NULL);
	registry_start();
	vmmd_sync_database(on_instance_synced, NULL);
}

const struct error *
member_set_draining(int draining, member_fn *fn, void *arg)
{
	const struct error *error;

	if ((error = save_member(draining)) != NULL)
		return (error);
	vmmd_sync_database(NULL, NULL);
	this_node.is_draining = draining;
	report(fn, arg);
	return (NULL);
}

const struct error *
member_lacks_room(uint64_t count, uint64_t memory)
{
	const struct error *error;
	const char *cause;

	if ((error = node_trouble()) != NULL)
		return (error);
	if (this_node.is_draining)
		cause = "it is draining; see spacectl drain --cancel";
	else if (quota_used().sandboxes + count > config->limits.sandboxes)
		cause = "limits.sandboxes would be passed; "
			"destroy a sandbox or raise it";
	else if ((error = quota_lacks_memory(count * memory)) != NULL ||
	    (error = quota_lacks_disk()) != NULL)
		cause = error->text;
	else
		return (NULL);
	return (error_new(
	    ERROR_LIMIT, "node %s has no room: %s", host.node, cause));
}
