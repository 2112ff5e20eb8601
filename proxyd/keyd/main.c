/*
 * keyd holds every secret and the CA's key, and has no files and no network.
 * It trusts the parent for the configuration and the engine for each cell's
 * groups.  It hears from uplinks, and never from a guest or an edge.
 */

#include <malloc.h>
#include <string.h>

#include "base/util.h"
#include "ipc/loop.h"
#include "ipc/peer.h"
#include "ipc/role.h"
#include "cell.h"
#include "keyd.h"

#define CREDENTIAL_NAME_MAX 255

static struct peer *parent;
static struct setup *current, *pending;
static struct buf addresses;

static const char *
name_of(const struct msg *msg)
{
	static char name[CREDENTIAL_NAME_MAX + 1];

	memcpy(name, msg->data, msg->len);
	name[msg->len] = '\0';
	return (name);
}

static int
on_engine(void *arg UNUSED, struct msg *msg)
{
	cells_init(msg->fd);
	msg->fd = -1;
	return (0);
}

static int
on_addresses(void *arg UNUSED, struct msg *msg)
{
	if (msg->len % sizeof(struct address) != 0)
		return (-1);
	if (msg->len == addresses.len &&
	    (msg->len == 0 || memcmp(msg->data, addresses.data, msg->len) == 0))
		return (0);
	buf_free(&addresses);
	buf_add(&addresses, msg->data, msg->len);
	cells_update(current, &addresses);
	return (0);
}

static int
on_abort(void *arg UNUSED, struct msg *msg UNUSED)
{
	setup_free(pending);
	pending = NULL;
	malloc_trim(0);
	return (0);
}

static int
on_config(void *arg UNUSED, struct msg *msg)
{
	setup_free(pending);
	pending = setup_new(msg->data, msg->len);
	return (0);
}

static int
on_file(void *arg UNUSED, struct msg *msg)
{
	if (pending == NULL || pending->common != -1 || msg->id < KEYD_SECRET ||
	    msg->id > KEYD_PREVIOUS_CERT)
		return (-1);
	setup_add_file(pending, msg->id, name_of(msg), &msg->fd);
	return (0);
}

static int
on_check(void *arg, struct msg *msg)
{
	if (pending == NULL || pending->common != -1)
		return (-1);
	if (setup_check(pending, msg->id) == 0) {
		peer_send(parent, KEYD_READY, 0, -1, NULL, 0);
		return (0);
	}
	peer_sendf(parent, KEYD_FAILED, 0, "%s", pending->error);
	return (on_abort(arg, msg));
}

static int
on_commit(void *arg, struct msg *msg)
{
	struct setup *old = current;

	if (pending == NULL || pending->common == -1)
		return (-1);
	setup_succeed(pending, old);
	current = pending;
	pending = old;
	cells_update(current, &addresses);
	cells_announce_ca();
	return (on_abort(arg, msg));
}

static int
on_renew(void *arg UNUSED, struct msg *msg)
{
	if (current == NULL)
		return (-1);
	setup_renew(current, name_of(msg), msg->fd);
	cells_renew(egress_credential(current->config->egress, name_of(msg)));
	return (0);
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ KEYD_ENGINE, BODY_NONE, WITH_FD, on_engine },
		{ KEYD_ADDRESSES,
		    BODY_UPTO(HOST_ADDRS_MAX * sizeof(struct address)), NO_FD,
		    on_addresses },
		{ KEYD_CONFIG, BODY_UPTO(CONFIG_SIZE_MAX), NO_FD, on_config },
		{ KEYD_FILE, BODY_UPTO(CREDENTIAL_NAME_MAX), WITH_FD, on_file },
		{ KEYD_CHECK, BODY_NONE, NO_FD, on_check },
		{ KEYD_COMMIT, BODY_NONE, NO_FD, on_commit },
		{ KEYD_ABORT, BODY_NONE, NO_FD, on_abort },
		{ KEYD_RENEW, BODY_UPTO(CREDENTIAL_NAME_MAX), WITH_FD,
		    on_renew },
		{ KEYD_EXPIRE, BODY_UPTO(CREDENTIAL_NAME_MAX), NO_FD,
		    on_renew },
		{ 0 },
	};
	static const struct peer_ops ops = { "parent", handlers };
	uid_t uid = role_init(argc, argv);

	if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
		fatalx("cannot set up OpenSSL");
	parent = peer_new(ROLE_FD, &ops, NULL);
	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *const[]){
	    syscalls_base, syscalls_loop, keyd_syscalls, NULL });
	loop_run();
}
