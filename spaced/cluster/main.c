/*
 * The cluster process.  It holds the node's TLS key and the host's network.  It
 * trusts etcd and the nodes that the cluster's CA vouches for, and reads no
 * guest's bytes.
 */

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/util.h"
#include "confine/confine.h"
#include "ipc/role.h"
#include "ipc/wire.h"
#include "proto/cluster.h"
#include "etcd.h"
#include "http_client.h"
#include "inbound.h"
#include "lease.h"
#include "registry.h"
#include "registry_read.h"
#include "self.h"
#include "session.h"
#include "tls.h"

#define TRIAL_WAIT 5000 /* milliseconds */

struct self self;

/* It dials other nodes with the calls that syscalls_curl allows for etcd. */
/* clang-format off */
static const struct syscall_rule cluster_syscalls[] = {
	ALLOW(accept4), /* other nodes */
	ALLOW(timer_settime), /* the lease's watchdog */

	/* libcurl looks names up in a thread. */
	REFUSE(clone3, ENOSYS),
	ALLOW_MASKED(clone, 0, CLONE_THREAD, CLONE_THREAD),
	ALLOW(rseq), ALLOW(set_robust_list),
#ifdef SANITIZE
	ALLOW(sched_getaffinity),
#endif
	SYSCALLS_END,
};
/* clang-format on */

static int
on_setup(void *arg UNUSED, struct msg *msg)
{
	struct attrs setup;
	const char *why;

	if (attrs_parse(&setup, msg->data, msg->len) == -1)
		return (-1);
	why = tls_load(&setup);
	if (msg->type == CLUSTER_TRY) {
		msg_write(
		    ROLE_FD, CLUSTER_TRY, 0, -1, why, why ? strlen(why) : 0);
		_exit(0);
	}
	if (why != NULL)
		fatalx("%s", why);
	strlcpy(self.node, attrs_string(&setup, A_NODE), NAME_SIZE);
	strlcpy(self.cluster, attrs_string(&setup, A_NAME), NAME_SIZE);
	strlcpy(self.address, attrs_string(&setup, A_ADDRESS), NAME_SIZE);
	self.lease = attrs_number(&setup, A_TTL, 0);
	etcd_use(&setup);
	explicit_bzero((void *)msg->data, msg->len);
	return (0);
}

static int
on_engine_json(void *arg UNUSED, struct msg *msg)
{
	json_t *json = json_loadb(msg->data, msg->len, 0, NULL);
	int rv = 0;

	if (!json_is_object(json))
		rv = -1;
	else if (msg->type == CLUSTER_START) {
		strlcpy(
		    self.instance, record_text(json, "instance"), NAME_SIZE);
		lease_start();
	} else if (msg->type == CLUSTER_LOAD)
		lease_report(msg->id, json);
	else if (msg->type == CLUSTER_ENTRY)
		rv = registry_set(msg->id, json);
	else if (msg->type == CLUSTER_READ)
		registry_answer_read(msg->id, record_text(json, "id"));
	else
		lease_fenced(record_number(json, "until"));
	json_decref(json);
	return (rv);
}

static void
use_engine(int channel)
{
	static struct peer_handler handlers[SESSION_HANDLERS + 6] = {
		{ CLUSTER_START, BODY_UPTO(MSG_MAX), NO_FD, on_engine_json },
		{ CLUSTER_LOAD, BODY_UPTO(MSG_MAX), NO_FD, on_engine_json },
		{ CLUSTER_ENTRY, BODY_UPTO(MSG_MAX), NO_FD, on_engine_json },
		{ CLUSTER_READ, BODY_UPTO(MSG_MAX), NO_FD, on_engine_json },
		{ CLUSTER_FENCED, BODY_UPTO(MSG_MAX), NO_FD, on_engine_json },
	};
	static const struct peer_ops ops = { "engine", handlers };

	sessions_add_handlers(handlers);
	self.engine = peer_new(channel, &ops, NULL);
}

static int
on_descriptor(void *arg UNUSED, struct msg *msg)
{
	if (msg->type == CLUSTER_ENGINE)
		use_engine(msg->fd);
	else if (msg->type == CLUSTER_INBOUND)
		inbound_use_engine(msg->fd);
	else
		inbound_listen(msg->fd);
	msg->fd = -1;
	return (0);
}

static void
on_tried(void *arg UNUSED, const char *error UNUSED, long status UNUSED,
    const struct buf *body UNUSED)
{
	_exit(0);
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ CLUSTER_SETUP, BODY_UPTO(MSG_MAX), NO_FD, on_setup },
		{ CLUSTER_TRY, BODY_UPTO(MSG_MAX), NO_FD, on_setup },
		{ CLUSTER_ENGINE, BODY_NONE, WITH_FD, on_descriptor },
		{ CLUSTER_INBOUND, BODY_NONE, WITH_FD, on_descriptor },
		{ CLUSTER_LISTENER, BODY_NONE, WITH_FD, on_descriptor },
		{ 0 },
	};
	static const struct peer_ops ops = { "parent", handlers };
	uid_t uid = role_init(argc, argv);

	/* Without a seed, jansson would open /dev/urandom once confined. */
	json_object_seed(arc4random() | 1);
	/* OpenSSL reads its configuration at first use, so use it now. */
	SSL_CTX_free(wire_tls_context(TLS_method()));
	http_client_init();
	lease_init();

	wire_init();
	confine_root();
	confine_user(uid, 0, 0);
	confine_files((struct file_rule[]){ { "/", FILES_READ }, { NULL } });
	confine_syscalls((const struct syscall_rule *[]){ syscalls_base,
	    syscalls_loop, syscalls_curl, cluster_syscalls, NULL });

	if (role_is_on_trial()) {
		http_client_post(
		    "https://" TRIAL_HOST, "{}", TRIAL_WAIT, on_tried, NULL);
		event_base_dispatch(loop_base());
	}
	peer_new(ROLE_FD, &ops, NULL);
	loop_run();
}
