/*
 * Requests to the parent, one at a time.  A reload has it read the config
 * afresh.  Between reloads it may be asked to keep an image that it has listed.
 */

#include "proto/parent.h"
#include "snapshot/folder.h"
#include "cell/gateway.h"
#include "sandbox/grants.h"
#include "sandbox/stream.h"
#include "cluster/remote.h"
#include "ops/ops.h"

static struct peer *parent;
static struct requests queued = TAILQ_HEAD_INITIALIZER(queued);
static struct requests awaiting_pin = TAILQ_HEAD_INITIALIZER(awaiting_pin);
static struct request *current; /* NULL for a SIGHUP */
static int is_asking, hangup;
static size_t awaited; /* uplinks that have yet to apply it */

/* Until it answers, the parent may add pins that the engine does not know. */
static void
ask(enum parent_msg type, const void *data, size_t len)
{
	is_asking = 1;
	folder_spare_pins(1);
	peer_send(parent, type, 0, -1, data, len);
}

static void
start_next(void)
{
	if (parent == NULL || is_asking || (!hangup && TAILQ_EMPTY(&queued)))
		return;
	if ((current = TAILQ_FIRST(&queued)) != NULL)
		TAILQ_REMOVE(&queued, current, entry);
	hangup = 0;
	ask(PARENT_RELOAD, NULL, 0);
}

void
reload_await_pin(struct request *r, uint64_t number)
{
	request_park(r, &awaiting_pin);
	if (!is_asking)
		ask(PARENT_KEEP, &number, sizeof(number));
}

void
reload_answered(void)
{
	is_asking = 0;
	folder_spare_pins(0);
	folder_sweep_pins();
	while (!TAILQ_EMPTY(&awaiting_pin))
		request_retry(TAILQ_FIRST(&awaiting_pin));
	start_next();
}

void
reload_start(struct peer *peer)
{
	parent = peer;
	start_next();
}

void
reload_request(struct request *r)
{
	if (r->uid != 0) {
		request_failf(r, ERROR_DENIED, "only root may reload");
		return;
	}
	TAILQ_INSERT_TAIL(&queued, r, entry);
	start_next();
}

void
reload_hangup(void)
{
	hangup = 1;
	start_next();
}

/* Why groups are withheld, by the id of each sandbox that lacks any. */
static json_t *
list_withheld(void)
{
	json_t *list = json_object(), *why;
	const struct sandbox *sb;

	TAILQ_FOREACH(sb, &sandboxes, entry)
		if (json_is_string(why = grants_explain(sb)))
			json_object_set_new(list, sb->id, why);
	return (list);
}

static void
finish(const char *error)
{
	audit_write("reload", NULL, NULL, current ? current->uid : NO_UID,
	    error, json_pack("{sb}", "ok", error == NULL));
	if (current != NULL && error != NULL)
		request_failf(current, ERROR_INVALID, "%s", error);
	else if (current != NULL)
		request_reply(
		    current, json_pack("{so}", "withheld", list_withheld()));
	current = NULL;
	reload_answered();
}

static void
on_in_force(void *arg UNUSED, struct reply *reply UNUSED)
{
	if (--awaited == 0)
		finish(NULL);
}

void
reload_done(const char *error)
{
	struct sandbox *sb;

	if (error != NULL) {
		finish(error);
		return;
	}
	grants_review_all();
	sessions_review();
	remote_review();
	TAILQ_FOREACH(sb, &sandboxes, entry) {
		stream_review(sb);
		awaited += grants_send(sb, on_in_force, NULL);
	}
	gateway_proceed();
	if (awaited == 0)
		finish(NULL);
}
