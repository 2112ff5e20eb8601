/*
 * uplink is one sandbox's way to the host's network, and holds that sandbox's
 * secrets.  It has no files.  It trusts the engine, keyd and audit, and neither
 * edge nor any server.
 */

#include <string.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/role.h"
#include "ipc/watchdog.h"
#include "ipc/wire.h"
#include "approval.h"
#include "dispatch.h"
#include "flow.h"
#include "grant.h"
#include "origin.h"
#include "record.h"
#include "resolve.h"
#include "trust.h"
#include "uplink.h"

/* Of upstream.request_rate, that a sandbox may spend ahead of time. */
#define ADVANCE_MS 100000

struct peer *engine, *keyd;

static int have[UPLINK_EDGE + 1];
static unsigned int holds = HOLD_FOR_GRANT;
static struct event *edge_spoke, *grant_spent, *rested;

void
uplink_hold(enum hold reason, int on)
{
	holds = on ? holds | reason : holds & ~reason;
	if (link_peer != NULL && holds != 0)
		peer_pause(link_peer);
	else if (link_peer != NULL)
		peer_resume(link_peer);
}

static void
on_rested(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	uplink_hold(HOLD_FOR_RATE, 0);
}

/* Each request is a line of the audit log, whose disk all sandboxes share. */
void
uplink_charge(int64_t requests)
{
	static int64_t paid_until; /* in microseconds */
	int64_t now = monotonic_ms(), wait;

	if (paid_until < now * 1000)
		paid_until = now * 1000;
	paid_until += requests * 1000000 / grant->egress->upstream.request_rate;
	if ((wait = paid_until / 1000 - now - ADVANCE_MS) > 0) {
		uplink_hold(HOLD_FOR_RATE, 1);
		loop_add(rested, wait);
	}
}

/* A flow has no line until its name resolves, but that name has left. */
void
uplink_lost(void *name, const char *why)
{
	struct flow *f;

	TAILQ_FOREACH(f, &flows, entry)
		if (!f->recorded)
			flow_record(f, "the gateway ended before it was sent");
	record_flush();
	link_lost(name, why);
}

/*
 * A grant is asked for when edge first speaks.  Until the cell is claimed it is
 * asked for each time, so that a sandbox's first request cannot overtake it.
 */
static void
on_edge_spoke(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	peer_send(keyd, KEYS_WANT, 0, -1, NULL, 0);
}

static void
on_grant_spent(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (grant->claimed)
		return;
	uplink_hold(HOLD_FOR_GRANT, 1);
	loop_add(edge_spoke, -1);
}

static int
on_grant(void *arg UNUSED, struct msg *msg)
{
	struct grant *old = grant;

	if ((grant = grant_new(msg->data, msg->len, msg->fd)) == NULL)
		return (-1);
	explicit_bzero((void *)msg->data, msg->len);
	resolve_reset();
	trust_reset();
	origins_retire();
	flows_review();
	grant_free(old);

	peer_send(keyd, KEYS_APPLIED, msg->id, -1, NULL, 0);
	uplink_hold(HOLD_FOR_GRANT, 0);
	loop_add(grant_spent, 0);
	return (0);
}

static void
start_keyd(int sock)
{
	static const struct peer_handler handlers[] = {
		{ KEYS_GRANT, BODY_UPTO(MSG_MAX), WITH_FD, on_grant },
		{ KEYS_LEAF, BODY_UPTO(LINK_LEAF_MAX), NO_FD, dispatch_leaf },
		{ 0 },
	};
	static const struct peer_ops ops = { "keyd", handlers, uplink_lost };

	keyd = peer_new(sock, &ops, "keyd");
}

static void
start_edge(int sock)
{
	dispatch_init(sock);
	uplink_hold(HOLD_FOR_GRANT, 1);
	edge_spoke = loop_event(sock, EV_READ, on_edge_spoke, NULL);
	grant_spent = loop_timer(on_grant_spent, NULL);
	rested = loop_timer(on_rested, NULL);
}

static int
on_channel(void *arg UNUSED, struct msg *msg)
{
	if (have[msg->type]++)
		return (-1);
	if (msg->type == UPLINK_KEYD)
		start_keyd(msg->fd);
	else if (msg->type == UPLINK_EDGE)
		start_edge(msg->fd);
	else
		record_init(msg->fd);
	msg->fd = -1;
	if (msg->type != UPLINK_AUDIT && have[UPLINK_KEYD] && have[UPLINK_EDGE])
		loop_add(edge_spoke, -1);
	return (0);
}

/* Its connections are reset then, since another node may have the sandbox. */
static int
on_deadline(void *arg UNUSED, struct msg *msg)
{
	int64_t time;

	memcpy(&time, msg->data, sizeof(time));
	watchdog_set(time);
	return (0);
}

static void
tidy(void)
{
	peer_trim(link_peer);
	record_trim();
	reply_trim();
	resolve_trim();
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ UPLINK_KEYD, BODY_NONE, WITH_FD, on_channel },
		{ UPLINK_AUDIT, BODY_NONE, WITH_FD, on_channel },
		{ UPLINK_EDGE, BODY_NONE, WITH_FD, on_channel },
		{ UPLINK_DEADLINE, BODY_IS(int64_t), NO_FD, on_deadline },
		{ UPLINK_APPROVE, 1, PEER_TEXT_MAX, NO_FD, approval_answered },
		{ UPLINK_DENY, 1, PEER_TEXT_MAX, NO_FD, approval_answered },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers, uplink_lost,
		record_resume };
	uid_t uid = role_init(argc, argv);

	wire_init();
	wire_on_tidy(tidy);
	engine = peer_new(ROLE_FD, &ops, "engine");
	confine_descriptors(GATEWAY_FDS_MAX);
	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *const[]){
	    syscalls_base, syscalls_loop, uplink_syscalls, NULL });
	if (role_is_on_trial())
		resolve_try();
	loop_run();
}
