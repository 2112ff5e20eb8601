/*
 * Starting and restarting a cell's gateway, which is an edge and an uplink.
 * Neither process is trusted.  No message of edge's is accepted, and uplink's
 * reports only at a bounded rate.
 */

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "confine/uids.h"
#include "ipc/loop.h"
#include "policy/policy.h"
#include "proto/gateway.h"
#include "proto/netd.h"
#include "core/audit.h"
#include "core/mask.h"
#include "core/network.h"
#include "core/node.h"
#include "core/seal.h"
#include "core/settings.h"
#include "core/value.h"
#include "cell/ca.h"
#include "cell/gateway.h"
#include "cell/reports.h"

#define GRANT_WAIT	 2000 /* milliseconds */
#define RESTART_STEP	 20   /* doubles with each loss in a row */
#define RESTART_DOUBLING 8
#define REPORT_MAX	 (16 * KIB)
#define REPORTS_PER_TURN 256
#define REPORTS_TURN	 20 /* milliseconds */
#define LOSSES_RESET	 10000

struct gateway {
	struct cell *cell;
	struct peer *edge, *uplink;
	/* Hides uplink's death from edge until the engine has seen it. */
	int link;
	json_t *owner; /* NULL until the cell is claimed */
	struct buf groups, narrowing;
	int narrowing_is_due; /* it may be large, so keyd gets each only once */
	struct event *restart, *turn_over;
	unsigned int reports; /* in this turn */
	int64_t lost;	      /* when edge or uplink last died */
	unsigned int losses;
	int has_been_up;
	int is_fenced;			 /* the groups are withheld */
	int64_t deadline, deadline_sent; /* for uplink; 0 is none */
};

static void (*on_committed)(void);

struct policy *
gateway_policy(json_t *groups)
{
	char **names = xcalloc(json_array_size(groups) + 1, sizeof(*names));
	struct policy *policy;
	size_t i, n = 0;
	json_t *name;

	json_array_foreach(groups, i, name)
		if (json_is_string(name))
			names[n++] = (char *)json_string_value(name);
	policy = policy_new(config->egress, names, n);
	free(names);
	return (policy);
}

static void
add_default(
    struct buf *env, const struct buf *own, const char *name, const char *value)
{
	char *variable = xasprintf("%s=%s", name, value);

	if (!env_sets(&(struct attrs){ own->data, own->len }, variable) &&
	    !env_sets(&(struct attrs){ env->data, env->len }, variable))
		attr_add_string(env, A_ENV, variable);
	free(variable);
}

/* One placeholder serves all such credentials, since the rules choose. */
static void
add_aws_defaults(
    struct buf *env, const struct buf *own, const struct credential *c)
{
	const struct attrs set = { own->data, own->len };
	const char *region = c->aws.regions.v[0];

	add_default(env, own, "AWS_ACCESS_KEY_ID", c->placeholder);
	add_default(env, own, "AWS_SECRET_ACCESS_KEY", c->placeholder);
	if (strchr(region, '*') != NULL || env_sets(&set, "AWS_REGION=") ||
	    env_sets(&set, "AWS_DEFAULT_REGION="))
		return;
	add_default(env, own, "AWS_REGION", region);
	add_default(env, own, "AWS_DEFAULT_REGION", region);
}

void
gateway_add_placeholders(struct buf *env, json_t *groups, const struct buf *own)
{
	const struct credential *c;
	struct policy *policy;

	if (json_array_size(groups) == 0)
		return;
	policy = gateway_policy(groups);
	for (size_t i = 0; i < config->egress->ncredentials; i++) {
		c = &config->egress->credentials[i];
		if (c->env_name != NULL && policy_uses(policy, c))
			add_default(env, own, c->env_name, c->placeholder);
		if (c->kind == CREDENTIAL_AWS && policy_uses(policy, c))
			add_aws_defaults(env, own, c);
	}
	policy_free(policy);
}

