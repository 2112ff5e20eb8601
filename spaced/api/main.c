/*
 * api: E2B's HTTP API.  It holds its listening socket and the clients' keys.
 * It trusts no client and no bridge, and never reads what a guest has written.
 */

#include <sys/socket.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "config/config.h"
#include "confine/confine.h"
#include "ipc/peer.h"
#include "ipc/role.h"
#include "ipc/wire.h"
#include "proto/api.h"
#include "console.h"
#include "engine.h"
#include "keys.h"
#include "ports.h"
#include "share.h"

static const struct syscall_rule api_syscalls[] = {
	ALLOW(accept4),
	ALLOW(recvfrom),
	ALLOW_MASKED(sendto, 3, MSG_FASTOPEN, 0),
	ALLOW(setsockopt),

	/* Red Hat's OpenSSL looks for its ciphers at each new context. */
	REFUSE(openat, ENOENT),
	REFUSE(access, ENOENT),
	SYSCALLS_END,
};

static int
on_descriptor(void *arg UNUSED, struct msg *msg)
{
	(msg->type == API_ENGINE ? engine_init : exchange_listen)(msg->fd);
	msg->fd = -1;
	return (0);
}

static int
on_client(void *arg UNUSED, struct msg *msg)
{
	struct attrs list;

	if (attrs_parse(&list, msg->data, msg->len) == -1 ||
	    keys_add(&list) == -1)
		return (-1);
	explicit_bzero((void *)msg->data, msg->len);
	return (0);
}

static int
on_tls(void *arg UNUSED, struct msg *msg)
{
	struct attr chain = { 0 }, key = { 0 };
	struct attrs list;
	const char *why;

	if (attrs_parse(&list, msg->data, msg->len) == -1 ||
	    !attrs_next(&list, A_CERTIFICATE, &chain) ||
	    !attrs_next(&list, A_SEED, &key))
		return (-1);
	why = exchange_use_tls(chain.value, chain.len, key.value, key.len);
	explicit_bzero((void *)msg->data, msg->len);
	if (msg->type == API_TRY_TLS) {
		msg_write(
		    ROLE_FD, API_TRY_TLS, 0, -1, why, why ? strlen(why) : 0);
		_exit(0);
	}
	if (why != NULL)
		fatalx("%s", why);
	return (0);
}

static int
on_commit(void *arg UNUSED, struct msg *msg)
{
	ports_use_domain(msg->data, msg->len);
	keys_commit(share_revoke);
	return (0);
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ API_ENGINE, BODY_NONE, WITH_FD, on_descriptor },
		{ API_CLIENT, BODY_UPTO(MSG_MAX), NO_FD, on_client },
		{ API_TLS, BODY_UPTO(MSG_MAX), NO_FD, on_tls },
		{ API_TRY_TLS, BODY_UPTO(MSG_MAX), NO_FD, on_tls },
		{ API_COMMIT, BODY_UPTO(DOMAIN_MAX), NO_FD, on_commit },
		{ API_LISTENER, BODY_NONE, WITH_FD, on_descriptor },
		{ 0 },
	};
	static const struct peer_ops ops = { "parent", handlers };
	uid_t uid = role_init(argc, argv);

	/* Or jansson would open /dev/urandom for a seed. */
	json_object_seed(arc4random() | 1);
	/* And OpenSSL its configuration, at the first hash. */
	SSL_CTX_free(wire_tls_context(TLS_server_method()));

	console_load();
	wire_init();
	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_loop, api_syscalls, NULL });

	peer_new(ROLE_FD, &ops, NULL);
	loop_run();
}
