/* Reloads.  One that is asked for during another gets a reading of its own. */

#include "parent.h"
#include "reload.h"
#include "snapshot.h"
#include "trail.h"

static struct peer *parent;
static struct requests queued = TAILQ_HEAD_INITIALIZER(queued);
static struct request *current; /* NULL for a SIGHUP */
static int reloading, hangup;

void
reload_init(struct peer *peer)
{
	parent = peer;
}

static void
start_next(void)
{
	if (reloading || (!hangup && TAILQ_EMPTY(&queued)))
		return;
	if ((current = TAILQ_FIRST(&queued)) != NULL)
		TAILQ_REMOVE(&queued, current, entry);
	hangup = 0;
	reloading = 1;
	snapshots_spare_pins(1);
	peer_send(parent, PARENT_RELOAD, 0, -1, NULL, 0);
}

void
reload_request(struct request *r)
{
	if (r->uid != 0) {
		request_refuse(r, "only root may reload");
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

void
reload_done(const char *error)
{
	trail_write("reload", NULL, NULL, current ? current->uid : NO_UID,
	    error, json_pack("{sb}", "ok", error == NULL));
	if (current != NULL && error != NULL)
		request_fail(current, "%s", error);
	else if (current != NULL)
		request_reply(current, json_object());
	current = NULL;
	reloading = 0;
	snapshots_spare_pins(0);
	snapshots_sweep_pins();
	start_next();
}