/* The deadline is flushed, so that it arrives before keyd passes on a grant. */
static void
send_deadline(struct gateway *p)
{
	if (p->uplink == NULL || p->is_fenced ||
	    p->deadline_sent == p->deadline ||
	    (p->groups.len == 0 && p->deadline_sent == 0))
		return;
	p->deadline_sent = p->deadline;
	peer_send(p->uplink, UPLINK_DEADLINE, 0, -1, &p->deadline_sent,
	    sizeof(p->deadline_sent));
	peer_flush(p->uplink);
}

static void
send_grant(struct cell *cell, uint32_t serial)
{
	struct gateway *p = cell->gateway;
	const struct iovec iov[2] = { { &serial, sizeof(serial) },
		{ p->groups.data, p->is_fenced ? 0 : p->groups.len } };

	send_deadline(p);
	if (p->narrowing_is_due)
		peer_send(peers.keyd, KEYD_NARROW, cell->number, -1,
		    p->narrowing.data, p->narrowing.len);
	p->narrowing_is_due = 0;
	peer_sendv(peers.keyd, KEYD_GRANT, cell->number, -1, iov, 2);
}

static void
send_signer(struct cell *cell)
{
	peer_send(peers.keyd, KEYD_SIGNER, cell->number, -1, &cell->ca,
	    sizeof(cell->ca));
}

void
gateway_follow_ca(struct cell *cell)
{
	if (cell->gateway == NULL || cell->gateway->edge == NULL)
		return;
	send_signer(cell);
	peer_send(cell->gateway->edge, EDGE_FORGET_LEAVES, 0, -1, NULL, 0);
}

static void
connect_audit(struct cell *cell)
{
	int pair[2];

	if (call_socketpair(cell, pair) == -1)
		return;
	audit_add_uplink(cell->gateway->owner, pair[0]);
	peer_send(cell->gateway->uplink, UPLINK_AUDIT, 0, pair[1], NULL, 0);
}

void
gateway_claim(
    struct cell *cell, const char *sandbox, const char *client, uid_t uid)
{
	if (cell->gateway == NULL)
		return;
	cell->gateway->owner = audit_subject(sandbox, client, uid);
	if (cell->gateway->uplink != NULL)
		connect_audit(cell);
}

static void
set_narrowing(struct gateway *p, json_t *network)
{
	struct buf list = { 0 };

	network_add_attrs(&list, network);
	if (network != NULL)
		attr_add_string(
		    &list, A_CLIENT, record_text(p->owner, "client"));
	p->narrowing_is_due |= list.len != p->narrowing.len ||
	    (list.len > 0 &&
		memcmp(list.data, p->narrowing.data, list.len) != 0);
	buf_free(&p->narrowing);
	p->narrowing = list;
}

void
gateway_grant(
    struct cell *cell, json_t *groups, json_t *network, reply_fn *fn, void *arg)
{
	uint32_t serial = fn ? call_expect_keyd(cell, GRANT_WAIT, fn, arg) : 0;
	json_t *name;
	size_t i;

	if (cell->gateway == NULL)
		return;
	buf_free(&cell->gateway->groups);
	json_array_foreach(groups, i, name)
		if (json_is_string(name))
			buf_add(&cell->gateway->groups, json_string_value(name),
			    json_string_length(name) + 1);
	set_narrowing(cell->gateway, network);
	send_grant(cell, serial);
}

void
gateway_proceed(void)
{
	peer_send(peers.keyd, KEYD_PROCEED, 0, -1, NULL, 0);
	peer_flush(peers.keyd); /* so that no later reload overtakes it */
}

/* Both exit when their channels close.  vmmd kills any that does not. */
static void
close_pair(struct gateway *p)
{
	peer_free(p->edge);
	peer_free(p->uplink);
	p->edge = p->uplink = NULL;
	reports_free(p->cell->reports);
	p->cell->reports = NULL;
	fd_close(&p->link);
	p->deadline_sent = 0;
}

static void
on_namespace(void *arg, struct reply *reply)
{
	struct cell *cell = arg;

	if (reply->error != NULL)
		cell_end(
		    cell, "cannot start its gateway: %s", reply->error->text);
	else {
		peer_send(
		    peers.netd, NETD_LISTEN, cell->number, reply->fd, NULL, 0);
		reply->fd = -1;
	}
}

