/*
 * Joining the cluster, and renewing the lease.  Other nodes take this one's
 * entries only a whole term after its key has gone from etcd (registry_read.c),
 * and each renewal confirms that the key is there.  Counted from when the last
 * renewal was sent, egress ends in three ways:
 *
 *	2/3 of a term	the engine cuts it
 *	5/6		unless the engine has confirmed that, this process is
 *			killed, and the parent restarts all its children
 *	3/4 to 11/12	each uplink that still has egress is killed
 */

#include <sys/param.h>

#include <bsd/string.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/record.h"
#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/watchdog.h"
#include "proto/cluster.h"
#include "engine.h"
#include "etcd.h"
#include "etcd_reply.h"
#include "lease.h"
#include "nodes.h"
#include "registry.h"
#include "self.h"

/* Why the lease is not held. */
enum cause { ETCD_FAILED = 1, NOT_GRANTED, RAN_OUT, NAME_TAKEN };

static char lease[NAME_SIZE]; /* its id in etcd, or empty */
static char last_error[512] = "it has not reached etcd yet";
static int is_joined, is_reporting, report_is_due = 1;
static int64_t asked_at, until;
static int64_t asked_since_boot, deadline; /* by watchdog_now() */
static struct event *renew_timer, *log_timer, *warn_timer;

const char *
lease_error(void)
{
	return (last_error[0] != '\0' ? last_error : NULL);
}

const char *
lease_fence_reason(void)
{
	if (monotonic_ms() < until)
		return (NULL);
	return (last_error[0] != '\0' ? last_error :
					"etcd does not answer in time");
}

static void
tell_engine(int64_t time)
{
	char why[sizeof(last_error)];

	until = time;
	text_escape(why, sizeof(why), last_error, strlen(last_error), 0);
	engine_send_json(CLUSTER_LEASE, 0,
	    json_pack("{sI sI ss}", "until", (json_int_t)until, "deadline",
		(json_int_t)deadline, "why", why));
}

void
lease_init(void)
{
	watchdog_set(0);
}

static void
on_warn_timer(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	log_warnx(
	    "the lease is running out, and the engine has not cut egress");
}

void
lease_fenced(int64_t time)
{
	if (time != until)
		return;
	watchdog_set(0);
	event_del(warn_timer);
}

static int64_t
interval(void)
{
	return (MIN(nodes_interval(), self.lease / 5));
}

/* Logging may block, so a timer puts it off until the engine has been told. */
static void
on_log_timer(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	if (last_error[0] != '\0')
		log_warnx("cannot hold this node's lease: %s", last_error);
}

/* The first failure is logged, and while the node is fenced each new cause. */
static void
fail(enum cause cause, const char *why)
{
	static enum cause last;

	if (last_error[0] == '\0' || (until == 0 && cause != last))
		loop_add(log_timer, 1);
	last = cause;
	strlcpy(last_error, why, sizeof(last_error));
	report_is_due = 1;
	tell_engine(is_joined ? until : 0);
	loop_add(renew_timer, interval() / 2);
}

static json_t *
put_report(void)
{
	json_t *report = node_self()->report;

	json_object_set(
	    report, "orphans", json_boolean(registry_has_orphans()));
	return (etcd_put_json(json_incref(report), "nodes/%s", self.node));
}

static void
on_report_put(void *arg UNUSED, json_t *reply UNUSED, const char *error)
{
	is_reporting = 0;
	report_is_due |= error != NULL;
}

/*
 * The report is written apart from the renewal, because renewals must go on
 * when etcd takes no more writes.
 */
static void
send_report(void)
{
	if (!report_is_due || is_reporting)
		return;
	report_is_due = 0;
	is_reporting = 1;
	etcd_do(json_pack("[o]", put_report()), on_report_put, NULL);
}

static void
succeed(void)
{
	int64_t left = asked_at + self.lease * 2 / 3 - monotonic_ms();

	if (last_error[0] != '\0')
		log_info("node %s holds its lease", self.node);
	last_error[0] = '\0';
	if (left > 0) {
		watchdog_set(asked_since_boot + self.lease * 5 / 6);

		/*
		 * The deadline does not move at every renewal, because each
		 * change wakes every uplink.
		 */
		if (deadline < asked_since_boot + self.lease * 3 / 4)
			deadline = asked_since_boot + self.lease * 11 / 12;
		tell_engine(asked_at + self.lease * 2 / 3);
		loop_add(warn_timer, left + self.lease / 12);
	}
	send_report();
	loop_add(renew_timer, interval());
}

