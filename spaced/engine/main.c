/*
 * The engine.  It makes every decision and has no privilege: its root is its
 * part of the state folder, and it asks other processes for everything else.
 */

#include <sys/socket.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "confine/confine.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "core/db.h"
#include "cell/gateway.h"
#include "cell/guest.h"
#include "cell/template.h"
#include "store/courier.h"
#include "sandbox/grants.h"
#include "sandbox/history.h"
#include "sandbox/quota.h"
#include "sandbox/record.h"
#include "cluster/registry.h"
#include "ops/ops.h"
#include "dispatch.h"
#include "relay.h"

/* clang-format off */
static const struct syscall_rule engine_syscalls[] = {
	ALLOW_IF(socketpair, 0, AF_UNIX), /* channels to a cell's helpers */

	/* Snapshots' folders. */
	ALLOW(openat), ALLOW(mkdir), ALLOW(rmdir), ALLOW(unlink),
	ALLOW(getdents64), ALLOW(newfstatat), ALLOW(fcntl),
	ALLOW_IF(chmod, 1, 0644), /* a layer that is to be trimmed */
	ALLOW(fstatfs), /* free space */

	/* SQLite. */
	ALLOW(lseek), ALLOW(pread64), ALLOW(pwrite64), ALLOW(ftruncate),
	ALLOW(fsync), ALLOW(fdatasync), ALLOW(access),
	ALLOW(fallocate),
	REFUSE(fchmod, EPERM),
	SYSCALLS_END,
};
/* clang-format on */

static struct peer *parent;
static int scanned, started, stopping;

/* A config takes effect here only once it has in keyd. */
static struct buf next_config;
static int config_is_due, keyd_is_ready;

static void
on_sandbox_changed(struct sandbox *sb)
{
	restart_review(sb);
	recover_review(sb);
	history_review(sb);
	expiry_review(sb);
	idle_review(sb);
	samples_review(sb);
	supervisor_review(sb);
	volumes_review(sb);
	volume_files_review(sb);
	build_review(sb);
	shutdown_review();
}

static void
on_sandbox_freed(struct sandbox *sb)
{
	loop_free(&sb->expiry);
	idle_free(sb);
	samples_free(sb);
	supervisor_free(sb);
}

static const struct sandbox_observer observer = { on_sandbox_changed,
	registry_mark_dirty, diskwatch_stalled, on_sandbox_freed };

static void
on_audit_sent(void)
{
	db_close();
	peer_send(parent, PARENT_STOPPED, this_node.unsaved, -1, NULL, 0);
	peer_flush(parent);

	/* Nothing more may run, now that the database is closed. */
	while (read(ROLE_FD, &(char){ 0 }, 1) > 0)
		continue;
	_exit(0);
}

static void
on_finished(void)
{
	audit_write("stop", NULL, NULL, NO_UID, NULL, NULL);
	audit_finish(on_audit_sent);
}

static void
start(void)
{
	if (!scanned || config == NULL)
		return;
	audit_write("start", NULL, NULL, NO_UID, NULL,
	    json_pack("{ss}", "version", VERSION));
	snapshots_load();
	uploads_start(&registry_store_observer);
	recover_sandboxes();
	grants_review_all(); /* no adopted cell has a gateway yet */
	cells_end_unowned();
	templates_apply(create_retry);
	snapshots_settle();
	journal_start();
	diskwatch_start();
	clocks_start();
	member_start();
	relays_start();
	peer_send(parent, PARENT_READY, 0, -1, NULL, 0);
	started = 1;
	if (stopping)
		shutdown_begin(on_finished);
	else {
		recover_wake_all();
		reload_start(parent);
	}
}

/* vmmd has found what an earlier run left. */
static void
on_scanned(void)
{
	scanned = 1;
	start();
}

static void
apply_config(void)
{
	int is_reload = config != NULL;
	struct sandbox *sb;

	if (!config_is_due || !keyd_is_ready)
		return;
	config_is_due = keyd_is_ready = 0;
	if (!is_reload || !stopping)
		settings_commit(next_config.data, next_config.len);
	buf_free(&next_config);
	if (is_reload && !stopping) {
		templates_apply(create_retry);
		pools_review();
		clocks_set();
		TAILQ_FOREACH(sb, &sandboxes, entry) {
			if (sb->state == SANDBOX_RUNNING &&
			    guest_trust(sb->cell))
				sandbox_write(sb);
			sandbox_review(sb);
		}
	}
	if (is_reload)
		reload_done(NULL);
	else
		start();
}