static void
on_restart(int fd UNUSED, short what UNUSED, void *arg)
{
	call_vmmd(arg, VMMD_NETWORK, NULL, 0, on_namespace, arg);
}

/* Back off, so that a guest that crashes its edge cannot keep the host busy. */
static void
restart_later(struct gateway *p)
{
	int64_t now = monotonic_ms();

	close_pair(p);
	if (now - p->lost > LOSSES_RESET)
		p->losses = 0;
	p->lost = now;
	loop_add(p->restart, p->losses == 0 ? 0 : RESTART_STEP << p->losses);
	p->losses += p->losses < RESTART_DOUBLING;
}

void
gateway_restart(struct cell *cell)
{
	if (cell->gateway == NULL || cell->gateway->edge == NULL)
		return;
	cell->gateway->losses = 0;
	restart_later(cell->gateway);
}

/* A fence restarts the uplink, rather than trust it to close connections. */
void
gateway_fence(struct cell *cell, int fenced)
{
	struct gateway *p = cell->gateway;
	int changed;

	if (p == NULL)
		return;
	changed = p->is_fenced != fenced;
	p->is_fenced = fenced;
	p->deadline = this_node.egress_deadline;
	send_deadline(p);
	if (changed && p->groups.len > 0)
		send_grant(cell, 0);
	if (changed && fenced && (p->groups.len > 0 || p->deadline_sent != 0))
		gateway_restart(cell);
}

static void
on_closed(void *arg, const char *why UNUSED)
{
	struct cell *cell = arg;

	log_warnx(
	    "cell %u: its gateway has gone; starting another", cell->number);
	restart_later(cell->gateway);
}

static void
on_turn_over(int fd UNUSED, short what UNUSED, void *arg)
{
	struct gateway *p = arg;

	p->reports = 0;
	if (p->uplink != NULL)
		peer_resume(p->uplink);
}

static void
on_asked(void *arg, const json_t *ask)
{
	struct cell *cell = arg;

	if (cell->owner != NULL && cell->owner->asked != NULL)
		cell->owner->asked(cell->arg, ask);
	else
		reports_answer(cell->reports, record_text(ask, "id"), 0,
		    "it needs approval, which a template's setup cannot get");
}

static void
on_write(void *arg, const json_t *event, int is_again)
{
	struct cell *cell = arg;

	if (cell->owner != NULL && cell->owner->writes != NULL)
		cell->owner->writes(cell->arg, cell, event, is_again);
}

static int
on_report(void *arg, struct msg *msg)
{
	static const struct reports_ops ops = { on_asked, on_write };
	struct cell *cell = arg;
	struct gateway *p = cell->gateway;

	if (cell->reports == NULL)
		cell->reports = reports_new(p->uplink, &ops, cell);
	if (p->reports++ == 0)
		loop_add(p->turn_over, REPORTS_TURN);
	if (p->reports >= REPORTS_PER_TURN)
		peer_pause(p->uplink);
	return (reports_take(cell->reports, msg));
}

static void
start_pair(struct cell *cell)
{
	static const struct peer_handler none[] = { { 0 } };
	static const struct peer_handler reports[] = {
		{ UPLINK_DENIED, 1, REPORT_MAX, NO_FD, on_report },
		{ UPLINK_ASK, 1, REPORT_MAX, NO_FD, on_report },
		{ UPLINK_WRITE, 1, REPORT_MAX, NO_FD, on_report },
		{ UPLINK_WITHDRAWN, BODY_NONE, NO_FD, on_report },
		{ 0 },
	};
	static const struct peer_ops edge = { "gateway", none, on_closed };
	static const struct peer_ops uplink = { "gateway", reports, on_closed };
	struct gateway *p = cell->gateway;
	int pair[2];

	if ((p->edge = call_start_helper(cell, UID_EDGE, &edge)) == NULL ||
	    (p->uplink = call_start_helper(cell, UID_UPLINK, &uplink)) ==
		NULL ||
	    call_socketpair(cell, pair) == -1)
		return;
	fd_close(&p->link);
	p->link = fcntl(pair[1], F_DUPFD_CLOEXEC, 0);
	peer_send(p->edge, EDGE_UPLINK, 0, pair[0], NULL, 0);

	/* The guest's traffic may be waiting, so connect the audit first. */
	if (p->owner != NULL)
		connect_audit(cell);
	peer_send(p->uplink, UPLINK_EDGE, 0, pair[1], NULL, 0);
	if (call_socketpair(cell, pair) == -1)
		return;
	peer_send(peers.keyd, KEYD_UPLINK, cell->number, pair[0], NULL, 0);
	send_signer(cell);
	peer_send(p->uplink, UPLINK_KEYD, 0, pair[1], NULL, 0);
	p->narrowing_is_due = 1;
	if (p->owner != NULL)
		send_grant(cell, 0);
}