static void
on_ran_out(void)
{
	lease[0] = '\0';
	is_joined = 0;
	registry_suspend();
	fail(RAN_OUT, "it ran out in etcd");
	loop_add(renew_timer, 0);
}

static void
on_read(void *arg UNUSED, json_t *reply, const char *error)
{
	struct etcd_kv alive;

	if (error != NULL) {
		fail(ETCD_FAILED, error);
		return;
	}
	etcd_reply_kv(reply, 0, 0, &alive);
	json_decref(alive.object);
	if (strcmp(alive.lease, lease) == 0)
		succeed();
	else
		on_ran_out();
}

static void
on_reconciled(const char *error)
{
	if (error != NULL)
		fail(ETCD_FAILED, error);
	else {
		is_joined = 1;
		report_is_due = 1;
		succeed();
	}
}

static void
on_nodes_read(void *arg UNUSED, const char *error)
{
	if (error != NULL)
		fail(ETCD_FAILED, error);
	else
		registry_reconcile(on_reconciled);
}

static void
on_joined(void *arg UNUSED, json_t *reply, const char *error)
{
	if (error != NULL)
		fail(ETCD_FAILED, error);
	else if (etcd_reply_succeeded(reply))
		fail(NAME_TAKEN,
		    "a spaced with another state_dir has this node's name; "
		    "rename one, or wait for that one's lease to run out");
	else
		nodes_read(on_nodes_read, NULL);
}

/*
 * Puts this node's key in etcd.  From then on no other node takes its entries
 * as lost, so what registry_reconcile() reads next is final.
 */
static void
join(void)
{
	json_t *operations = json_pack("[oo]",
	    etcd_leased(etcd_put(self.instance, "alive/%s", self.node), lease),
	    put_report());

	etcd_run(
	    etcd_if(json_pack("[o]",
			etcd_differs(self.instance, "alive/%s", self.node)),
		NULL, operations),
	    on_joined, NULL);
}

/*
 * A renewal counts only once this node's key has been read as well.  A member
 * of etcd that has lost its quorum might renew a lease, but could not read.
 */
static void
on_renewed(void *arg UNUSED, json_t *reply, const char *error)
{
	if (error != NULL)
		fail(ETCD_FAILED, error);
	else if (etcd_reply_number(json_object_get(reply, "result"), "TTL") ==
	    0)
		on_ran_out();
	else if (!is_joined)
		join();
	else
		etcd_do(json_pack("[o]", etcd_get("alive/%s", self.node)),
		    on_read, NULL);
}

static void
on_granted(void *arg UNUSED, json_t *reply, const char *error)
{
	if (error != NULL)
		fail(ETCD_FAILED, error);
	else if (etcd_reply_number(reply, "ID") == 0)
		fail(NOT_GRANTED, "etcd grants none");
	else {
		strlcpy(lease, record_text(reply, "ID"), sizeof(lease));
		join();
	}
}

static void
on_renew_timer(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
	asked_at = monotonic_ms();
	asked_since_boot = watchdog_now();
	if (lease[0] != '\0')
		etcd_call("lease/keepalive", json_pack("{ss}", "ID", lease),
		    on_renewed, NULL);
	else
		etcd_call("lease/grant",
		    json_pack("{si}", "TTL", (int)((self.lease + 999) / 1000)),
		    on_granted, NULL);
}

void
lease_start(void)
{
	renew_timer = loop_timer(on_renew_timer, NULL);
	log_timer = loop_timer(on_log_timer, NULL);
	warn_timer = loop_timer(on_warn_timer, NULL);
	loop_add(renew_timer, 0);
}

static void
on_reported(void *arg, json_t *reply UNUSED, const char *error)
{
	engine_send_done(*(uint32_t *)arg, ERROR_UNAVAILABLE, error);
	free(arg);
}

void
lease_report(uint32_t id, json_t *load)
{
	uint32_t *asker;

	node_set_report(node_self(), load);
	json_object_set_new(load, "address", json_string(self.address));
	json_object_set_new(
	    load, "orphans", json_boolean(registry_has_orphans()));
	report_is_due = 1;
	if (id != 0 && !is_joined)
		engine_send_done(id, ERROR_UNAVAILABLE, last_error);
	else if (id != 0) {
		*(asker = xcalloc(1, sizeof(*asker))) = id;
		etcd_do(json_pack("[o]", put_report()), on_reported, asker);
	}
}
