/*
 * The bridge of one cell: it turns the agent's answers into E2B's.  It speaks
 * to a guest, and so is assumed to fall to it.  It holds only the streams of
 * that sandbox's requests: no key, no file, and no way to make a socket.
 */

#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/confine.h"
#include "ipc/loop.h"
#include "ipc/role.h"
#include "proto/api.h"
#include "job.h"

static int
on_job(void *arg UNUSED, struct msg *msg)
{
	job_new(msg->fd)->is_only = msg->id == 1;
	msg->fd = -1;
	return (0);
}

static void
on_engine_closed(void *arg UNUSED, const char *why)
{
	if (why != NULL)
		fatalx("engine: %s", why);
	_exit(0);
}

int
main(int argc, char *argv[])
{
	static const struct peer_handler handlers[] = {
		{ BRIDGE_JOB, BODY_NONE, WITH_FD, on_job },
		{ 0 },
	};
	static const struct peer_ops ops = { "engine", handlers,
		on_engine_closed };
	uid_t uid = role_init(argc, argv);

	/* Or jansson would open /dev/urandom for a seed. */
	json_object_seed(arc4random() | 1);
	loop_base();

	confine_root();
	confine_user(uid, 0, 0);
	confine_files(NULL);
	confine_syscalls((const struct syscall_rule *[]){
	    syscalls_base, syscalls_loop, NULL });

	peer_new(ROLE_FD, &ops, NULL);
	loop_run();
}