void
gateway_from_netd(struct cell *cell, struct msg *msg)
{
	struct gateway *p = cell->gateway;

	if (p == NULL || cell->state >= CELL_ENDING)
		return;

	/* The last edge may not be quite dead, and still hold its ports. */
	if (msg->type == NETD_FAILED && cell->state == CELL_READY)
		restart_later(p);
	else if (msg->type == NETD_FAILED)
		cell_end(cell, "cannot start its gateway: %.*s", (int)msg->len,
		    (const char *)msg->data);
	else if (msg->type == NETD_TCP)
		start_pair(cell);
	if (p->edge == NULL || msg->type == NETD_FAILED)
		return;
	peer_send(p->edge,
	    msg->type == NETD_TCP     ? EDGE_TCP :
		msg->type == NETD_DNS ? EDGE_DNS :
					EDGE_NFLOG,
	    0, msg->fd, NULL, 0);
	msg->fd = -1;
	if (msg->type == NETD_NFLOG && !p->has_been_up) {
		p->has_been_up = 1;
		cell_step_done(cell);
	}
}

void
gateway_start(struct cell *cell)
{
	cell->gateway = xcalloc(1, sizeof(*cell->gateway));
	cell->gateway->cell = cell;
	cell->gateway->link = -1;
	cell->gateway->turn_over = loop_timer(on_turn_over, cell->gateway);
	cell->gateway->restart = loop_timer(on_restart, cell);
	on_restart(-1, 0, cell);
}

void
gateway_stop(struct cell *cell)
{
	struct gateway *p = cell->gateway;

	if (p == NULL)
		return;
	close_pair(p);
	loop_free(&p->restart);
	loop_free(&p->turn_over);
	json_decref(p->owner);
	buf_free(&p->groups);
	buf_free(&p->narrowing);
	free(p);
	cell->gateway = NULL;
}

static int
on_ca(void *arg UNUSED, struct msg *msg)
{
	ca_commit(msg);
	on_committed();
	return (0);
}

static int
on_granted(void *arg UNUSED, struct msg *msg)
{
	struct cell *cell = cell_numbered(msg->id);
	uint32_t serial;

	memcpy(&serial, msg->data, sizeof(serial));
	if (cell != NULL)
		calls_granted(cell, serial);
	return (0);
}

static void
on_keyd_closed(void *arg UNUSED, const char *why)
{
	audit_abandon_masking();
	fatalx("keyd%s%s", why != NULL ? ": " : " has gone",
	    why != NULL ? why : "");
}

void
gateway_use_keyd(int channel, void (*committed)(void))
{
	static const struct peer_handler handlers[] = {
		{ KEYD_CA, BODY_UPTO(CA_MAX), NO_FD, on_ca },
		{ KEYD_PREVIOUS_CA, BODY_UPTO(CA_MAX), NO_FD, ca_add_previous },
		{ KEYD_GRANTED, BODY_IS(uint32_t), NO_FD, on_granted },
		{ KEYD_FOUND, BODY_UPTO(SEARCH_MAX), NO_FD, mask_found },
		{ KEYD_SEALED, BODY_UPTO(NARROWING_MAX), NO_FD, seal_answered },
		{ 0 },
	};
	static const struct peer_ops ops = { "keyd", handlers, on_keyd_closed };

	on_committed = committed;
	peers.keyd = peer_new(channel, &ops, NULL);
}