static void
on_keyd_ready(void)
{
	keyd_is_ready = 1;
	apply_config();
}

static int
on_channel(void *arg UNUSED, struct msg *msg)
{
	if (msg->type == ENGINE_AUDIT)
		audit_init(msg->fd);
	else if (msg->type == ENGINE_CONTROL)
		relay_use(RELAY_CONTROL, msg->fd);
	else if (msg->type == ENGINE_API)
		relay_use(RELAY_API, msg->fd);
	else if (msg->type == ENGINE_SENDER)
		courier_use(SENDER, msg->fd);
	else if (msg->type == ENGINE_FETCHER)
		courier_use(FETCHER, msg->fd);
	else if (msg->type == ENGINE_CLUSTER)
		member_use_cluster(msg->fd);
	else if (msg->type == ENGINE_INBOUND)
		relay_use(RELAY_CLUSTER, msg->fd);
	else if (msg->type == ENGINE_NETD)
		cells_use_netd(msg->fd);
	else if (msg->type == ENGINE_KEYD)
		gateway_use_keyd(msg->fd, on_keyd_ready);
	else if (msg->type == ENGINE_VMMD)
		cells_use_vmmd(msg->fd, on_scanned);
	msg->fd = -1;
	return (0);
}

static int
on_config(void *arg UNUSED, struct msg *msg)
{
	buf_free(&next_config);
	buf_add(&next_config, msg->data, msg->len);
	config_is_due = 1;
	apply_config();
	return (0);
}

static int
on_bad_config(void *arg UNUSED, struct msg *msg)
{
	char *error = printable(msg->data, msg->len, PEER_TEXT_MAX);

	reload_done(error);
	free(error);
	return (0);
}

static int
on_kept(void *arg UNUSED, struct msg *msg)
{
	struct pin pin;

	settings_replace_pin(memcpy(&pin, msg->data, sizeof(pin)));
	reload_answered();
	return (0);
}

static int
on_signal(void *arg UNUSED, struct msg *msg)
{
	if (msg->type == ENGINE_HANGUP)
		reload_hangup();
	else if (!stopping++ && started)
		shutdown_begin(on_finished);
	return (0);
}

static const struct peer_handler parent_handlers[] = {
	{ ENGINE_AUDIT, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_CONTROL, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_API, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_CLUSTER, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_INBOUND, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_SENDER, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_FETCHER, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_NETD, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_VMMD, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_KEYD, BODY_NONE, WITH_FD, on_channel },
	{ ENGINE_HOST, BODY_IS(struct platform), NO_FD, settings_collect },
	{ ENGINE_PIN, BODY_IS(struct pin), NO_FD, settings_collect },
	{ ENGINE_GID, BODY_IS(struct client_gid), NO_FD, settings_collect },
	{ ENGINE_CONFIG, BODY_UPTO(CONFIG_SIZE_MAX), NO_FD, on_config },
	{ ENGINE_BAD_CONFIG, BODY_UPTO(PEER_TEXT_MAX), NO_FD, on_bad_config },
	{ ENGINE_HANGUP, BODY_NONE, NO_FD, on_signal },
	{ ENGINE_STOP, BODY_NONE, NO_FD, on_signal },
	{ ENGINE_KEPT, BODY_IS(struct pin), NO_FD, on_kept },
	{ 0 },
};
static const struct peer_ops parent_ops = { "parent", parent_handlers };

int
main(int argc, char *argv[])
{
	uid_t uid = role_init(argc, argv);

	/* Without a seed, jansson would open /dev/urandom. */
	json_object_seed(arc4random() | 1);
	loop_base();

	confine_root();
	confine_user(uid, 0, 0);
	confine_files((struct file_rule[]){
	    { "/", FILES_READ | FILES_WRITE | FILES_MANAGE }, { NULL } });
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_loop, engine_syscalls, NULL });

	sandbox_observer = &observer;
	request_dispatcher = dispatch;
	pools_budget = quota_room;
	db_open();
	parent = peer_new(ROLE_FD, &parent_ops, NULL);
	loop_run();
}
